"""`sweep`: any activations against the user's own labels."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.fitting.linear import Fitter
from probes.fitting.probe import labels_by_row
from probes.splits import Split, split_rows
from probes.sweeps.controls import Controls, prompt_controls
from probes.sweeps.reader import DEFAULT_READER, load_reader
from probes.sweeps.results import Results
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import Rows, Task, TooFewRows, checked, class_of, make_task
from wack_lens.balance import balance as balanced
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.protocol import Protocol, as_protocol
from wack_lens.store.arrays import as_store, joined
from wack_lens.store.columns import by_id
from wack_lens.store.reader import Store

_CONFOUND = "confound "
_MAX_CLASSES = 20  # more distinct numbers than this are a continuous target, unless each has enough rows


def sweep(
    store: Any,
    labels: Any = None,
    *,
    groups: Any = None,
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
    confounds: pd.DataFrame | Mapping[str, Any] | None = None,
    texts: Any = None,
    reader: str | os.PathLike[str] | None = DEFAULT_READER,
    continuous: bool | None = None,
    heads: bool = True,
    test: Any = None,
    test_labels: Any = None,
) -> Results:
    """Trains a probe at every hook point and position, and asks what it adds to the controls.

    `store` is a Store, an array [prompt, feature] or [prompt, layer, feature], or a mapping from layers or
    hook names to arrays. `labels` holds one label per prompt, in order or by id; by default, those in the
    store. A prompt whose label is None, NaN or empty is left out. Numbers that are too many to be classes
    are a `continuous` target, for ridge regression. Prompts of one group stay on one side of each split;
    by default, identical prompts are a group. `balance` cuts the classes to the smallest, and to the
    protocol's `rows_per_class`. `classifier` is "svm", "logistic", "means" or a scikit-learn estimator.

    The controls read the prompts' `texts` (by default the store's), a `reader` model's embedding of them,
    and your `confounds`: columns with a value for each prompt. At `z`, `heads` scores each head as well.

    With `test`, another store with `test_labels`, all its prompts are the test rows, and the probes are
    trained and chosen without them. `groups`, `texts` and `confounds` then list both stores' prompts.
    """
    protocol = as_protocol(protocol)
    fitter, store = Fitter(classifier, solver, protocol.C), as_store(store)
    names, row_labels, n_training = (
        store.chosen_hooks(hooks, layers),
        labels_by_row(store, labels),
        len(store),
    )
    prompt_texts = store.texts
    if test is not None:
        test = as_store(test)
        row_labels += labels_by_row(test, test_labels, "test_labels")
        prompt_texts = prompt_texts and test.texts and prompt_texts + test.texts
        store = joined(store, test, names)
    rows = _described(store, row_labels, groups, prompt_texts if texts is None else texts, confounds)
    classes = _classes(rows["label"], continuous, protocol)
    embed = load_reader(reader) if "prompt_text" in rows else None

    def controls(chosen: pd.DataFrame) -> Controls:
        whole, tokens = (
            chosen[column].tolist() if column in chosen else None for column in ("prompt_text", "text")
        )
        return prompt_controls(whole, tokens, chosen.filter(like=_CONFOUND), embed)

    tasks = []
    for position, here in rows.groupby("position", sort=False):
        sides = (
            [here]
            if test is None
            else [here[here["prompt"] < n_training], here[here["prompt"] >= n_training]]
        )
        here = pd.concat(
            [_selected(side, classes, balance, protocol, seed, at == 0) for at, side in enumerate(sides)]
        )
        y = _targets(here["label"], classes)
        index, strata = here.index.to_numpy(copy=True), [""] * len(here)
        target = Rows(store, str(position), index, y, list(here["group"]), strata, partial(controls, here))
        if test is None:
            tasks.append(make_task(name, "", classes, target, protocol, seed))
        else:
            splits = _splits_around(
                target, classes, (here["prompt"] >= n_training).to_numpy(), protocol, seed
            )
            tasks.append(checked(Task(name, "", classes, target, target, splits), protocol))
    return run_tasks(tasks, names, fitter, protocol, device, progress, heads=heads)


def _described(store: Store, labels: list[str], groups: Any, texts: Any, confounds: Any) -> pd.DataFrame:
    """The store's labelled rows, with all that is known of each."""
    rows = store.rows.assign(label=labels)
    rows["group"] = rows["content"] if groups is None else labels_by_row(store, groups, "groups")
    if texts is not None:
        rows["prompt_text"] = np.array(list(map(str, by_id(texts, store.ids, "texts"))), dtype=object)[
            rows["prompt"]
        ]
    if confounds is not None and not isinstance(confounds, pd.DataFrame | Mapping):
        raise WackError("`confounds` is a DataFrame, or a mapping from each confound's name to its values.")
    for name, values in ({} if confounds is None else confounds).items():
        column = pd.Series(by_id(values, store.ids, f"confounds[{name!r}]")).infer_objects()
        rows[f"{_CONFOUND}{name}"] = column.to_numpy()[rows["prompt"]]
    rows = rows[rows["label"] != ""]
    if (rows["group"] == "").any():
        raise WackError("Some labelled prompts have no group.")
    return rows


