"""The main job, span fitting and `ask` on stand-in devices. Prints what test_stand_in.py compares."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch as replaced

import torch

from experiments import Compute, ask, probe_sweep
from probes import SpanDetector
from tests.devices import stand_in
from tests.spans.planted import make_samples
from wack_lens import Intervention, Labels, collect_cache, load_model, patch
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request
from wack_lens.models.bridges import boot

FIRST, SECOND = (f"{stand_in.NAME}:{number}" for number in (0, 1))


def split_in_two(name, **_):
    """As `--device auto` places a model that one GPU cannot hold."""
    halves = dict.fromkeys(("model.embed_tokens", "model.rotary_emb", "model.layers.0"), FIRST)
    halves |= dict.fromkeys(("model.layers.1", "model.norm", "lm_head"), SECOND)
    return boot(name, device_map=halves).eval()


def run_jobs(model_folder, questions, out, device, load):
    with replaced("experiments.runs.compute.load_model", load):
        compute = Compute(device=device)
        options = {"settings": "typos", "hooks": ["resid_post", "z"], "reader": "none", "draws": 2}
        results = probe_sweep(out, compute=compute, model=model_folder, questions=questions, **options)
        replies = ask(out, ["Which colour does it have?", "Why?"], error_rate=1, steer=True, compute=compute)
    model, samples = load(model_folder, device=device), make_samples(12)
    spans = SpanDetector.train(model, samples, device=device).predict(
        samples[0].prompt, "The apple is 42.", output_format="tokens"
    )
    edit = Intervention("mean_ablate", "z", 1, head=2)
    with collect_cache(
        model, ["Why so?", "Why not?"], hooks="pattern", layers=1, interventions=edit
    ) as store:
        pattern = store["pattern", 1].flatten().tolist()
    return {
        "labels": [row.label for row in Labels.load(Path(out, "labels.jsonl"))],
        "accuracies": results.curves().dropna(subset="layer")["mean"].tolist(),
        "replies": [chance for reply in replies for chance in reply.probabilities.values()],
        "spans": [word["prob"] for word in spans],
        "pattern": pattern,
        "patches": patch(model, ["Why so?"], ["How so?"], [" red"], hooks=["z", "mlp_out"])[
            "logprob"
        ].tolist(),
        "paths": list(json.loads(Path(out, "run.json").read_text())["engine_paths"]),
    }


def waits_per_step(model):
    """How often a decoding step that samples and reads states makes the host wait for the device."""
    engine, counts = Engine(model), []
    for steps in (2, 2, 6):  # the first call also runs the engine's trial
        stand_in.waits.clear()
        engine.decode([Request([5, 6, last], steps, 3) for last in range(3)], ["blocks.1.hook_resid_post"])
        counts.append(stand_in.waits.total())
    return (counts[2] - counts[1]) / 4


if __name__ == "__main__":
    kind, model_folder, questions, out = sys.argv[1:]
    torch.set_num_threads(1)
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # other threads would not know the device
    with stand_in.registered():
        found = run_jobs(model_folder, questions, out, SECOND, split_in_two if kind == "two" else load_model)
        found["waits"] = waits_per_step(load_model(model_folder, device=SECOND))
    Path(out, "found.json").write_text(json.dumps(found | {"devices": sorted(stand_in.operations)}))
