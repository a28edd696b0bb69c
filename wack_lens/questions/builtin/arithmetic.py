"""Facts that are computed."""

from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement

from wack_lens.questions.builtin.fact import Fact


def facts() -> Iterator[Fact]:
    # Each pair comes in one order, and there is no subtraction or division: those are the same facts again.
    for a, b in combinations_with_replacement(range(2, 21), 2):
        yield Fact("sum", str(a + b), {"larger": b, "smaller": a})
    for a, b in combinations(range(2, 16), 2):
        yield Fact("product", str(a * b), {"larger": b, "smaller": a})
    for a in range(2, 41):
        yield Fact("square_root", str(a), {"number": a * a})
    for a in range(10, 130):
        yield Fact("next_number", str(a + 1), {"number": a})
