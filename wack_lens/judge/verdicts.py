"""The judge: rules, then trees, then for the unsure answers a model or function of the user's choice."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from wack_lens.errors import WackError
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.features import features
from wack_lens.judge.key import read_key
from wack_lens.judge.rules import Outcome, ruling
from wack_lens.judge.second_model import SecondModel
from wack_lens.judge.weights import default_weights
from wack_lens.questions.question import MAX_GOLD_CHARS, MAX_QUESTION_CHARS, clean_text, distinct_texts
from wack_lens.questions.values import as_text

if TYPE_CHECKING:
    import pandas as pd

SecondJudge = str | os.PathLike[str] | Callable[[str, str, list[str]], bool | float | None] | None


class Verdict(NamedTuple):
    """`probability` is that of the answer being right. `gold` is the one it gives, if it is right."""

    verdict: Outcome
    probability: float
    gold: str | None


class Judge:
    """Judges each answer by itself. `second` decides the unsure ones, as `judge` does in `judge_answers`."""

    def __init__(self, second: SecondJudge = None, device: Any = None) -> None:
        self._second: Callable[[str, str, list[str]], object] | None
        if second is None or second == "default":
            self.name, self._second = "default", None
        elif isinstance(second, str | os.PathLike):
            self.name = os.fspath(second)
            self._second = SecondModel(self.name, device)
        elif callable(second):
            self.name, self._second = getattr(second, "__qualname__", type(second).__qualname__), second
        else:
            raise WackError(f"The judge must be a model's name or folder, or a function, not {second!r:.60}.")
        self._second_verdicts: dict[tuple[str, str, tuple[str, ...]], Verdict] = {}

    def __call__(
        self, questions: Sequence[str], answers: Sequence[str], golds: Sequence[Sequence[str]]
    ) -> list[Verdict]:
        _check_lengths(questions, answers, golds)
        return [
            self._verdict(
                question, answer.strip(), (accepted,) if isinstance(accepted, str) else tuple(accepted)
            )
            for question, answer, accepted in zip(questions, answers, golds, strict=True)
        ]

    def _verdict(self, question: str, answer: str, golds: tuple[str, ...]) -> Verdict:
        verdict, probability, closest = _first_stage(question, answer, golds)
        if verdict != "unsure" or self._second is None:
            return Verdict(verdict, probability, closest if verdict == "right" else None)
        case = (question, answer, golds)
        if case not in self._second_verdicts:
            decided = self._as_probability(self._second(question, answer, list(golds)))
            if decided is not None:
                verdict, probability = "right" if decided >= 0.5 else "wrong", decided
            self._second_verdicts[case] = Verdict(
                verdict, probability, closest if verdict == "right" else None
            )
        return self._second_verdicts[case]

    def _as_probability(self, result: Any) -> float | None:
        if getattr(result, "shape", None) == ():  # a scalar of NumPy or torch
            result = result.item()
        if result is None or (isinstance(result, Real) and 0 <= float(result) <= 1):
            return None if result is None else float(result)
        raise WackError(
            f"The judge {self.name} returned {result!r:.60}; it must return "
            "True, False, a probability or None."
        )


def judge_answers(
    questions: Iterable[str],
    answers: Iterable[str],
    golds: Iterable[Iterable[str] | str],
    *,
    judge: SecondJudge = None,
) -> pd.DataFrame:
    """A row for each answer: the `probability` that it is right, and the `verdict` right, wrong or unsure.

    `golds` holds a list of accepted answers for each answer. `judge` decides the unsure ones. It is the name
    or folder of an NLI or chat model, or a function of (question, answer, golds) that returns True, False, a
    probability, or None to stay unsure.
    """
    import pandas as pd

    columns = _as_list(questions, "questions"), _as_list(answers, "answers"), _as_list(golds, "golds")
    _check_lengths(*columns)
    cases = []
    for index, case in enumerate(zip(*columns, strict=True)):
        try:
            cases.append(_cleaned(*case))
        except WackError as error:
            raise WackError(f"Item {index}: {error}") from None
    verdicts = Judge(judge)([c[0] for c in cases], [c[1] for c in cases], [c[2] for c in cases])
    return pd.DataFrame(
        {
            "probability": [each.probability for each in verdicts],
            "verdict": [each.verdict for each in verdicts],
        },
        index=answers.index if isinstance(answers, pd.Series) else None,
    ).astype({"probability": float, "verdict": str})


@lru_cache(maxsize=16384)
def _first_stage(question: str, answer: str, golds: tuple[str, ...]) -> tuple[Outcome, float, str]:
    """The verdict, its probability, and the gold that the answer comes closest to."""
    weights, comparison = default_weights(), Comparison(read_key(question, golds), answer)
    ruled = ruling(comparison)
    needs_trees = comparison.overlaps and (ruled is None or ruled.verdict == "unsure")
    probability = weights.probability(ruled, features(comparison) if needs_trees else None)
    closest = comparison.closest.gold.written if comparison.overlaps else "".join(golds[:1])
    return weights.verdict(probability), probability, (ruled and ruled.gold) or closest


def _as_list(values: object, name: str) -> list[Any]:
    is_table = hasattr(values, "columns")
    if is_table or not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | Set):
        raise WackError(
            f"Give the {name} as a list with an item for each answer, not as one {type(values).__name__}."
        )
    return list(values)


def _check_lengths(questions: Sequence[object], answers: Sequence[object], golds: Sequence[object]) -> None:
    if not len(questions) == len(answers) == len(golds):
        raise WackError(
            f"There are {len(questions):,} questions, {len(answers):,} answers and {len(golds):,} lists of "
            "golds; each answer needs its question and its list."
        )


def _cleaned(question: object, answer: object, golds: object) -> tuple[str, str, tuple[str, ...]]:
    text = as_text(answer) or ""  # A table reads an empty answer back as missing.
    if not isinstance(text, str):
        raise WackError(f"The answer must be text, not {type(answer).__name__}.")
    accepted = distinct_texts(golds, "gold answer", MAX_GOLD_CHARS)
    if not accepted:
        raise WackError("The answer has no gold to be judged against.")
    return clean_text(question, "question", MAX_QUESTION_CHARS), text, accepted
