"""Steering directions from stored states, and the candidates that validation chooses among."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.acting.sides import on_side
from probes.acting.steering import Steering
from probes.stats import auroc
from probes.sweeps.wack_labels import store_index
from wack_lens.labels.rows import LabelRow
from wack_lens.models.hook_names import has_key_axis, split_name
from wack_lens.store.reader import Store

LAYER_COUNTS = (1, 4)
STRENGTHS = (0.5, 1.0, 2.0)


def direction(store: Store, name: str, rows: Sequence[LabelRow], position: str) -> Float[Tensor, " d_model"]:
    """The mean state of the correct rows minus that of the HK+ rows."""
    correct, missed = (
        store.read(name, store_index(store, [row for row in rows if row.label == label], position)).float()
        for label in ("correct", "hk_plus")
    )
    return correct.mean(0) - missed.mean(0)


def candidates(store: Store, rows: Sequence[LabelRow], seed: int) -> list[Steering]:
    """For each kind of hook, its layers whose direction best separates the validation rows. Weakest first."""
    training, validation = (on_side(rows, side, seed) for side in ("train", "validation"))
    index, y = store_index(store, validation, "pre"), np.array([row.label == "correct" for row in validation])
    kinds: dict[str, list[tuple[float, str, Tensor]]] = defaultdict(list)
    for name in (name for name in store if not has_key_axis(name)):
        own = direction(store, name, training, "pre")
        along = (store.read(name, index).float().flatten(1) @ own.flatten()).numpy()
        kinds[split_name(name)[0]].append((-float(auroc(np.c_[-along, along], y.astype(int))), name, own))
    return [
        Steering({name: own for _, name, own in sorted(ranked, key=lambda entry: entry[0])[:count]}, strength)
        for strength in STRENGTHS
        for ranked in kinds.values()
        for count in sorted({min(count, len(ranked)) for count in LAYER_COUNTS})
    ]


def like(model: Steering, others: Sequence[Tensor]) -> Steering:
    """Other directions at the same hook points, each scaled to the length of the one that it replaces."""
    pairs = zip(model.directions.items(), others, strict=True)
    scaled = {name: other * own.norm() / other.norm().clamp(min=1e-12) for (name, own), other in pairs}
    return Steering(scaled, model.strength)


def random_like(model: Steering, seed: int) -> Steering:
    draw = torch.Generator().manual_seed(seed)
    return like(model, [torch.randn(own.shape, generator=draw) for own in model.directions.values()])
