"""`convert`: turns a source's files into samples."""

from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from taxonomy.labels import Taxonomy
from taxonomy.samples import Sample, TaxonomyError, located
from taxonomy.sources import fava, preprocessed, ragtruth, wack
from taxonomy.sources.job import ConversionJob, Converters

# A source that is not named here needs only its table: its rows are samples with native labels.
_READERS = {"ragtruth": ragtruth.read, "fava": fava.read, "wack": wack.read}


@dataclass(frozen=True)
class Conversion:
    """The result of `convert` or `inject`.

    Attributes
    ----------
    samples
        The samples, in order.
    invalid
        A message for each malformed row or file that was skipped.
    left_out
        How many valid rows made no sample, by reason.

    Examples
    --------
    >>> convert("fava", "mfava.jsonl", skip_invalid=True).invalid
    """

    samples: list[Sample]
    invalid: list[str]
    left_out: dict[str, int]

    def __repr__(self) -> str:
        return f"Conversion({len(self.samples):,} samples, {len(self.invalid):,} invalid)"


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
    source
        One of `Taxonomy().sources`, such as "ragtruth", or one that `taxonomy` adds.
    data_path
        The source's file or folder.
    metadata_path
        A file of metadata, joined to the rows by position, or RAGTruth's source_info.jsonl.
    taxonomy
        The labels and the sources' tables. By default the built-in ones.
    skip_invalid
        Whether to list malformed rows in the result and go on. Otherwise they are an error.
    split, language
        For the rows that have none.
    tagged_field
        Which of FAVA's tagged texts to read.

    Returns
    -------
    Conversion
        The `samples`, and what was skipped or left out.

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
    job = ConversionJob(source, Path(data_path), taxonomy, metadata, split, language, tagged_field)
    return collect(_READERS.get(source, preprocessed.read)(job), skip_invalid)


def collect(converters: Converters, skip_invalid: bool) -> Conversion:
    """Calls each converter, and gathers the samples, the errors and the reasons for leaving input out."""
    results, invalid = [], []
    for where, converter in converters:
        try:
            with located(where):
                results.append(converter())
        except TaxonomyError as error:
            invalid.append(str(error))
    samples = [sample for result in results if not isinstance(result, str) for sample in result]
    if invalid and not samples:
        raise TaxonomyError(invalid[0] + (" Nothing else converts either." if invalid[1:] else ""))
    if invalid and not skip_invalid:
        raise TaxonomyError(f"{invalid[0]} Invalid inputs: {len(invalid)}; --skip-invalid skips them.")
    left_out = Counter(result for result in results if isinstance(result, str))
    return Conversion(samples, invalid, dict(left_out))
