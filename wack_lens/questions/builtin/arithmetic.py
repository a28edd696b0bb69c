"""Questions whose answers are computed."""

from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement

from wack_lens.questions.question import Question


def questions() -> Iterator[Question]:
    # Each pair comes in one order, and there is no subtraction or division: those are the same facts again.
    for a, b in combinations_with_replacement(range(2, 21), 2):
        yield Question(f"What is {b} plus {a}?", str(a + b), relation="sum")
    for a, b in combinations(range(2, 16), 2):
        yield Question(f"What is {b} times {a}?", str(a * b), relation="product")
    for a in range(2, 41):
        yield Question(f"What is the square root of {a * a}?", str(a), relation="square_root")
    for a in range(10, 130):
        yield Question(f"What is the next whole number after {a}?", str(a + 1), relation="next_number")
