"""A task: which stored rows a probe is trained on, and which it is tested on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from probes.sweeps.splits import Split, even_out, split_rows
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.protocol import Protocol
from wack_lens.store.reader import Store


class TooFewRows(WackError):
    """A class is too small to probe. Callers with several tasks report it and go on."""


@dataclass(frozen=True)
class Control:
    """What a classifier is shown in place of the model's state."""

    features: Any  # an array or sparse matrix, a line per row
    classifier: Callable[[], Any]


@dataclass(frozen=True)
class Rows:
    store: Store
    position: str
    index: Int[np.ndarray, " row"]  # into store.rows
    y: Int[np.ndarray, " row"]
    groups: list[str]
    strata: list[str]
    controls: Mapping[str, Control] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    name: str
    setting: str
    classes: tuple[str, ...]
    source: Rows
    target: Rows
    splits: list[Split]  # training rows index the source, the others the target


def make_task(
    name: str,
    setting: str,
    classes: tuple[str, ...],
    target: Rows,
    protocol: Protocol,
    seed: int,
    source: Rows | None = None,
) -> Task:
    """Trained on `target`'s own rows, or on as many from `source`, less the groups that are held out."""
    splits = []
    for own_seed in range(seed, seed + protocol.n_seeds):
        split = split_rows(target.y.tolist(), target.groups, target.strata, protocol, own_seed)
        if source is not None:
            split = replace(split, train=_borrow(source, target, split, len(classes)))
        sides = {"training": (source or target).y[split.train], "test": target.y[split.test]}
        if protocol.validation_share:
            sides["validation"] = target.y[split.validation]
        for side, y in sides.items():
            counts = np.bincount(y, minlength=len(classes))
            if counts.min() < (protocol.min_rows_per_class // 3 if side == "training" else 1):
                scarce = f"{counts.min()} {side} rows of {classes[counts.argmin()]}"
                raise TooFewRows(f"{name} under {setting} would have only {scarce}.")
        splits.append(split)
    return Task(name, setting, classes, source or target, target, splits)


def _borrow(source: Rows, target: Rows, split: Split, n_classes: int) -> Int[np.ndarray, " train"]:
    held_out = {target.groups[row] for row in (*split.validation, *split.test)}
    free = [row for row, group in enumerate(source.groups) if group not in held_out]
    order = shuffled(free, split.seed, "borrow", name=source.groups.__getitem__)
    return even_out(order, source.y.tolist(), source.strata, n_classes, len(split.train) // n_classes)
