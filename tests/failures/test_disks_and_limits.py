import os
import shutil
import sys

import pytest

from tests.failures import child
from wack_lens import Labels, Store


def last_line(outcome):
    assert (outcome.status, "Traceback" in outcome.output) == (1, False), outcome.output
    return outcome.output.splitlines()[-1]


@pytest.mark.parametrize(("lost", "room"), [("labels.jsonl", 500_000), ("typos.h5", 100_000)])
def test_a_full_disk_is_a_message_and_the_run_resumes(toy_run, tmp_path, lost, room):
    """A cap on the size of files fails a write half-way, as a full disk does."""
    out = shutil.copytree(toy_run[0], tmp_path / "run")
    (out / lost).unlink()
    said = last_line(child.run("probe-sweep", "--out", out, file_bytes=room))
    assert said.startswith(f"Error: Cannot write {out}") and "File too large" in said
    assert not (out / lost).exists()
    assert child.run("label" if lost == "labels.jsonl" else "collect", "--out", out).status == 0
    assert [row.label for row in Labels.load(out / "labels.jsonl")] == [
        row.label for row in Labels.load(toy_run[0] / "labels.jsonl")
    ]
    with Store.open(out / "typos.h5") as found, Store.open(toy_run[0] / "typos.h5") as expected:
        assert found.rows.equals(expected.rows)


def test_a_folder_that_cannot_be_written_is_named(wack, tmp_path):
    (tmp_path / "file").touch()
    folders = [tmp_path / "file" / "run"]
    if os.geteuid():  # root may write anywhere
        folders.append(tmp_path / "closed")
        folders[-1].mkdir(0o500)
    for folder in folders:
        assert wack("label", "--out", folder).output.startswith(f"Error: Cannot write in {folder}: ")


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
@pytest.mark.parametrize(
    ("name", "text", "words", "said"),
    [
        ("q.csv", None, ["label", "--questions"], "longer than 16 MiB"),
        ("q.json", None, ["label", "--questions"], "more than 512 MiB"),
        ("q.json", "[" * 100_000, ["label", "--questions"], "nest"),
        ("shots.jsonl", None, ["label", "--shots"], "longer than 16 MiB"),
        ("own.toml", None, ["label", "--setting"], "larger than 1,000,000 bytes"),
        ("own.toml", "a = " + "[" * 100_000, ["study"], "TOML"),
        ("s.jsonl", None, ["spans", "train", "--data"], "longer than 16,777,216"),
        ("s.json", "[" * 100_000, ["spans", "train", "--data"], "nested more than"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, name, text, words, said):
    with (tmp_path / name).open("w") as file:
        file.write(text) if text else file.truncate(4 * 2**30)  # sparse, so it takes no disk
    assert said in last_line(
        child.run(*words, tmp_path / name, "--out", tmp_path / "out", more_memory=300 * 2**20)
    )


def test_a_huge_labels_line_or_prompt_is_refused(wack, toy, tmp_path):
    from wack_lens import WackError, collect_cache

    with (tmp_path / "labels.jsonl").open("w") as file:
        file.truncate(4 * 2**30)
    assert "longer than 16,777,216 characters" in wack("export", tmp_path, tmp_path / "out.parquet").output
    with pytest.raises(WackError, match="the limit is 2,000,000"):
        collect_cache(toy, ["a" * 2_000_001])
