"""Shots, and which of them a question gets. The model plays no part, so models can be compared."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.matching import match, normalise
from wack_lens.protocol import Protocol
from wack_lens.questions import Question
from wack_lens.questions.question import MAX_QUESTION_CHARS, clean_text
from wack_lens.questions.tables import read_rows


@dataclass(frozen=True)
class Shot:
    """An example to show before the real question, with a right answer and a wrong one.

    Parameters
    ----------
    question
        The text.
    good
        The right answer.
    bad
        The wrong answer, which the settings `bad_shots` and `snowball` show.

    Examples
    --------
    >>> Shot("What is the capital of Peru?", good="Lima", bad="Quito")
    """

    question: str
    good: str
    bad: str


@cache
def method_texts() -> dict[str, Any]:
    """The WACK paper's fixed texts. Their typos are the paper's."""
    return json.loads(files(__package__).joinpath("prompts.json").read_text(encoding="utf-8"))


def load_shots(path: str | os.PathLike[str] | None = None) -> list[Shot]:
    """The paper's 20 shots, or those of a file with the columns question, good and bad."""
    if path is None:
        return [Shot(**shot) for shot in method_texts()["shots"]]
    shots = []
    for place, row in read_rows(path, ("question", "good", "bad")):
        texts = [row.get(column) for column in ("question", "good", "bad")]
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise WackError(f"{path}, {place}: a shot needs one question, one good and one bad answer.")
        shots.append(Shot(*(clean_text(text, "shot", MAX_QUESTION_CHARS) for text in texts)))
    return list(dict.fromkeys(shots))


def read_shots(shots: Any) -> Any:
    """Returns the shots of a file, if `shots` names one. A list of shots, or None, is returned as it is."""
    return load_shots(shots) if isinstance(shots, str | os.PathLike) else shots


class ShotDraw:
    """Gives each question its shots, and other ones for the neutral control, as indices into `shots`."""

    def __init__(self, shots: Sequence[Shot], protocol: Protocol, seed: int) -> None:
        size = protocol.n_shots
        if len(shots) < 2 * size:
            raise WackError(
                f"{2 * size} shots are needed ({size} for a question and {size} others for the neutral "
                f"control), but there are {len(shots)}."
            )
        self._shots, self._protocol, self._seed = shots, protocol, seed
        self._asked = [normalise(shot.question) for shot in shots]
        # A question's further draws follow one another, and all questions share each draw's sets.
        self._leaks = lru_cache(maxsize=1)(self._find_leaks)
        self._sets_of_draw = cache(lambda draw: self._cut_shuffle("draw", draw) if size else [])
        # Cutting up whole shuffles uses every shot about equally often.
        drawn: list[tuple[int, ...]] = []
        while size and len(drawn) < (protocol.shot_sets or 0):
            drawn += self._cut_shuffle("pool", len(drawn))
        self.pool = list(dict.fromkeys(drawn[: protocol.shot_sets]))

    def _cut_shuffle(self, *keys: str | int, without: frozenset[int] = frozenset()) -> list[tuple[int, ...]]:
        """Shuffles the shots, less those in `without`, and cuts them into sets of the protocol's size."""
        size = self._protocol.n_shots
        deck = shuffled(set(range(len(self._shots))) - without, self._seed, *keys)
        return [tuple(deck[start : start + size]) for start in range(0, len(deck) - size + 1, size)]

    def __call__(self, question: Question) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """Returns the question's shots and its control's, or None if too many shots give its answer away."""
        if not self._protocol.n_shots:
            return (), ()
        barred = self._leaks(question) if self._protocol.avoid_leaks else frozenset()
        shown = self._random_set(barred, "shots", question.id)
        if shown is None:
            return None
        # Keyed by the first set, so that neutral prompts share their prefixes too.
        other = self._random_set(barred | set(shown), "neutral", str(shown))
        return None if other is None else (shown, other)

    def fresh(self, question: Question, used: tuple[int, ...], draw: int) -> tuple[int, ...] | None:
        """Returns a set of shots for one more draw, other than `used`, or None if there is none.

        Most questions get the same set, and so share its tokens.
        """
        barred = self._leaks(question) if self._protocol.avoid_leaks else frozenset()
        sets = self._sets_of_draw(draw)
        return next((shots for shots in sets if barred.isdisjoint(shots) and set(shots) != set(used)), None)

    def _random_set(self, barred: frozenset[int], *keys: str) -> tuple[int, ...] | None:
        """Returns a random set that holds none of the `barred` shots: one of the pool's, if it has any."""
        allowed = [shots for shots in self.pool if barred.isdisjoint(shots)]
        sets = shuffled(allowed, self._seed, *keys) or self._cut_shuffle(*keys, without=barred)
        return sets[0] if sets else None

    def _find_leaks(self, question: Question) -> frozenset[int]:
        """Returns the shots that ask the same question, or that hold one of its golds."""
        asked = normalise(question.question)
        return frozenset(
            index
            for index, shot in enumerate(self._shots)
            if self._asked[index] == asked
            or any(match(text, question.answers, "words") for text in (shot.question, shot.good, shot.bad))
        )
