"""A run's questions under the one split, which the detector, the repairs and the router all keep to."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from probes.splits import split_rows
from wack_lens.protocol import Protocol


class Sides(NamedTuple):
    """Question ids. The test questions choose nothing, so the router's guarantee can rest on them."""

    train: frozenset[str]
    validation: frozenset[str]
    test: frozenset[str]


def sides_of(question_ids: Iterable[str], protocol: Protocol, seed: int) -> Sides:
    """Labels play no part, so each side is a random sample of the questions."""
    ids = sorted(set(question_ids))
    # The paper's protocol chooses on its test rows, which would void the guarantee.
    protocol = replace(protocol, validation_share=protocol.validation_share or Protocol().validation_share)
    split = split_rows([0] * len(ids), ids, [""] * len(ids), protocol, seed)
    return Sides(
        *(frozenset(ids[row] for row in side) for side in (split.train, split.validation, split.test))
    )
