"""A fault is one edit to an answer that was faithful."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from random import Random


@dataclass(frozen=True)
class Fault:
    """`clean[start:end]` becomes `wrong`, which may be an insertion."""

    clean: str
    start: int
    end: int
    wrong: str

    @property
    def answer(self) -> str:
        return self.clean[: self.start] + self.wrong + self.clean[self.end :]

    @property
    def offsets(self) -> tuple[int, int]:
        """Where the wrong text stands in `answer`, without the white space around it."""
        start = self.start + len(self.wrong) - len(self.wrong.lstrip())
        return start, start + len(self.wrong.strip())


Faults = dict[str, list[Fault]]  # by native label


@dataclass(frozen=True)
class Excerpt:
    """A context, a request, and the faults that its answer admits."""

    context: str
    question: str
    faults: Faults


def faults_where(faults: Mapping[str, Iterable[Fault]], is_wanted: Callable[[Fault], bool]) -> Faults:
    """Returns the wanted faults, under the labels that have any."""
    return {label: wanted for label, found in faults.items() if (wanted := list(filter(is_wanted, found)))}


def other_number(number: str, rng: Random) -> str:
    """Returns the number with one digit changed, so that its form gives nothing away."""
    digits = [index for index, character in enumerate(number) if character.isdigit()]
    # A round number stays round, and none gains a leading zero.
    index = rng.choice([index for index in digits if number[index] != "0"] or digits[-1:])
    return number[:index] + rng.choice("123456789".replace(number[index], "")) + number[index + 1 :]


def other_constant(source: str, rng: Random) -> str | None:
    """Returns another value for a Python boolean or plain number, and None for anything else."""
    if source in ("True", "False"):
        return str(source == "False")
    return other_number(source, rng) if re.fullmatch(r"(0|[1-9][0-9]*)(\.[0-9]+)?", source) else None
