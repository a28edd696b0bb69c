import json
import shutil
from pathlib import Path

import pytest

from experiments import Run, ask
from probes import Detector, Results, SpanDetector, Steering, load_probes
from taxonomy import read_samples
from tests.release.make_fixture import read_back
from wack_lens import Labels

HERE = Path(__file__).parent


@pytest.mark.parametrize("archive", sorted(HERE.glob("format-*.zip")), ids=lambda path: path.stem)
def test_what_a_release_stored_opens_whole(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("probes.fitting.linear.solve", None)  # read, not fitted again
    monkeypatch.setattr("experiments.guard.detectors.examiner_of", None)
    monkeypatch.setattr("probes.guard.repair.steering.choose_steering", None)
    found = read_back()
    for name, expected in json.loads(Path("expected.json").read_text()).items():
        assert found[name] == pytest.approx(expected, rel=1e-3, abs=1e-3), name


@pytest.mark.parametrize(
    ("name", "old", "read"),
    [
        ("run/run.json", b'"format_version": 1', lambda: Run("run")),
        ("run/labels.jsonl", b'"format_version":1', lambda: Labels.load("run/labels.jsonl")),
        ("run/results.csv", b",1\n", lambda: Results.load("run/results.csv")),
        ("run/probes.safetensors", b'version\\": 1', lambda: load_probes("run/probes.safetensors")),
        ("run/detector.safetensors", b'version\\": 1', lambda: Detector.load("run")),
        ("run/steering-typos.safetensors", b'version\\": 1', lambda: Steering.load("run")),
        ("run/router.json", b'"format_version": 1', lambda: ask("run", "Why?")),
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
