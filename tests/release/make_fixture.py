"""Writes one of everything that users store, with what it should read as.

Run it when a format's version goes up, and keep the older archives:
python -m tests.release.make_fixture tests/release/format-3
"""

import contextlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

from experiments import Run, ask, calibrate, probe_sweep, train_repair
from experiments.runs import audit
from probes import Detector, Repair, SpanDetector, Steering
from taxonomy import read_samples, write_samples
from tests import toys
from tests.spans.planted import make_samples, save_entailment_model
from wack_lens import Labels, load_model
from wack_lens.run_files import read_audit, read_marks


def read_back():
    """Figures from every file, in the current folder."""
    model, samples = load_model("toy", device="cpu"), read_samples("samples")
    with Run("run") as run:
        store, results = run.store("typos"), run.results
        states = store[store.hook_names[0], "post"]
        found = {
            "counts": run.labels.counts()[["correct", "hk_plus", "hk_minus", "mixed"]]
            .to_numpy()
            .ravel()
            .tolist(),
            "states": [*states.shape, float(states.norm())],
            "results": [len(results.table), len(results.predictions), *results.best()["accuracy"]],
            "probes": [float(probe.scores(states).norm()) for probe in results.probes.values()],
        }
    spans = SpanDetector.load("spans", model).predict(
        samples[0].prompt, "The apple is 42.", output_format="tokens"
    )
    if Path("calibrated").exists():  # from format 2 on
        found |= read_back_guard(model, samples[0].prompt)
    return found | {
        "edits": [len(read_audit(Path("run"))["edits"])],
        "steering": [float(direction.norm()) for direction in Steering.load("run").directions.values()],
        "samples": [len(samples), sum(span.end for sample in samples for span in sample.labels)],
        "spans": [word["prob"] for word in spans],
    }


def read_back_guard(model, context):
    with Run("run") as run:
        twins = [len(run.draws()), len(run.twin_rows("typos"))]
    spans = SpanDetector.load("entailed", "nli").predict(context, "The apple is 42.", output_format="tokens")
    return {
        "twins": twins,
        "detector": list(Detector.load("run", model).predict("question: Why?\nanswer:", "red").values()),
        "ask": list(ask("run", "Why?", model=model, error_rate=1).probabilities.values()),
        "marks": sorted(map(int, read_marks(Path("run")).values())),
        "repair": [float(edit.value[2].norm()) for edit in Repair.load("run").interventions],
        "calibrated": [ask("calibrated", "Why?", model=model, error_rate=1, steer=False).trust],
        "entailed": [word["prob"] for word in spans],
    }


def write():
    toys.save_colour_model(Path("toy"))
    toys.save_colour_questions(Path("colours.jsonl"), 600)
    options = {"model": "toy", "questions": "colours.jsonl", "settings": ["typos"], "layers": [1]}
    with patch.object(Path, "resolve", lambda path, strict=False: path):  # keeps this folder's name out
        with Run("run", hooks=["resid_post"], draws=2, reader="none", **options) as run:
            audit.write_sample(run.folder, run.labels, run.grader(), Path("run/audit.csv"), 1, 0)
        pd.read_csv("run/audit.csv").assign(is_right="no").to_csv("run/audit.csv", index=False)
        audit.take_marks(Path("run"), Path("run/audit.csv"))
        first, *others = Labels.load("run/labels.jsonl")
        Labels([replace(first, label="unsure"), *others]).save("run/labels.jsonl")
        probe_sweep("run")
        shutil.copytree("run", "calibrated")
        calibrate("calibrated", "colours.jsonl", limit=150)
        train_repair("run", steps=4)
        write_samples(make_samples(12), "samples")
        save_entailment_model(Path("nli"))
        SpanDetector.train("nli", read_samples("samples"), backend="entailment").save("entailed")
    SpanDetector.train(load_model("toy", device="cpu"), read_samples("samples")).save("spans")
    Steering.load("run")
    Path("expected.json").write_text(json.dumps(read_back(), indent=1))
    for folder in Path().glob("*/kept"):
        shutil.rmtree(folder)
    redrawn = [*Path().rglob(".*.lock"), *Path().rglob("*.html"), *Path().rglob("*.png")]
    redrawn += Path().rglob("*.old1")
    for path in {*redrawn, *filter(Path.is_file, Path("calibrated").iterdir())}:
        path.unlink()


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        write()
        shutil.make_archive(str(target), "zip", ".")
