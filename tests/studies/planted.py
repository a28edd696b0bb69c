"""Runs whose labels and states are made up, so that each experiment's answer is known."""

import numpy as np

from experiments import Run
from experiments.finding import Finding
from experiments.runs.record import settle, write_record
from experiments.studies.study import Study
from tests.toys import row, write_store
from wack_lens import Labels

HOOKS = [f"blocks.{layer}.hook_resid_post" for layer in range(3)]
WIDTH = 10


def labelled(setting, classes=("correct", "hk_plus"), count=200, prefix="q", **fields):
    return [
        row(f"{prefix}{n}", classes[n % len(classes)], setting, **fields) for n in range(count * len(classes))
    ]


def plant_store(path, rows, signal):
    """`signal(row, position, layer)` gives {dimension: strength}, added to noise."""
    states = np.random.default_rng(len(path.name)).normal(size=(len(HOOKS), len(rows), 2, WIDTH))
    for layer, number, position in np.ndindex(states.shape[:3]):
        for dimension, strength in signal(rows[number], ("pre", "post")[position], layer).items():
            states[layer, number, position, dimension] += strength
    return write_store(path, dict(zip(HOOKS, states, strict=True)), [own.id for own in rows], ("pre", "post"))


def plant_run(folder, rows, signal=None, model="model", questions="facts", parameters=10**6, **options):
    folder.mkdir(parents=True)
    labels = Labels(rows)
    record = settle(folder, {"model": model, "questions": questions, "settings": labels.settings, **options})
    write_record(folder, record | {"model": {"weights": "planted", "parameters": parameters}})
    labels.save(folder / "labels.jsonl")
    for setting in labels.settings if signal else ():
        plant_store(folder / f"{setting}.h5", list(labels.under(setting).values()), signal).close()
    return Run(folder)


def sign(own):
    return 3 if own.label == "hk_plus" else -3


def carry_out(module, tmp_path, *runs, **options):
    finding = Finding("test", "")
    module.run(Study(runs, tmp_path, **options), finding)
    for run in runs:
        run.close()
    return finding


def accuracies(finding, at=0):
    return finding.sweeps[at][1].best().set_index(["task", "setting"])["accuracy"]


def values(finding, *keys):
    return finding.table.set_index([*keys, "metric"])["value"]
