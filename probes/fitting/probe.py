"""`Probe`: a trained linear reader of one hook point."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float
from sklearn.metrics import r2_score
from torch import Tensor

from probes.fitting.linear import Linear, unit_rows
from probes.stats import auroc, mean_interval
from wack_lens.errors import WackError
from wack_lens.store.columns import by_id, label_text
from wack_lens.store.reader import Store


@dataclass(frozen=True)
class Probe:
    """A linear classifier of one hook point's states at one position, as `sweep` trains it.

    Attributes
    ----------
    hook_name
        The full name of the hook point that it reads.
    position
        The position at which it was trained.
    classes
        The names of the classes. A probe of a continuous target has none.
    weight, bias
        Applied to the state scaled to length 1. With two classes there is one output, which is positive for
        the second.
    head
        The one head that it reads, if any.

    Examples
    --------
    >>> probe = results.probes["labels//last/0"]
    >>> probe.predict(store[probe.hook_name])
    """

    hook_name: str
    position: str
    classes: tuple[str, ...]
    weight: Float[Tensor, "output feature"] = field(repr=False)
    bias: Float[Tensor, " output"] = field(repr=False)
    head: int | None = None

    def scores(self, states: Float[Tensor, "row ..."]) -> Float[Tensor, "row class"]:
        """Scores each class.

        Parameters
        ----------
        states
            A state in each row, as the store gives them. The probe scales them itself.

        Returns
        -------
        Tensor
            A score for each row and class. The highest is the prediction.
        """
        states = torch.as_tensor(states)
        rows = unit_rows(states[:, self.head] if self.head is not None and states.ndim == 3 else states)
        if rows.shape[1] != self.weight.shape[1]:
            raise WackError(f"This probe reads {self.weight.shape[1]:,} numbers, not {rows.shape[1]:,}.")
        return Linear(self.weight, self.bias, not self.classes).scores(rows)

    def predict(self, states: Float[Tensor, "row ..."]) -> list[Any]:
        """Classifies states.

        Parameters
        ----------
        states
            As in `scores`.

        Returns
        -------
        list
            Each row's class, or its value if the target is continuous.
        """
        scores = self.scores(states)
        return [self.classes[k] for k in scores.argmax(1).tolist()] if self.classes else scores[:, 0].tolist()

    def evaluate(self, store: Store, labels: Any = None, *, position: str | None = None) -> dict[str, float]:
        """Scores the probe on another store. Every row counts alike, however common its class is.

        Parameters
        ----------
        store
            States of the same model, at the probe's hook point.
        labels
            As in `sweep`. Prompts whose label is not one of the probe's classes are left out.
        position
            Where to read; by default the store's only position, or else the probe's own.

        Returns
        -------
        dict[str, float]
            The `accuracy` with the `low` and `high` end of its 95% interval and the `auroc`, or `r2` for a
            continuous target; and the number of `rows`.
        """
        only = store.positions[0] if len(store.positions) == 1 else self.position
        if (position := position or only) not in store.positions or self.hook_name not in store:
            raise WackError(f"{store.path} does not hold {self.hook_name} at the position {position}.")
        rows = store.rows.assign(label=labels_by_row(store, labels))
        rows = rows[(rows["position"] == position) & (rows["label"] != "")]
        rows = rows[rows["label"].isin(self.classes)] if self.classes else rows
        if rows.empty:
            raise WackError(f"No prompt of {store.path} has a label that this probe knows: {self.classes}.")
        scores = self.scores(store.read(self.hook_name, rows.index.to_numpy())).numpy()
        if not self.classes:
            return {"r2": float(r2_score(rows["label"].astype(float), scores[:, 0])), "rows": len(rows)}
        y = rows["label"].map(self.classes.index).to_numpy()
        accuracy, low, high = mean_interval((scores.argmax(1) == y).astype(float), list(rows["content"]), 0)
        area = auroc(scores, y).item()
        return {"accuracy": accuracy, "low": low, "high": high, "auroc": area, "rows": len(y)}

    def direction(self, towards: Any = None) -> Float[Tensor, " feature"]:
        """Returns the unit vector along which the class `towards` grows likelier.

        Parameters
        ----------
        towards
            A class. By default it is the second of two, or higher values of a continuous target.

        Returns
        -------
        Tensor
            A vector in the hook point's own space, or in the head's.
        """
        if towards is None and len(self.weight) == 1:
            return torch.nn.functional.normalize(self.weight[0], dim=0)
        if (name := label_text(towards)) not in self.classes:
            raise WackError(f"Say which class the direction is towards: one of {', '.join(self.classes)}.")
        per_class = torch.cat([-self.weight, self.weight]) if len(self.weight) == 1 else self.weight
        return torch.nn.functional.normalize(per_class[self.classes.index(name)] - per_class.mean(0), dim=0)

    def cosine(self, other: Probe, towards: Any = None) -> float:
        """Compares two probes' directions.

        Parameters
        ----------
        other
            A probe that reads states of the same size.
        towards
            As in `direction`.

        Returns
        -------
        float
            The cosine between this probe's `direction` and the other's.
        """
        if towards is None and len(self.classes) == 2 and self.classes[1] in other.classes:
            towards = self.classes[1]
        first, second = self.direction(towards), other.direction(towards)
        if first.shape != second.shape:
            sizes = f"{len(first):,} and {len(second):,}"
            raise WackError(f"These probes share no space: they read {sizes} numbers.")
        return float(first @ second)


def labels_by_row(store: Store, values: Any, what: str = "labels") -> list[str]:
    """Returns a user's value for each prompt as text on each of its rows. None gives the store's labels."""
    if values is None:
        return list(store.labels)
    texts = [label_text(value) for value in by_id(values, store.ids, what)]
    return [texts[prompt] for prompt in store.rows["prompt"]]
