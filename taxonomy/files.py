"""The stored forms of samples and predictions."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from taxonomy.errors import TaxonomyError
from taxonomy.rows import Row, read_rows
from taxonomy.samples import Sample, Span, check_offsets
from taxonomy.validation import check_version, located

FORMAT_VERSION = 1
# Kept in the metadata, so that a row has exactly the keys of LettuceDetect's sample class.
_VERSION_KEY = "taxonomy_format"


class _Prediction(BaseModel):
    labels: list[Span] = Field(validation_alias=AliasChoices("spans", "labels"))
    prompt: str | None = None
    answer: str | None = None
    format_version: int = FORMAT_VERSION


def read_samples(path: str | PathLike[str]) -> list[Sample]:
    """The samples of a JSON array or JSONL file, or of a folder's `*.jsonl` files in order of name."""
    samples = []
    for row in _rows_under(Path(path)):
        with located(row.where):
            samples.append(parse_sample(row.fields()))
    return samples


def write_samples(samples: Iterable[Sample], path: str | PathLike[str]) -> list[Path]:
    """Write one `{split}.jsonl` per split into the folder `path`, or one file if it ends in `.jsonl`.

    Files of those names are replaced, and only once all the new ones are whole. Returns their paths.
    """
    path = Path(path)
    one_file = path.suffix == ".jsonl"
    folder = path.parent if one_file else path
    by_name = defaultdict(list)
    for sample in samples:
        by_name[path.name if one_file else f"{sample.split}.jsonl"].append(sample)
    if not by_name:
        raise TaxonomyError(f"{path}: there are no samples to write.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".writing-") as staging:
            for name, members in by_name.items():
                if (folder / name).is_dir():
                    raise TaxonomyError(f"{folder / name}: it is a folder, so it cannot be written.")
                _write_lines(members, Path(staging, name))
            for name in by_name:
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise TaxonomyError(f"{path}: it cannot be written ({error.strerror}).") from None
    return sorted(folder / name for name in by_name)


def read_predictions(path: Path, gold: Sequence[Sample]) -> list[list[Span]]:
    """The predicted spans of each gold sample. Rows are joined by position, and checked where they can be."""
    rows = _rows_under(path)
    if len(rows) != len(gold):
        for row in rows:  # a comment or a code fence is the likelier cause
            with located(row.where):
                row.fields()
        raise TaxonomyError(f"{path}: it has {len(rows)} rows for {len(gold)} gold samples.")
    predicted = []
    for number, (row, sample) in enumerate(zip(rows, gold, strict=True), 1):
        with located(row.where):
            prediction = _Prediction.model_validate(row.fields())
            check_version(prediction.format_version, FORMAT_VERSION)
            for field in ("answer", "prompt"):
                if getattr(prediction, field) not in (None, getattr(sample, field)):
                    raise TaxonomyError(f"its {field} is not that of gold sample {number}; keep their order.")
            check_offsets(prediction.labels, sample.answer)
        predicted.append(prediction.labels)
    return predicted


def parse_sample(fields: dict[str, Any]) -> Sample:
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and _VERSION_KEY in metadata:
        metadata = dict(metadata)
        check_version(metadata.pop(_VERSION_KEY), FORMAT_VERSION)
        fields = fields | {"metadata": metadata}
    return Sample.model_validate(fields)


def _rows_under(path: Path) -> list[Row]:
    paths = sorted(path.glob("[!.]*.jsonl")) if path.is_dir() else [path]
    if not paths:
        raise TaxonomyError(f"{path}: the folder has no .jsonl file.")
    return [row for each in paths for row in read_rows(each)]


def _write_lines(samples: Iterable[Sample], path: Path) -> None:
    with path.open("w", encoding="ascii", newline="\n") as stream:
        for sample in samples:
            fields = sample.model_dump(mode="json")
            for span in fields["labels"]:
                for optional in ("text", "confidence"):
                    if span[optional] is None:
                        del span[optional]
            fields["metadata"][_VERSION_KEY] = FORMAT_VERSION
            fields |= {"category": sample.category, "subcategory": sample.subcategory}
            # Escaped to ASCII, so that neither a reader's locale nor `str.splitlines` can move an offset.
            stream.write(json.dumps(fields) + "\n")
        stream.flush()
        os.fsync(stream.fileno())
