"""Reads rows that are samples already, with native labels, and optionally a parallel file of metadata."""

from functools import partial

from taxonomy.files import Row, read_rows
from taxonomy.samples import Sample, TaxonomyError, located
from taxonomy.sources.job import ConversionJob, Converters


def read(job: ConversionJob) -> Converters:
    rows = read_rows(job.data_path)
    metadata = read_rows(job.metadata_path) if job.metadata_path else [Row("", {})] * len(rows)
    if len(metadata) != len(rows):
        unpaired = max(rows, metadata, key=len)[min(len(rows), len(metadata))]
        sizes = f"{job.data_path} has {len(rows)} rows and {job.metadata_path} has {len(metadata)}"
        raise TaxonomyError(f"{unpaired.where}: it has no partner, since {sizes}.")
    for row, about in zip(rows, metadata, strict=True):
        yield row.where, partial(_convert, job, row, about)


def _convert(job: ConversionJob, row: Row, about: Row) -> list[Sample]:
    fields = row.fields()
    with located(about.where):
        added = about.fields()
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise TaxonomyError(f"metadata should be an object, not {metadata!r:.60}.")
    sample = job.sample(fields | {"metadata": metadata | added})
    # The one sign that a join by position has slipped.
    if added.get("is_hallucinated") is False and sample.labels:
        raise TaxonomyError(f"it has spans, but {about.where} says it is clean; keep the files in one order.")
    return [sample]