def _classes(labels: pd.Series, continuous: bool | None, protocol: Protocol) -> tuple[str, ...]:
    counts, are_numbers = labels.value_counts(), np.isfinite(pd.to_numeric(labels, errors="coerce")).all()
    if len(counts) < 2:
        raise WackError(f"A sweep needs two classes or more, and the labels have {len(counts)}.")
    if continuous is None:
        continuous = are_numbers and len(counts) > _MAX_CLASSES and counts.min() < protocol.min_rows_per_class
    if continuous and not are_numbers:
        raise WackError("A continuous target must be finite numbers.")
    return () if continuous else tuple(sorted(counts.index))


def _targets(labels: pd.Series, classes: tuple[str, ...]) -> np.ndarray:
    return labels.map(classes.index).to_numpy(int) if classes else labels.to_numpy(float)


def _selected(
    rows: pd.DataFrame, classes: tuple[str, ...], balance: bool, protocol: Protocol, seed: int, trains: bool
) -> pd.DataFrame:
    if not classes:
        return rows
    y = _targets(rows["label"], classes)
    counts, needed = np.bincount(y, minlength=len(classes)), protocol.min_rows_per_class if trains else 1
    if counts.min() < needed:
        raise TooFewRows(
            f"Class {classes[counts.argmin()]!r} has {counts.min()} rows, and each class needs {needed} "
            + ("(the protocol's min_rows_per_class)." if trains else "in the test store.")
        )
    order = np.array(shuffled(range(len(y)), seed, "balance"))
    if balance:
        order = order[balanced(y[order].tolist(), len(classes), protocol.rows_per_class)]
    return rows.iloc[np.sort(order)]


def _splits_around(
    rows: Rows, classes: tuple[str, ...], tested: np.ndarray, protocol: Protocol, seed: int
) -> list[Split]:
    """The `tested` rows are every seed's test rows. A group that they share is left out of training."""
    groups, y = np.array(rows.groups), np.array(class_of(rows, classes))
    free = np.flatnonzero(~np.isin(groups, groups[tested]))
    # What would have been the test rows becomes the validation rows.
    shares = replace(protocol, test_share=max(0.1, protocol.validation_share), validation_share=0)
    splits = []
    for split_seed in range(seed, seed + protocol.n_seeds):
        split = split_rows(y[free].tolist(), groups[free].tolist(), [""] * len(free), shares, split_seed)
        train, validation = (
            (split.train, split.test) if protocol.validation_share else (slice(None), slice(0))
        )
        splits.append(Split(split_seed, free[train], free[validation], np.flatnonzero(tested)))
    return splits
