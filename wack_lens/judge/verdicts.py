"""The judge: rules, then trees, then for the unsure answers a model or function of the user's choice."""

import os
from collections.abc import Callable, Iterable, Mapping, Set
from functools import lru_cache
from itertools import starmap
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from wack_lens.errors import WackError
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.golds import read_key
from wack_lens.judge.rules import Outcome, ruling
from wack_lens.judge.trees import default_weights, features
from wack_lens.questions.columns import as_text
from wack_lens.questions.question import MAX_QUESTION_CHARS, clean_golds, clean_text
from wack_lens.questions.records import map_items

# Raise it whenever a change alters verdicts, so that stored runs are judged again.
JUDGE_VERSION = 2

SecondJudge = str | os.PathLike[str] | Callable[[str, str, list[str]], bool | float | None] | None


class Verdict(NamedTuple):
    """A verdict, the probability that the answer is right and, if it is right, the gold that it gives."""

    verdict: Outcome
    probability: float
    gold: str | None


class Judge:
    """Judges answers, each by itself. Call it with lists of questions, answers and golds to get `Verdict`s.

    Parameters
    ----------
    second
        Decides the unsure answers, as `judge` does in `judge_answers`.
    device
        Where a second model runs. By default that is a GPU if there is one.

    Examples
    --------
    >>> Judge()(["What did it cost?"], ["$20M"], [["$20 million"]])[0].verdict
    'right'
    """

    def __init__(self, second: SecondJudge = None, device: Any = None) -> None:
        self._second: Callable[[str, str, list[str]], object] | None
        if second is None or second == "default":
            self.name, self._second = "default", None
        elif isinstance(second, str | os.PathLike):
            from wack_lens.judge.second_model import SecondModel  # which imports torch

            self.name, self._second = os.fspath(second), SecondModel(os.fspath(second), device)
        elif callable(second):
            self.name, self._second = getattr(second, "__qualname__", type(second).__qualname__), second
        else:
            raise WackError(f"The judge must be a model's name or folder, or a function, not {second!r:.60}.")
        self._decided: dict[tuple[str, str, tuple[str, ...]], float | None] = {}

    def __call__(self, questions: Iterable[str], answers: Iterable[str], golds: Iterable) -> list[Verdict]:
        accepted = [(each,) if isinstance(each, str) else tuple(each) for each in golds]
        return list(starmap(self._verdict, zip(questions, map(str.strip, answers), accepted, strict=True)))

    def _verdict(self, question: str, answer: str, golds: tuple[str, ...]) -> Verdict:
        case = (question, answer, golds)
        verdict, probability, closest = _first_stage(*case)
        if verdict == "unsure" and self._second is not None:
            if case not in self._decided:
                self._decided[case] = self._as_probability(self._second(question, answer, list(golds)))
            if (decided := self._decided[case]) is not None:
                verdict, probability = "right" if decided >= 0.5 else "wrong", decided
        return Verdict(verdict, probability, closest if verdict == "right" else None)

    def _as_probability(self, result: Any) -> float | None:
        if getattr(result, "shape", None) == ():  # a scalar of NumPy or torch
            result = result.item()
        if result is None or (isinstance(result, Real) and 0 <= float(result) <= 1):
            return None if result is None else float(result)
        expected = "True, False, a probability or None"
        raise WackError(f"The judge {self.name} returned {result!r:.60}; it must return {expected}.")


def judge_answers(
    questions: Iterable[str], answers: Iterable[str], golds: Iterable[Any], *, judge: SecondJudge = None
) -> pd.DataFrame:
    """Judges whether each answer gives one of its golds.

    Parameters
    ----------
    questions
        The question of each answer.
    answers
        The model's replies, whole. Reasoning, greetings and Markdown are passed over.
    golds
        A list of accepted answers for each answer.
    judge
        Decides the unsure answers. It is the name or folder of an NLI or chat model, or a function of
        (question, answer, golds) that returns True, False, a probability, or None to stay unsure.

    Returns
    -------
    DataFrame
        A row for each answer, with the `probability` that it is right, and the `verdict`, which is "right",
        "wrong" or "unsure".

    Examples
    --------
    >>> list(judge_answers(["When?"] * 2, ["March 4, 1990", "1990-04-03"], [["1990-03-04"]] * 2).verdict)
    ['right', 'wrong']
    """
    columns = _as_list(questions, "questions"), _as_list(answers, "answers"), _as_list(golds, "golds")
    if len(set(sizes := list(map(len, columns)))) > 1:
        counts = "{:,} questions, {:,} answers and {:,} lists of golds".format(*sizes)
        raise WackError(f"There are {counts}; each answer needs its question and its list.")
    cases = map_items(lambda case: _cleaned(*case), zip(*columns, strict=True))
    verdicts = Judge(judge)(*([case[part] for case in cases] for part in range(3)))
    index = answers.index if isinstance(answers, pd.Series) else None
    table = pd.DataFrame(verdicts, index=index, columns=list(Verdict._fields))
    return table[["probability", "verdict"]].astype({"probability": float, "verdict": str})


@lru_cache(maxsize=2**18)  # the knowledge test of 40,000 questions
def _first_stage(question: str, answer: str, golds: tuple[str, ...]) -> tuple[Outcome, float, str]:
    """Returns the verdict of the rules and trees, its probability, and the closest gold."""
    weights, comparison = default_weights(), Comparison(read_key(question, golds), answer)
    ruled = ruling(comparison)
    needs_trees = comparison.overlaps and (ruled is None or ruled.verdict == "unsure")
    probability = weights.probability(ruled, features(comparison) if needs_trees else None)
    closest = comparison.closest.gold.written if comparison.overlaps else "".join(golds[:1])
    return weights.verdict(probability), probability, (ruled and ruled.gold) or closest


def _as_list(values: object, name: str) -> list[Any]:
    is_table = hasattr(values, "columns")
    if is_table or not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | Set):
        given = type(values).__name__
        raise WackError(f"Give the {name} as a list with an item for each answer, not as one {given}.")
    return list(values)


def _cleaned(question: object, answer: object, golds: object) -> tuple[str, str, tuple[str, ...]]:
    text = as_text(answer) or ""  # A table reads an empty answer back as missing.
    if not isinstance(text, str):
        raise WackError(f"The answer must be text, not {type(answer).__name__}.")
    if not (accepted := clean_golds(golds)):
        raise WackError("The answer has no gold to be judged against.")
    return clean_text(question, "question", MAX_QUESTION_CHARS), text, accepted
