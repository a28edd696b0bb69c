"""`convert`: turns a source's files into samples."""

from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from taxonomy.errors import TaxonomyError, located
from taxonomy.labels import Taxonomy
from taxonomy.samples import Sample
from taxonomy.sources import fava, preprocessed, ragtruth, wack
from taxonomy.sources.job import ConversionJob, Converters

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
    """Reads a source's files as typed samples, each with a `context` and a `metadata["source_id"]`.

    Parameters
    ----------
    source : one of `Taxonomy().sources`, such as "ragtruth", or one that `taxonomy` adds.
    data_path : the source's file or folder.
    metadata_path : a file of metadata, joined to the rows by position, or RAGTruth's source_info.jsonl.
    taxonomy : the labels and the sources' tables. By default the built-in ones.
    skip_invalid : whether to list malformed rows in the result and go on. Otherwise they are an error.
    split, language : for the rows that have none.
    tagged_field : which of FAVA's tagged texts to read.

    Examples
    --------
    >>> write_samples(convert("ragtruth", "RAGTruth/dataset").samples, "samples/ragtruth")
    """
    taxonomy = taxonomy or Taxonomy()
    taxonomy.table(source)  # An unknown source fails once, not in every row.
    if metadata_path is not None and source in ("fava", "wack"):
        raise TaxonomyError(f"The source {source} takes no metadata file.")
    if tagged_field is not None and source != "fava":
        raise TaxonomyError("Only the source fava has a tagged field.")
    metadata = None if metadata_path is None else Path(metadata_path)
    job = ConversionJob(source, Path(data_path), metadata, taxonomy, split, language, tagged_field)
    return collect(_READERS.get(source, preprocessed.read)(job), skip_invalid)


def collect(converters: Converters, skip_invalid: bool) -> Conversion:
    """Calls each converter, and gathers the samples, the errors and the reasons for leaving input out."""
    samples, invalid = [], []
    left_out: Counter[str] = Counter()
    for where, converter in converters:
        try:
            with located(where):
                result = converter()
            if isinstance(result, str):
                left_out[result] += 1
            else:
                samples += result if isinstance(result, list) else [result]
        except TaxonomyError as error:
            invalid.append(str(error))
    if invalid and not samples:
        raise TaxonomyError(invalid[0] + (" Nothing else converts either." if invalid[1:] else ""))
    if invalid and not skip_invalid:
        raise TaxonomyError(f"{invalid[0]} Invalid inputs: {len(invalid)}; --skip-invalid skips them.")
    return Conversion(samples, invalid, dict(left_out))
