"""Runs a source's reader over its files."""

from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from taxonomy.errors import TaxonomyError
from taxonomy.labels import Taxonomy
from taxonomy.samples import Sample
from taxonomy.sources import fava, preprocessed, ragtruth, wack
from taxonomy.sources.job import Job, LeftOut
from taxonomy.validation import located

# A source that is not named here needs only its table: its rows are samples with native labels.
_READERS = {"ragtruth": ragtruth.read, "fava": fava.read, "wack": wack.read}


@dataclass(frozen=True)
class Conversion:
    """The samples, a message for each malformed row skipped, and the valid rows left out, by reason."""

    samples: list[Sample]
    invalid: list[str]
    left_out: dict[str, int]


def convert(
    source: str,
    data_path: str | PathLike[str],
    metadata_path: str | PathLike[str] | None = None,
    *,
    taxonomy: Taxonomy | None = None,
    skip_invalid: bool = False,
    split: str | None = None,
    language: str | None = None,
    tagged_field: str | None = None,
) -> Conversion:
    """Read a source's files as typed samples, each with a `context` and a `metadata["source_id"]`.

    `split` and `language` serve rows that have none. `tagged_field` picks among FAVA's tagged texts.
    A malformed row is an error unless `skip_invalid`.
    """
    taxonomy = taxonomy or Taxonomy()
    taxonomy.table(source)  # An unknown source fails once, not in every row.
    if metadata_path is not None and source in ("fava", "wack"):
        raise TaxonomyError(f"The source {source} takes no metadata file.")
    if tagged_field is not None and source != "fava":
        raise TaxonomyError("Only the source fava has a tagged field.")
    metadata = None if metadata_path is None else Path(metadata_path)
    job = Job(source, Path(data_path), metadata, taxonomy, split, language, tagged_field)

    samples, invalid = [], []
    left_out: Counter[str] = Counter()
    for where, convert_row in _READERS.get(source, preprocessed.read)(job):
        try:
            with located(where):
                result = convert_row()
        except TaxonomyError as error:
            invalid.append(str(error))
            continue
        if isinstance(result, LeftOut):
            left_out[result.reason] += 1
        else:
            samples.append(result)

    if invalid and not samples:
        raise TaxonomyError(invalid[0] + (" No other row converts either." if invalid[1:] else ""))
    if invalid and not skip_invalid:
        raise TaxonomyError(
            f"{invalid[0]} Invalid rows: {len(invalid)}; --skip-invalid names and skips them."
        )
    return Conversion(samples, invalid, dict(left_out))
