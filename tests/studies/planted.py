"""Runs whose labels and states are made up, so that each experiment's answer is known."""

import numpy as np

from experiments import Run
from experiments.finding import Finding
from experiments.runs.manifest import Manifest
from experiments.studies.study import Study
from tests.toys import PLANTED_MODEL, row, write_store
from wack_lens import Labels, Protocol
from wack_lens.labels.states import stored_text
from wack_lens.stamps import Stamps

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
    ids, labels, texts = zip(*((line.id, line.label, stored_text(line)) for line in rows), strict=True)
    return write_store(path, dict(zip(HOOKS, states, strict=True)), ids, ("pre", "post"), labels, texts)


def plant_run(folder, rows, signal=None, model="model", questions="facts", parameters=10**6, **options):
    folder.mkdir(parents=True)
    labels = Labels(rows)
    options |= {"model": model, "questions": questions, "settings": labels.settings, "reader": "none"}
    options.setdefault("protocol", Protocol(reads_question=False))  # the stores are planted at pre and post
    manifest = Manifest.open(folder, options)
    manifest.data["model"] = {**PLANTED_MODEL, "parameters": parameters}
    manifest.data["hook_points"] = {"asked": [manifest.options["hooks"], None], "names": HOOKS}
    manifest.keep()
    labels.save(folder / "labels.jsonl")
    with Stamps(folder).making("labels", [], planted=True):
        pass
    for setting in labels.settings if signal else ():
        plant_store(folder / f"{setting}.h5", list(labels.under(setting).values()), signal).close()
    return Run(folder)


def sign(line):
    return 3 if line.label == "hk_plus" else -3


def carry_out(module, tmp_path, *runs, **options):
    finding = Finding("test", "")
    module.measure(Study(runs, tmp_path, **options), finding)
    for run in runs:
        run.close()
    return finding


def accuracies(finding, at=0):
    return finding.sweeps[at][1].best().set_index(["task", "setting"])["accuracy"]


def values(finding, *keys):
    return finding.table.set_index([*keys, "metric"])["value"]
