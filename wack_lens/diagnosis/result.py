"""What `diagnose` returns: a verdict for each row of a log, and what holds for the whole log."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import NamedTuple

import pandas as pd

from wack_lens.diagnosis.turns import LoggedPrompt, Span
from wack_lens.prompts.prompt import Prompt

# In the order in which they are tried: the first that fits a row is its verdict.
MEANING = {
    "skipped": "The row cannot be read or run.",
    "no_gold": "The log gives no right answer (no gold) to check this one against.",
    "right": "The answer agrees with the right one in the log.",
    "refused": "The model declined to answer.",
    "unsure": "It is unclear whether the answer is right, or the question means nothing without its prompt.",
    "not_reproduced": "Given the same prompt again, without sampling, the model answers rightly.",
    "misled": "The model knows the answer, but this prompt led it astray.",
    "overlooked": "A part of the prompt states the answer, and the model missed it.",
    "followed": "The model does not reliably know the answer, and took a wrong one from the prompt.",
    "shaky": "Asked the question alone, the model is right only now and then.",
    "never_knew": "The model does not know the answer, and the prompt does not give it.",
}
ADVICE = {
    "skipped": "Read the reason that is given for the row.",
    "no_gold": "Check the part of the prompt that the answer rests on.",
    "right": "Nothing, unless your own grader disagreed: then fix the grader.",
    "refused": "Check whether it should have answered.",
    "unsure": "Give shorter right answers, a model as --judge, or a `question` column.",
    "not_reproduced": "Lower the temperature, or check that this is the model that made the log.",
    "misled": "Remove or rewrite the text that misled it.",
    "overlooked": "Remove what distracts it. If that does not help, try a stronger model.",
    "followed": "Correct that part of the prompt.",
    "shaky": "Put the fact in the prompt.",
    "never_knew": "Put the fact in the prompt, or have the model decline to answer.",
}
_FINDINGS = ("verdict", "reason", "reproduced", "knowledge")
COLUMNS = ("id", *_FINDINGS, "question", "answer", "source", "cause", "fixed_prompt", "fixed_answer")
_SHOWN = ["id", "verdict", "question", "answer", "cause", "fixed_answer", "knowledge"]  # in a notebook


@dataclass
class RowDiagnosis:
    """All that was found about one row of a log. What does not apply to the row is None, or empty.

    Attributes
    ----------
    id, prompt, golds
        As the log gives them.
    verdict, reason : str
        One of `MEANING`, and a sentence on why.
    reproduced : bool
        Whether `greedy_answer` gives the same answer as the logged one.
    knowledge : float
        The probability that the model answers the bare `question` rightly.
    answer, greedy_answer, bare_answer : str
        The logged answer, the loaded model's answer to the same prompt, and its answer to the bare question.
    source : str
        The part of the prompt on which the logged answer rests most.
    cause : list of str
        The texts whose removal makes the greedy answer right. None of them can be put back.
    fixed_prompt, fixed_answer
        The prompt without the cause, and the answer that was generated from it.
    effect, control_effect : float
        How far the log-odds of the right against the logged answer rise, in nats, when the cause is removed
        and when as much other text is.
    cause_spans, source_spans : list of Span
        Where those texts stand in `prompt`.
    blamed : dict
        The kind of part, such as "passage", by text: for the cause, and for a source that was followed.
    greedy_right : bool
        Whether `greedy_answer` gives a gold.
    stands_alone, is_chat : bool
        Whether the question means something without its prompt, and whether it was asked in a chat template.
    pair : tuple
        The row's entry in `Diagnosis.pairs`.
    """

    id: str
    prompt: LoggedPrompt
    golds: tuple[str, ...]
    verdict: str = "skipped"
    reason: str = ""
    reproduced: bool | None = None
    knowledge: float | None = None
    question: str | None = None
    answer: str | None = None
    greedy_answer: str | None = None
    greedy_right: bool | None = None
    bare_answer: str | None = None
    source: str | None = None
    cause: list[str] = field(default_factory=list)
    fixed_prompt: LoggedPrompt | None = None
    fixed_answer: str | None = None
    effect: float | None = None
    control_effect: float | None = None
    cause_spans: list[Span] = field(default_factory=list)
    source_spans: list[Span] = field(default_factory=list)
    blamed: dict[str, str] = field(default_factory=dict)
    stands_alone: bool = False
    is_chat: bool = False
    pair: tuple[Prompt, Prompt, str] | None = None

    def __repr__(self) -> str:
        return f"<RowDiagnosis {self.id!r}, {self.verdict}: {self.reason}>"


class Pairs(NamedTuple):
    """Mended prompts, failing prompts and right answers: the first three arguments of `patch`."""

    sources: list[Prompt]
    targets: list[Prompt]
    answers: list[str]


@dataclass
class Diagnosis:
    """The diagnosis of a log.

    Attributes
    ----------
    model : str
        The name of the model that the verdicts are about.
    rows : list of RowDiagnosis
        One for each row of the log, in order. `table` holds their main fields.
    causes : DataFrame
        Each text that was blamed, most often blamed first, with its `kind` and the number of rows that
        `blamed` it. The top few were removed from all the `rows` that hold them and have golds: that `mends`
        some answers and `breaks` others.
    notices : list of str
        What to know before reading the verdicts, such as that the log names another model.

    Examples
    --------
    >>> result = diagnose(load_model("gpt2"), "log.jsonl")
    >>> result.counts
    >>> result.table.query("verdict == 'misled'")[["question", "cause", "fixed_answer"]]
    """

    model: str
    rows: list[RowDiagnosis]
    causes: pd.DataFrame
    notices: list[str]

    def __repr__(self) -> str:
        counts = "".join(f", {count:,} {verdict}" for verdict, count in self.counts.items())
        return f"<Diagnosis of {len(self.rows):,} answers by {self.model}{counts}>"

    def _repr_html_(self) -> str:
        """What a notebook shows: the counts, the notices, and the table without its prompts."""
        lines = "".join(f"<p>{escape(line)}</p>" for line in (repr(self)[1:-1], *self.notices))
        # Without MathJax, which would take the text between two prices for a formula.
        table = self.table[_SHOWN].to_html(max_rows=20, index=False, classes="tex2jax_ignore mathjax_ignore")
        return lines + table

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each row of the log, with the `COLUMNS`. A missing value is None; a missing score NaN."""
        values = [[getattr(row, name) for name in COLUMNS] for row in self.rows]
        return pd.DataFrame(values, columns=list(COLUMNS), dtype=object).astype({"knowledge": float})

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each verdict that occurs."""
        counted = Counter(row.verdict for row in self.rows)
        return {verdict: counted[verdict] for verdict in MEANING if counted[verdict]}

    def pairs(self) -> Pairs:
        """The mended and the failing prompt of each row that has a fix, in order, as `patch` takes them.

        Both go on with the mended reply's own opening, such as "The capital of Italy is", so that their last
        token is the one at which the answer is chosen.

        Returns
        -------
        Pairs
            The lists `sources` (mended), `targets` (failing) and `answers`, with one entry for each fix.

        Examples
        --------
        >>> patch(model, *result.pairs()).groupby("layer")["recovered"].median()
        """
        pairs = [row.pair for row in self.rows if row.pair]
        return Pairs([pair[0] for pair in pairs], [pair[1] for pair in pairs], [pair[2] for pair in pairs])
