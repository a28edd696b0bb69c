"""`sweep`: any store against the user's own labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.fitting.linear import Fitter
from probes.sweeps.results import Results
from probes.sweeps.running import run_tasks
from probes.sweeps.splits import even_out
from probes.sweeps.tasks import Rows, TooFewRows, make_task
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.models.hook_names import full_name, split_name
from wack_lens.protocol import Protocol, as_protocol
from wack_lens.store.reader import Store

PerPrompt = Sequence[Any] | Mapping[Any, Any]


def sweep(
    store: Store,
    labels: PerPrompt | None = None,
    *,
    groups: PerPrompt | None = None,
    hooks: str | Iterable[str] | None = None,
    layers: int | Iterable[int] | None = None,
    balance: bool = True,
    classifier: Any = "svm",
    solver: str = "torch",
    protocol: Protocol | str = "default",
    seed: int = 0,
    name: str = "labels",
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Results:
    """Trains a probe at every hook point and position of `store`, beside chance and shuffled labels.

    `labels` holds one label per prompt, in order or by id; by default, those in the store. A prompt whose
    label is None, NaN or empty is left out. Prompts of one group stay on one side of each split; by
    default, identical prompts are a group. `balance` cuts the classes to the smallest, and to the
    protocol's `rows_per_class`. `classifier` is "svm", "logistic", "means" or a scikit-learn classifier.
    """
    protocol = as_protocol(protocol)
    fitter = Fitter(classifier, solver, protocol.C)
    rows = store.rows.assign(label=_per_row(store, labels, "label"), group=_per_row(store, groups, "content"))
    rows = rows[rows["label"] != ""]
    classes = tuple(sorted(rows["label"].unique()))
    if len(classes) < 2:
        raise WackError(f"A sweep needs two classes or more, and the labels have {len(classes)}.")
    if (rows["group"] == "").any():
        raise WackError("Some labelled prompts have no group.")
    tasks = []
    for position, own in rows.groupby("position", sort=False):
        y = own["label"].map({label: index for index, label in enumerate(classes)}).to_numpy()
        counts = np.bincount(y, minlength=len(classes))
        if counts.min() < protocol.min_rows_per_class:
            raise TooFewRows(
                f"Class {classes[counts.argmin()]!r} has {counts.min()} rows, and each class needs "
                f"{protocol.min_rows_per_class} (the protocol's min_rows_per_class)."
            )
        kept, strata = np.arange(len(y)), [""] * len(y)
        if balance:
            order = shuffled(range(len(y)), seed, "balance")
            kept = even_out(order, y.tolist(), strata, len(classes), protocol.rows_per_class)
        own = own.iloc[kept]
        target = Rows(
            store,
            str(position),
            own.index.to_numpy(copy=True),
            y[kept],
            list(own["group"]),
            strata[: len(kept)],
        )
        tasks.append(make_task(name, "", classes, target, protocol, seed))
    return run_tasks(tasks, chosen_hooks(store, hooks, layers), fitter, protocol, device, progress)


def _per_row(store: Store, values: PerPrompt | None, default: str) -> list[str]:
    if values is None:
        return list(store.rows[default])
    if isinstance(values, Mapping):
        by_id = {str(id): value for id, value in values.items()}
        if unknown := by_id.keys() - set(store.rows["id"]):
            raise WackError(f"The store has no prompt with the id {min(unknown)!r}.")
        found = [by_id.get(id) for id in store.rows["id"]]
    else:
        listed = values.tolist() if hasattr(values, "tolist") else list(values)
        if len(listed) != len(store):
            raise WackError(f"There are {len(listed):,} values for the store's {len(store):,} prompts.")
        found = [listed[prompt] for prompt in store.rows["prompt"]]
    return ["" if pd.isna(value) else str(value) for value in found]


def chosen_hooks(
    store: Store, hooks: str | Iterable[str] | None = None, layers: int | Iterable[int] | None = None
) -> list[str]:
    """The store's hook points among `hooks` and `layers`. Asking for one that it lacks is an error."""
    names = store.hook_names
    if layers is not None:
        depth = store.info["model"]["n_layers"]
        wanted = {n + depth if n < 0 else n for n in ([layers] if isinstance(layers, int) else layers)}
        if absent := wanted - {split_name(name)[1] for name in names}:
            raise WackError(f"{store.path} holds no layer {min(absent)}.")
        names = [name for name in names if split_name(name)[1] in wanted]
    if hooks is None:
        return names
    chosen = []
    for hook in [hooks] if isinstance(hooks, str) else hooks:
        found = [name for name in names if name in (hook, full_name(hook, split_name(name)[1] or 0))]
        if not found:
            raise WackError(f"{store.path} holds no hook point {hook!r}.")
        chosen += found
    return chosen
