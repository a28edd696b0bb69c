import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from experiments import Compute
from wack_lens import Labels, WackError, collect_answers, collect_cache, label, load_questions, start_workers
from wack_lens.labels import answer_cache
from wack_lens.store import collection

ray = pytest.importorskip("ray", reason="needs the ray extra")


@pytest.fixture(scope="module")
def workers(toy_folder):
    with start_workers(toy_folder, 2, device="cpu", batch_tokens=64) as started:
        yield started


def pids(workers):
    found = ray.get([actor.run.remote(lambda engine, _: os.getpid(), None) for actor in workers.actors])
    return [pid for pid, *_ in found]


def test_two_workers_give_one_processs_results_though_one_is_killed(
    workers, toy, toy_questions, tmp_path, monkeypatch
):
    questions = load_questions(toy_questions, limit=100)
    before, save = pids(workers), answer_cache.write_rows

    def kills_a_worker_mid_run(path, rows):
        if len(list(path.parent.glob("part-*"))) == 1:
            os.kill(before[1], signal.SIGKILL)
        save(path, rows)

    monkeypatch.setattr(answer_cache, "write_rows", kills_a_worker_mid_run)
    shared, alone = (
        label(workers, questions, "typos", path=tmp_path / "l.jsonl"),
        label(toy, questions, "typos"),
    )
    assert [(r.id, r.label, r.knowledge, r.tokens) for r in shared] == [
        (r.id, r.label, r.knowledge, r.tokens) for r in alone
    ]
    after = pids(workers)
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)

    known = [row for row in alone.under("typos").values() if row.known][:12]
    with collect_answers(workers, known) as found, collect_answers(toy, known) as expected:
        assert (found.surprisal - expected.surprisal).abs().max(axis=None) < 1e-3

    def prompts(victim=None):
        for number, question in enumerate(questions):
            if victim and number == 80:
                os.kill(victim, signal.SIGKILL)
            yield question.question

    monkeypatch.setattr(collection, "BATCH_PROMPTS", 20)
    with collect_cache(workers, prompts(after[0])) as found, collect_cache(toy, prompts()) as expected:
        assert found.rows.equals(expected.rows)
        for name in expected:
            torch.testing.assert_close(found[name], expected[name], rtol=1e-4, atol=1e-4)


def test_a_workers_error_is_the_same_sentence(workers):
    with pytest.raises(WackError, match=r"^Layer 9 does not exist"):
        collect_cache(workers, ["Hi"], layers=[9])


@pytest.mark.parametrize(("device", "said"), [("cuda:1", "CUDA_VISIBLE_DEVICES"), ("mps", "not on 'mps'")])
def test_a_device_that_workers_cannot_share_is_refused_at_the_start(toy_folder, device, said):
    with pytest.raises(WackError, match=said):
        start_workers(toy_folder, 2, device=device).__enter__()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_workers_need_a_gpu_but_their_driver_does_not(workers, toy_folder):
    with pytest.raises(WackError, match="Ray finds no GPU"):
        start_workers(toy_folder, 1, device="cuda").__enter__()
    assert Compute(device="cuda", workers=2).probe_device is None


def test_local_ray_stays_on_loopback_and_reports_no_usage(workers):
    assert "dashboard" not in ray._private.worker._global_node.all_processes
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]


def test_the_command_joins_a_cluster(workers, toy, toy_folder, toy_questions, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # this cluster is on loopback
    asked = ["--model", toy_folder, "--questions", toy_questions, "--limit", "20", "--setting", "typos"]
    cluster = ["--workers", "1", "--ray-address", ray.get_runtime_context().gcs_address, "--device", "cpu"]
    command = [sys.executable, "cli.py", "label", *asked, *cluster, "--out", tmp_path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], timeout=300)
    alone = label(toy, load_questions(toy_questions, limit=20), "typos")
    assert [row.knowledge for row in Labels.load(tmp_path / "labels.jsonl")] == [
        row.knowledge for row in alone
    ]
