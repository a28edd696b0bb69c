"""Writes one of everything that users store, with what it should read as.

Run it when a format's version goes up, and keep the older archives:
python -m tests.release.make_fixture tests/release/format-2
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from experiments import Run, ask, probe_sweep
from probes import Detector, SpanDetector, Steering
from taxonomy import read_samples, write_samples
from tests import toys
from tests.spans.planted import make_samples
from wack_lens import load_model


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
    return found | {
        "detector": list(Detector.load("run", model).predict("question: Why?\nanswer:", "red").values()),
        "steering": [float(direction.norm()) for direction in Steering.load("run").directions.values()],
        "ask": list(ask("run", "Why?", model=model, error_rate=1).probabilities.values()),
        "samples": [len(samples), sum(span.end for sample in samples for span in sample.labels)],
        "spans": [word["prob"] for word in spans],
    }


def write():
    toys.save_colour_model(Path("toy"))
    toys.save_colour_questions(Path("colours.jsonl"), 600)
    options = {"model": "toy", "questions": "colours.jsonl", "settings": ["typos"], "layers": [1]}
    with patch.object(Path, "resolve", lambda path, strict=False: path):  # keeps this folder's name out
        probe_sweep("run", hooks=["resid_post"], **options)
    write_samples(make_samples(12), "samples")
    SpanDetector.train(load_model("toy", device="cpu"), read_samples("samples")).save("spans")
    Steering.load("run")
    Path("expected.json").write_text(json.dumps(read_back(), indent=1))
    for path in [*Path().rglob(".*.lock"), Path("run/report.html"), Path("run/layers.png")]:
        path.unlink()


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        write()
        shutil.make_archive(str(target), "zip", ".")
