"""Reads and writes samples and predictions."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter

from taxonomy.errors import TaxonomyError, located
from taxonomy.rows import read_rows
from taxonomy.samples import Sample, Span, check_offsets
from wack_lens.files import FORMAT_VERSION, check_version, committed, write_text

# Kept in the metadata, so that a row has exactly the keys of LettuceDetect's sample class.
_VERSION_KEY = "taxonomy_format"
_VERSION = TypeAdapter(int)  # pandas writes 1 as 1.0


class _Prediction(BaseModel):
    labels: list[Span] = Field(validation_alias=AliasChoices("spans", "labels"))
    prompt: str | None = None
    answer: str | None = None
    format_version: int = FORMAT_VERSION


def read_samples(path: str | PathLike[str]) -> list[Sample]:
    """Reads the samples of a JSON array or JSONL file, or of a folder's `*.jsonl` files in order of name.

    A file may be gzipped. A bad row raises a `TaxonomyError` that names the file, the row and the cause.
    """
    samples = []
    for row in (row for file in files_under(Path(path)) for row in read_rows(file)):
        with located(row.where):
            samples.append(parse_sample(row.fields()))
    return samples


def write_samples(samples: Iterable[Sample], path: str | PathLike[str]) -> list[Path]:
    """Writes one `{split}.jsonl` per split into the folder `path`, or one file if it ends in `.jsonl`.

    Files of those names are replaced, but only once all the new ones are whole. Returns their paths.
    """
    path, lines = Path(path), defaultdict(list)
    for sample in samples:
        lines[path if path.suffix == ".jsonl" else path / f"{sample.split}.jsonl"].append(_line(sample))
    with located(path), ExitStack() as drafts:
        if not lines:
            raise TaxonomyError("there are no samples to write.")
        if folders := list(filter(Path.is_dir, lines)):
            raise TaxonomyError(f"{folders[0].name} is a folder, so it cannot be written.")
        for file, written in lines.items():  # each is whole and on disk before any file is replaced
            write_text(drafts.enter_context(committed(file)), "".join(written))
    return sorted(lines)


def read_predictions(path: Path, gold: Sequence[Sample]) -> list[list[Span]]:
    """Reads the predicted spans of each gold sample. Rows are joined by position."""
    predictions = []
    for row in (row for file in files_under(path) for row in read_rows(file)):
        with located(row.where):
            predictions.append((row.where, _Prediction.model_validate(row.fields())))
    if len(predictions) != len(gold):
        raise TaxonomyError(f"{path}: it has {len(predictions)} rows for {len(gold)} gold samples.")
    for number, ((where, prediction), sample) in enumerate(zip(predictions, gold, strict=True), 1):
        with located(where):
            check_version(prediction.format_version, "it")
            for field in ("answer", "prompt"):
                if getattr(prediction, field) not in (None, getattr(sample, field)):
                    raise TaxonomyError(f"its {field} is not that of gold sample {number}; keep their order.")
            check_offsets(prediction.labels, sample.answer)
    return [prediction.labels for _, prediction in predictions]


def write_predictions(path: Path, checked: Iterable[tuple[Sample, Sequence[Span]]]) -> None:
    """Writes a line for each sample, with its answer and its predicted spans."""
    lines = []
    for sample, spans in checked:
        row = {"answer": sample.answer, "spans": [span.model_dump(exclude={"label"}) for span in spans]}
        lines.append(json.dumps(row | {"format_version": FORMAT_VERSION}) + "\n")
    write_text(path, "".join(lines))


def parse_sample(fields: dict[str, Any]) -> Sample:
    """Returns the sample that a row's fields describe."""
    sample = Sample.model_validate(fields)
    with located(f"metadata.{_VERSION_KEY}"):
        check_version(_VERSION.validate_python(sample.metadata.pop(_VERSION_KEY, FORMAT_VERSION)), "it")
    return sample


def files_under(path: Path) -> list[Path]:
    """Returns a folder's `*.jsonl` files in order of name, or the file `path` alone."""
    if not (paths := sorted(path.glob("[!.]*.jsonl")) if path.is_dir() else [path]):
        raise TaxonomyError(f"{path}: the folder has no .jsonl file.")
    return paths


def _line(sample: Sample) -> str:
    """Returns a sample as JSON in ASCII, where neither a locale nor `str.splitlines` can move an offset."""
    fields: dict[str, Any] = sample.model_dump(mode="json")
    fields |= {"category": sample.category, "subcategory": sample.subcategory}
    fields["labels"] = [
        {key: value for key, value in span.items() if value is not None or key not in ("text", "confidence")}
        for span in fields["labels"]
    ]
    fields["metadata"][_VERSION_KEY] = FORMAT_VERSION
    return json.dumps(fields) + "\n"
