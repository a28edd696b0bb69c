"""Mean directions from stored states, and the candidates among which a steering is chosen."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.stats import binary_auroc
from probes.sweeps.wack_labels import store_index
from wack_lens.engine.edits import Intervention
from wack_lens.labels.rows import LabelRow
from wack_lens.models.hook_names import has_key_axis, split_name
from wack_lens.store.reader import Store

LAYER_COUNTS = (1, 4)
STRENGTHS = (0.5, 1.0, 2.0)

Directions = Mapping[str, Float[Tensor, " d_model"]]  # by hook point


def mean_direction(
    store: Store, name: str, rows: Sequence[LabelRow], position: str
) -> tuple[Float[Tensor, " d_model"], float]:
    """Returns the mean state of the correct rows minus that of the HK+ rows, and how well it separates them.

    The separation is the AUROC of one half's direction on the other half. A direction in so many dimensions
    would separate its own rows whatever their labels.
    """
    states = store.read(name, store_index(store, rows, position)).float()
    is_correct = np.array([row.label == "correct" for row in rows])
    is_even = np.where(is_correct, is_correct.cumsum(), (~is_correct).cumsum()) % 2 == 0

    def direction(chosen: np.ndarray) -> Float[Tensor, " d_model"]:
        return states[chosen & is_correct].mean(0) - states[chosen & ~is_correct].mean(0)

    separations = [
        binary_auroc((states[~half].flatten(1) @ direction(half).flatten()).numpy(), is_correct[~half])
        for half in (is_even, ~is_even)
    ]
    return direction(np.ones(len(rows), dtype=bool)), float(np.mean(separations))


def candidates(store: Store, rows: Sequence[LabelRow]) -> list[tuple[Directions, float]]:
    """Returns steerings to try, each with a strength: for each kind of hook, its best layer and its best few."""
    by_kind: dict[str, list[tuple[float, str, Tensor]]] = defaultdict(list)
    for name in (name for name in store if not has_key_axis(name)):
        direction, separation = mean_direction(store, name, rows, "pre")
        by_kind[split_name(name)[0]].append((-separation, name, direction))
    return [
        ({name: direction for _, name, direction in sorted(layers, key=lambda e: e[0])[:count]}, strength)
        for strength in STRENGTHS
        for layers in by_kind.values()
        for count in sorted({min(count, len(layers)) for count in LAYER_COUNTS})
    ]


def scaled_to_match(directions: Directions, others: Sequence[Tensor]) -> Directions:
    """Returns the `others` at the same hook points, each made as long as the direction that it replaces."""
    return {
        name: other * direction.norm() / other.norm().clamp(min=1e-12)
        for (name, direction), other in zip(directions.items(), others, strict=True)
    }


def random_directions(directions: Directions, seed: int) -> Directions:
    """Returns a control: random directions of the same lengths, at the same hook points."""
    generator = torch.Generator().manual_seed(seed)
    return scaled_to_match(
        directions, [torch.randn(d.shape, generator=generator) for d in directions.values()]
    )


def as_interventions(directions: Directions, strength: float) -> list[Intervention]:
    """Returns the edits that add the directions from the prompt's last token on."""
    return [
        Intervention("add", name, value=strength * v, position="answer") for name, v in directions.items()
    ]
