"""Reads and writes samples and predictions, and the rows of JSON that they are made from."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter
from pydantic_core import PydanticSerializationError, to_json

from taxonomy.samples import Sample, Span, TaxonomyError, check_offsets, located
from wack_lens.files import FORMAT_VERSION, check_version, committed, write_text
from wack_lens.json_rows import file_rows

# Kept in the metadata, so that a row has exactly the keys of LettuceDetect's sample class.
_VERSION_KEY = "taxonomy_format"
_VERSION = TypeAdapter(int)  # pandas writes 1 as 1.0


class Row(NamedTuple):
    """A row that may be malformed. Only `fields` raises, so that a caller can skip it and go on."""

    where: str
    value: object = None
    syntax_error: str | None = None

    def fields(self) -> dict[str, Any]:
        """Returns the row's JSON object."""
        if self.syntax_error:
            raise TaxonomyError(f"it is not valid JSON ({self.syntax_error}).")
        if not isinstance(self.value, dict):
            raise TaxonomyError(f"it should be a JSON object, but is {self.value!r:.60}.")
        try:
            to_json(self.value)  # what cannot be written again is refused now, and not at the end
        except PydanticSerializationError:
            raise TaxonomyError("it is not valid JSON (a lone surrogate, or too deep nesting).") from None
        return self.value


def read_rows(path: Path) -> list[Row]:
    """Returns the file's rows. Its content decides how it is read, whatever its name."""
    with located(path):
        if not (found := list(file_rows(path))):
            raise TaxonomyError("it has no rows.")
    places = (f"row {row.item}" if row.item else f"line {row.line}" for row in found)
    return [Row(f"{path}, {at}", row.value, row.syntax_error) for at, row in zip(places, found, strict=True)]


class _Prediction(BaseModel):
    labels: list[Span] = Field(validation_alias=AliasChoices("spans", "labels"))
    prompt: str | None = None
    answer: str | None = None
    format_version: int = FORMAT_VERSION


def read_samples(path: str | PathLike[str]) -> list[Sample]:
    """Reads samples from a file or a folder.

    A bad row raises a `TaxonomyError` that names the file, the row and the cause.

    Parameters
    ----------
    path
        A JSONL file or a JSON array, gzipped or not. Of a folder, the `*.jsonl` files are read in order of
        name.

    Returns
    -------
    list of Sample
        The samples, in order.

    Examples
    --------
    >>> gold = read_samples("samples/ragtruth/test.jsonl")
    """
    samples = []
    for row in (row for file in files_under(Path(path)) for row in read_rows(file)):
        with located(row.where):
            samples.append(parse_sample(row.fields()))
    return samples


def write_samples(samples: Iterable[Sample], path: str | PathLike[str]) -> list[Path]:
    """Writes samples as JSON Lines. Files of the same names are replaced, once all the new ones are whole.

    Parameters
    ----------
    samples
        The samples to write.
    path
        A folder, which gets one `{split}.jsonl` for each split, or a single file that ends in `.jsonl`.

    Returns
    -------
    list of Path
        The files that were written.

    Examples
    --------
    >>> write_samples(convert("ragtruth", "RAGTruth/dataset").samples, "samples/ragtruth")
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
    rows, predictions = [row for file in files_under(path) for row in read_rows(file)], []
    if len(rows) != len(gold):
        raise TaxonomyError(f"{path}: it has {len(rows)} rows for {len(gold)} gold samples.")
    for number, (row, sample) in enumerate(zip(rows, gold, strict=True), 1):
        with located(row.where):
            prediction = _Prediction.model_validate(row.fields())
            check_version(prediction.format_version, "it")
            for field in ("answer", "prompt"):
                if getattr(prediction, field) not in (None, getattr(sample, field)):
                    raise TaxonomyError(f"its {field} is not that of gold sample {number}; keep their order.")
            check_offsets(prediction.labels, sample.answer)
        predictions.append(prediction.labels)
    return predictions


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
    unset = [("text", None), ("confidence", None)]
    fields["labels"] = [dict(item for item in span.items() if item not in unset) for span in fields["labels"]]
    fields["metadata"][_VERSION_KEY] = FORMAT_VERSION
    return json.dumps(fields) + "\n"
