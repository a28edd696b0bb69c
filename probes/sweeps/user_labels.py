"""`sweep`: probes for any activations and the user's own labels."""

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
from probes.sweeps.controls import Controls, prompt_controls
from probes.sweeps.reader import DEFAULT_READER, load_reader
from probes.sweeps.results import Results
from probes.sweeps.runner import run_tasks
from probes.sweeps.tasks import ProbeRows, TooFewRows, make_task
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

    Parameters
    ----------
    store
        A `Store`, an array `[prompt, feature]` or `[prompt, layer, feature]`, or a mapping from layers or
        hook names to arrays.
    labels
        A label for each prompt, in order or by id; by default, those in the store. A prompt whose label is
        None, NaN or empty is left out.
    groups
        A group for each prompt. A group stays in one fold. By default, identical prompts are a group.
    hooks, layers
        The hooks and the layers to probe; by default, all that the store has.
    balance
        Whether the classes weigh the same. Each then gives at most the protocol's `rows_per_class` rows.
    classifier
        "svm", "logistic", "means" or a scikit-learn estimator.
    solver
        "torch", which fits many probes at once, or "sklearn".
    protocol
        "default", "paper" or a `Protocol`. It sets the folds and the number of seeds.
    seed
        The first seed.
    name
        The task's name in the results.
    device
        Where the probes are fitted; by default, a GPU if there is one.
    progress
        Whether to show a progress bar.
    confounds
        Columns with a value for each prompt. They become one more control.
    texts
        The prompts' texts, which the controls read; by default, those in the store.
    reader
        The model whose embedding of the texts is a control, or None for no such control.
    continuous
        Whether the labels are a number to predict by ridge regression. By default they are if they are
        numbers, and too many to be classes.
    heads
        Whether to score each head of the hook `z` as well.
    test
        Another store, all of whose prompts are the test rows. The probes are trained and chosen without
        them. `groups`, `texts` and `confounds` then list both stores' prompts.
    test_labels
        The labels of `test`.

    Returns
    -------
    Results
        The scores of every hook point and control, the chosen probes, and a verdict for each position.

    Examples
    --------
    >>> results = sweep(collect_cache(model, prompts), labels)
    >>> print(results.best()["verdict"][0])
    """
    protocol = as_protocol(protocol)
    fitter, store = Fitter.of(classifier, solver, protocol), as_store(store)
    names, n_training = store.chosen_hooks(hooks, layers), len(store)
    row_labels, prompt_texts = labels_by_row(store, labels), store.texts
    if test is not None:
        test = as_store(test)
        row_labels += labels_by_row(test, test_labels, "test_labels")
        prompt_texts = prompt_texts and test.texts and prompt_texts + test.texts
        store = joined(store, test, names)
    rows = _described(store, row_labels, groups, prompt_texts if texts is None else texts, confounds)
    classes = _classes(rows["label"], continuous, protocol)
    rows["y"] = rows["label"].map(classes.index if classes else float)
    embed = load_reader(reader) if "prompt_text" in rows else None

    def controls(chosen: pd.DataFrame) -> Controls:
        whole, tokens = (list(chosen[name]) if name in chosen else None for name in ("prompt_text", "text"))
        return prompt_controls(whole, tokens, chosen.filter(like=_CONFOUND), embed)

    tasks = []
    for position, here in rows.groupby("position", sort=False):
        sides = [(here[here["prompt"] < n_training], protocol.min_rows_per_class)]
        sides += [] if test is None else [(here[here["prompt"] >= n_training], 1)]
        if classes:
            here = pd.concat([_selected(*side, classes, balance, protocol, seed) for side in sides])
        index, y, group = np.array(here.index), np.array(here["y"]), np.array(here["group"], dtype=str)
        target = ProbeRows(store, str(position), index, classes, y, group, partial(controls, here), balance)
        if test is not None:
            target = replace(target, only_tests=(here["prompt"] >= n_training).to_numpy())
        tasks.append(make_task(name, "", target, protocol, seed))
    return run_tasks(tasks, names, fitter, protocol, device, progress, heads=heads)


def _described(store: Store, labels: list[str], groups: Any, texts: Any, confounds: Any) -> pd.DataFrame:
    """Returns the store's labelled rows, with a column for each thing that the user says about them."""
    rows = store.rows.assign(label=labels)
    rows["group"] = rows["content"] if groups is None else labels_by_row(store, groups, "groups")
    if texts is not None:
        rows["prompt_text"] = rows["prompt"].map(pd.Series(map(str, by_id(texts, store.ids, "texts"))))
    if confounds is not None and not isinstance(confounds, pd.DataFrame | Mapping):
        raise WackError("`confounds` is a DataFrame, or a mapping from each confound's name to its values.")
    for name, values in ({} if confounds is None else confounds).items():
        column = pd.Series(by_id(values, store.ids, f"confounds[{name!r}]")).infer_objects()
        rows[f"{_CONFOUND}{name}"] = column.to_numpy()[rows["prompt"]]
    rows = rows[rows["label"] != ""].copy()
    if (rows["group"] == "").any():
        raise WackError("Some labelled prompts have no group.")
    return rows


def _classes(labels: pd.Series, continuous: bool | None, protocol: Protocol) -> tuple[str, ...]:
    """Returns the names of the classes, or none if the labels are a continuous target."""
    counts, are_numbers = labels.value_counts(), np.isfinite(pd.to_numeric(labels, errors="coerce")).all()
    if len(counts) < 2:
        raise WackError(f"A sweep needs two classes or more, and the labels have {len(counts)}.")
    if continuous is None:
        continuous = are_numbers and len(counts) > _MAX_CLASSES and counts.min() < protocol.min_rows_per_class
    if continuous and not are_numbers:
        raise WackError("A continuous target must be finite numbers.")
    return () if continuous else tuple(sorted(counts.index))


def _selected(
    rows: pd.DataFrame, needed: int, classes: tuple[str, ...], balance: bool, protocol: Protocol, seed: int
) -> pd.DataFrame:
    """Returns the rows to probe, or raises TooFewRows if a class has fewer than `needed`."""
    if (counts := np.bincount(rows["y"], minlength=len(classes))).min() < needed:
        where = "(the protocol's min_rows_per_class)" if needed > 1 else "in the test store"
        scarcest, count = classes[counts.argmin()], counts.min()
        raise TooFewRows(f"Class {scarcest!r} has {count} rows, and each class needs {needed} {where}.")
    if not balance:
        return rows
    rows = rows.iloc[shuffled(range(len(rows)), seed, "balance")]
    return rows.groupby("y").head(protocol.class_size(counts.min())).sort_index()
