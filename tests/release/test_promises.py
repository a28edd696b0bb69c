"""What earlier releases stored opens whole."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from experiments import Run, ask, probe_sweep
from probes import Detector, Results, SpanDetector, Steering, load_probes
from taxonomy import read_samples
from tests.failures import child
from tests.release.make_fixture import read_back
from tests.runs.checks import rows_of
from wack_lens import Labels, WackError
from wack_lens.judge import Judge
from wack_lens.labels.rows import read_rows
from wack_lens.run_files import labels_stamp
from wack_lens.stamps import Stamps

HERE = Path(__file__).parent
ARCHIVES = sorted(path.stem for path in HERE.glob("format-*.zip"))


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *names: [shutil.unpack_archive(HERE / f"{name}.zip", tmp_path) for name in names]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_reads_as_stored(archive):
    found, expected = read_back(), json.loads(Path("expected.json").read_text())
    if archive == "format-1":  # its detector's method is gone; see the test of that below
        del expected["detector"], expected["ask"]
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, rel=1e-3, abs=1e-3), name


@pytest.mark.parametrize("archive", ARCHIVES)
@pytest.mark.parametrize("is_writable", [True, False], ids=["writable", "read-only"])
def test_what_a_release_stored_opens_whole(archive, is_writable, unpack, monkeypatch):
    unpack(archive)
    monkeypatch.setattr("probes.fitting.linear.solve", None)  # read, not fitted again
    monkeypatch.setattr("experiments.guard.detectors.observe", None)
    monkeypatch.setattr("probes.guard.repair.steering.choose_steering", None)
    before, access = contents(), os.access
    if not is_writable:  # permissions do not bind root, so the folder only says that it is read-only
        monkeypatch.setattr(os, "access", lambda path, mode, **_: mode != os.W_OK and access(path, mode))
    assert_reads_as_stored(archive)
    assert_reads_as_stored(archive)  # now upgraded
    assert is_writable or contents() == before


def test_a_kill_at_any_moment_of_the_upgrade_loses_nothing(unpack, tmp_path):
    unpack("format-2")
    answers = {
        row.prompt
        for name in ("labels", "draws", "spare")
        for row in read_rows(Path(f"run/{name}.jsonl"))
        if row.generation
    }
    original, out = Path(shutil.copytree("run", "original")), tmp_path / "run"
    moments = child.run("label", "--out", out, watched=out).changes
    assert len(moments) >= 4
    labels, n_unchanged = [(row.id, row.label) for row in read_rows(original / "labels.jsonl")], 0
    for moment in moments:
        shutil.rmtree(out)
        shutil.copytree(original, out)
        assert child.run("label", "--out", out, watched=out, kill=(moment, signal.SIGKILL, 0)).status != 0
        with Run(out) as run:
            assert [(row.id, row.label) for row in run.labels] == labels
            # After the upgrade, the command goes on to answer the HK- rows that that release did not probe.
            if (out / "labels.jsonl").read_bytes() == (original / "labels.jsonl").read_bytes():
                n_unchanged += 1
                assert len(run.results.table) == 880
                assert Stamps(out).is_current("detector", labels=labels_stamp(out))
        assert (out / "results.csv").read_bytes() == (original / "results.csv").read_bytes()
        assert answers <= {row.prompt for row in read_rows(out / "answer-cache.jsonl") if row.generation}
    assert n_unchanged >= 4


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_stored_run_grows_into_a_fresh_one_without_generating_an_answer_twice(archive, unpack, work):
    unpack(archive)
    held = [row for path in Path("run").glob("*.jsonl") for row in read_rows(path)]
    options = {"settings": ["typos", "suggestion"]}
    with Run("run", **options) as run:
        run.label()
        options |= {"model": "toy", "questions": "colours.jsonl", "protocol": run.protocol}
    assert work["generated"]
    assert not any(samples for _, samples in work["generated"])
    assert not {prompt for prompt, _ in work["generated"]} & {row.prompt for row in held if row.generation}
    Path("fresh").mkdir()
    for path in Path("run").glob("audit.json"):
        shutil.copy(path, "fresh")
    with Run("fresh", **options) as run:
        run.label()
    assert rows_of("run/labels.jsonl") == rows_of("fresh/labels.jsonl")


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_stored_run_follows_a_new_limit(archive, unpack):
    unpack(archive)
    for limit in (None, 100, 120):  # the first only upgrades it
        with Run("run", limit=limit) as run:
            assert len(run.labels.under("typos")) == (limit or 600)


def test_a_command_judges_old_answers_again_and_reading_does_not(unpack, wack, monkeypatch):
    unpack("format-2")
    judged, real = [], Judge.__call__
    monkeypatch.setattr(Judge, "__call__", lambda *given: judged.append(1) or real(*given))
    with Run("run") as run:
        assert run.labels and not judged
    wack("label", "--out", "run")
    assert judged
    judged.clear()
    wack("label", "--out", "run")
    assert not judged


def test_a_label_that_was_edited_under_an_earlier_release_stays(unpack):
    unpack("format-2")
    rows = [json.loads(line) for line in Path("run/labels.jsonl").read_text().splitlines()]
    changes = {"correct": "hk_plus", "hk_plus": "unsure", "hk_minus": "correct", "mixed": "hk_minus"}
    edited = [next(r for r in rows if (r["label"], r["setting"]) == (label, "typos")) for label in changes]
    for row in edited:
        row["label"] = changes[row["label"]]
    Path("run/labels.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for settings in (["bad_shots"], ["typos"]):
        with Run("run", settings=settings) as run:
            labels = run.labels
    assert [labels.under("typos")[row["id"]].label for row in edited] == list(changes.values())


def test_the_first_detector_is_kept_as_probes_and_the_first_scores_are_kept_aside(unpack, work):
    unpack("format-1")
    published, weights = Path("run/results.csv").read_text(), load_probes("run/detector.safetensors")
    with pytest.raises(WackError, match="probe-sweep"):
        Detector.load("run")
    with pytest.warns(UserWarning, match="results.csv.old1"):
        assert probe_sweep("run", reader="none").best()["p_value"].notna().all()
    assert Path("run/results.csv.old1").read_text() == published
    kept = load_probes("run/detector-probes.safetensors")
    assert len(weights) == 4
    assert all(kept[key].weight.equal(probe.weight) for key, probe in weights.items())
    assert ask("run", "Which colour does it have?", error_rate=1).trust is not None
    assert not any(samples for _, samples in work["generated"])


@pytest.mark.parametrize("name", ["base", "chat"])
def test_a_run_whose_prompts_are_gone_is_read_and_judged_but_does_not_grow(name, unpack, wack):
    unpack("format-1", "growth-1")
    if name == "base":  # as if it had asked the built-in questions, whose wordings have changed since
        Path("base/run.json").write_text(
            Path("base/run.json").read_text().replace("colours.jsonl", "builtin")
        )
    before = rows_of(f"{name}/labels.jsonl")
    refused = wack("label", "--out", name, "--limit", 120)
    assert (refused.exit_code, "another --out" in refused.output) == (1, True)
    assert wack("probe-sweep", "--out", name, "--protocol", "default", "--reader", "none").exit_code == 0
    assert rows_of(f"{name}/labels.jsonl") == before
    assert wack("label", "--out", name, "--judge", "default").exit_code == 0
    assert [row.prompt for row in rows_of(f"{name}/labels.jsonl")] == [row.prompt for row in before]


@pytest.mark.parametrize(
    ("name", "old", "read"),
    [
        ("run/run.json", b'"format_version": 1', lambda: Run("run")),
        ("run/labels.jsonl", b'"format_version":1', lambda: Labels.load("run/labels.jsonl")),
        ("run/results.csv", b",1\n", lambda: Results.load("run/results.csv")),
        ("run/probes.safetensors", b'version\\": 1', lambda: load_probes("run/probes.safetensors")),
        ("run/detector.safetensors", b'version\\": 1', lambda: load_probes("run/detector.safetensors")),
        ("run/steering-typos.safetensors", b'version\\": 1', lambda: Steering.load("run")),
        ("spans/span_detector.safetensors", b'version\\": 1', lambda: SpanDetector.load("spans")),
        ("samples/test.jsonl", b'"taxonomy_format": 1', lambda: read_samples("samples")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch, name, old, read):
    shutil.unpack_archive(HERE / "format-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(Path(name).read_bytes().replace(old, old.replace(b"1", b"9")))
    with pytest.raises(ValueError, match="upgrade"):
        read()
