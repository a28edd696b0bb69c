import errno
import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taxonomy import Sample, Span, TaxonomyError, read_samples, write_samples

# As the first release writes it. Every later release must read it.
FORMAT_1 = (
    '{"prompt": "p", "answer": "caf\\u00e9 7", "labels": [{"start": 5, "end": 6, "label": "NUMERICAL", '
    '"category": "contradiction", "subcategory": "numerical"}], "split": "dev", "task_type": "qa", '
    '"dataset": "paper", "language": "en", "context_modality": "markdown", "context": "c", "question": null, '
    '"metadata": {"source_id": "007", "omission": true, "taxonomy_format": 1}, '
    '"category": "contradiction", "subcategory": "numerical"}\n'
)
AWKWARD = "👩‍🔬 Cafe\u0301\r\nopened\u2028in 1902 北京"


def test_format_1_reads_and_writes_back_unchanged(tmp_path):
    (tmp_path / "old.jsonl").write_text(FORMAT_1)
    [sample] = read_samples(tmp_path / "old.jsonl")
    assert (sample.answer, sample.metadata) == ("café 7", {"source_id": "007", "omission": True})
    assert write_samples([sample], tmp_path / "new") == [tmp_path / "new" / "dev.jsonl"]
    assert (tmp_path / "new" / "dev.jsonl").read_text() == FORMAT_1.replace('format": 1', 'format": 3')


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ([], (None, None)),
        ([("a", "x"), ("b", "y")], ("a", "x")),
        ([("a", "x"), ("b", "y"), ("b", "z")], ("b", "y")),
        ([("a", "x"), ("a", "x"), ("b", None), ("b", None), ("b", "y")], ("b", "y")),
        ([("a", None), ("b", "y")], ("a", None)),
    ],
)
def test_the_vote(votes, expected, row):
    # Later spans are longer and start earlier: neither length nor position may decide.
    labels = [Span(start=9 - i, end=10 + i, category=c, subcategory=s) for i, (c, s) in enumerate(votes)]
    sample = Sample(**row(labels=labels))
    assert (sample.category, sample.subcategory) == expected


@given(answer=st.text(min_size=1), data=st.data())
def test_what_is_written_is_read(answer, data, row, tmp_path_factory):
    start = data.draw(st.integers(0, len(answer) - 1))
    span = Span(start=start, end=len(answer), text=answer[start:], confidence=0.25, note=None)
    samples = [Sample(**row(answer=answer, labels=[span], split=split)) for split in ("dev", "test")]
    folder = tmp_path_factory.mktemp("round")
    write_samples(samples, folder)
    assert read_samples(folder) == samples
    assert len((folder / "dev.jsonl").read_text(encoding="cp1252").splitlines()) == 1


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("bom.jsonl", lambda line: f"\ufeff{line}\r\n\r\n{line}".encode()),
        ("array.json", lambda line: f"\ufeff\n [\r\n{line},\r\n{line}]".encode()),
        ("lines.json", lambda line: f"{line}\n{line}\n".encode()),
        ("array.json.gz", lambda line: gzip.compress(f"\ufeff[{line},{line}]".encode())),
    ],
)
def test_offsets_hold_however_the_file_is_saved(name, save, tmp_path, row):
    line = json.dumps(row(("1902", "x"), ("e\u0301\r\n", "y"), answer=AWKWARD), ensure_ascii=False)
    (tmp_path / name).write_bytes(save(line))
    found = [s.answer[span.start : span.end] for s in read_samples(tmp_path / name) for span in s.labels]
    assert found == ["1902", "e\u0301\r\n"] * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": [{"start": 0, "end": 999}]}, "0:999 runs past the answer"),
        ({"labels": [{"start": -1, "end": 3}]}, "-1:3"),
        ({"labels": [{"start": 3, "end": 3}]}, "3:3"),
        ({"labels": [{"start": 0.5, "end": 3}]}, "labels[0].start is 0.5"),
        ({"labels": [{"start": 0, "end": 3, "category": "omission"}]}, "never the category of a span"),
        ({"answer": "🙂 no way", "labels": [{"start": 3, "end": 5, "text": "no"}]}, "UTF-16"),
        ({"answer": 3.10}, "answer is 3.1"),
        ({"split": "../up"}, "cannot name a file"),
        ({"metadata": {"taxonomy_format": 9.0}}, "has format 9 and this wack-lens reads up to"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(change, cause, jsonl, row):
    with pytest.raises(TaxonomyError, match=f"rows.jsonl, line 2: .*{re.escape(cause)}"):
        read_samples(jsonl([row(), row() | change]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b"", "no rows"),
        ("a.jsonl", b'\n{"prompt": ', "line 2: it is not valid JSON"),
        ("a.jsonl", b'{"prompt": "\\ud83d"}', "not valid JSON"),
        ("a.jsonl", b'{\n"prompt": "p"\n}', "line 1: the field 'answer' is missing"),
        ("a.jsonl", "{}".encode("utf-16"), "not UTF-8"),
        ("a.json", b"[3]", "row 1: it should be a JSON object"),
        ("a.json", b"[{}]", "the field 'prompt' is missing"),
        pytest.param("a.json", b"[" * 100_000, "nested more than 64", id="nested"),
        pytest.param("a.jsonl.gz", gzip.compress(b"{}\n" * 99)[:-9], "cannot be read", id="truncated"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TaxonomyError, match=f"{name}.*{cause}"):
        read_samples(tmp_path / name)


def test_size_limits(tmp_path, monkeypatch):
    (tmp_path / "long.jsonl.gz").write_bytes(gzip.compress(b"x" * (2**24 + 1), 1))
    with pytest.raises(TaxonomyError, match="Line 1 is longer than 16,777,216"):
        read_samples(tmp_path / "long.jsonl.gz")
    monkeypatch.setattr("wack_lens.json_rows.MAX_DOCUMENT_CHARS", 10)
    (tmp_path / "long.json").write_text("[{},\n {}, {}]")
    with pytest.raises(TaxonomyError, match="use JSON Lines"):
        read_samples(tmp_path / "long.json")


def test_a_full_disk_leaves_the_old_files_and_nothing_else(tmp_path, monkeypatch, row):
    old = [Sample(**row(split=split)) for split in ("test", "train")]
    write_samples(old, tmp_path)
    synced = []

    def full_at_the_second_file(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full_at_the_second_file)
    with pytest.raises(TaxonomyError, match="No space left"):
        write_samples([Sample(**row(answer="new", split=split)) for split in ("test", "train")], tmp_path)
    assert read_samples(tmp_path) == old
    assert sorted(path.name for path in tmp_path.iterdir()) == ["test.jsonl", "train.jsonl"]


def test_one_file_keeps_the_order_across_splits(tmp_path, row):
    samples = [Sample(**row(split=split)) for split in ("train", "dev", "train")]
    write_samples(samples, tmp_path / "all.jsonl")
    assert read_samples(tmp_path / "all.jsonl") == samples
