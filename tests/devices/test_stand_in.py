"""The GPU path without a GPU: every job gives the CPU's result on a device that refuses what a GPU would."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.devices.jobs import run_jobs
from wack_lens import collect_cache, load_model
from wack_lens.models.devices import choose_device, choose_dtype


@pytest.fixture(scope="module")
def on_cpu(toy_folder, toy_questions, tmp_path_factory):
    return run_jobs(toy_folder, toy_questions, tmp_path_factory.mktemp("cpu"), "cpu", load_model)


@pytest.mark.parametrize(("kind", "devices"), [("one", [1]), ("two", [0, 1])])
def test_the_jobs_on_stand_in_devices(on_cpu, toy_folder, toy_questions, tmp_path, kind, devices):
    command = [sys.executable, "-m", "tests.devices.jobs", kind, toy_folder, toy_questions, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads((tmp_path / "found.json").read_text())
    assert (found["devices"], found["paths"], found["labels"]) == (devices, ["packed"], on_cpu["labels"])
    assert found["waits"] == 1
    for name in ("accuracies", "replies", "spans", "pattern", "patches"):
        assert found[name] == pytest.approx(on_cpu[name], abs=0.03), name


def test_apples_gpu_is_chosen_where_there_is_no_other(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (choose_device(None), choose_dtype(None, "mps")) == ("mps", torch.float32)


def test_cudnn_attention_is_off_while_the_model_runs(toy):
    seen = []
    with toy.embed.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled())):
        collect_cache(toy, ["Why?"]).close()
    assert (set(seen), torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, True)
