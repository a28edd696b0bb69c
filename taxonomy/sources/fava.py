"""Reads FAVA's and mFAVA's rows of tagged text, or samples in LettuceDetect's form."""

import re
from functools import partial
from typing import Any

from taxonomy.errors import TaxonomyError
from taxonomy.rows import Row, read_rows
from taxonomy.samples import Sample
from taxonomy.sources.fava_tags import parse_tags
from taxonomy.sources.job import ConversionJob, Converters

# For each field that may hold the tags, in order of preference: the field of the context, that of the
# untagged text, and the edit tag that holds the right text. FAVA swaps its edit tags after data generation.
_LAYOUTS = {
    "gold_annotations": ("references", "generated_text", "mark"),
    "silver_annotations": ("references", "generated_text", "mark"),
    "annotated": ("reference", "passage", "mark"),
    "completion": ("prompt", "prompt", "mark"),
    "errored_passage": ("evidence", "diversified_passage", "delete"),
}
# A training prompt goes on to quote the text under test, which must not count as its own evidence.
_END_OF_REFERENCES = re.compile(r"Please identify all the errors|\[Text\]")


def read(job: ConversionJob) -> Converters:
    if job.tagged_field is not None and job.tagged_field not in _LAYOUTS:
        raise TaxonomyError(f"{job.tagged_field!r} is not a tagged field; use {', '.join(_LAYOUTS)}.")
    rows = read_rows(job.data_path)
    # One choice for the whole file, so that gold and silver tags are never mixed.
    present = {name for row in rows if isinstance(row.value, dict) for name in row.value}
    field = job.tagged_field or next((name for name in _LAYOUTS if name in present), None)
    if field is None and present and "answer" not in present:
        raise TaxonomyError(f"{job.data_path}: no row has an answer or any of {', '.join(_LAYOUTS)}.")
    for row in rows:
        yield row.where, partial(_convert, job, row, field)


def _convert(job: ConversionJob, row: Row, field: str | None) -> list[Sample]:
    fields = row.fields()
    if field is None:
        return [job.sample(fields)]
    context_field, untagged_field, correction = _LAYOUTS[field]
    labels, untagged = job.taxonomy.table(job.source), str(fields.get(untagged_field, ""))
    answer, spans = parse_tags(_text(fields, field), labels, correction=correction, untagged=untagged)
    context = _text(fields, context_field)
    if field == "completion":
        context, *rest = _END_OF_REFERENCES.split(context, maxsplit=1)
        if not rest:
            raise TaxonomyError("its prompt is not FAVA's, so the references cannot be told from the text.")
    tagged = {"prompt": context, "context": context, "answer": answer, "labels": list(map(dict, spans))}
    given = {"split": fields.get("split") or job.split or "test", "language": fields.get("language")}
    return [job.sample(tagged | given | {"task_type": "generation", "metadata": {"tagged_field": field}})]


def _text(fields: dict[str, Any], name: str) -> str:
    if not isinstance(fields.get(name), str):
        raise TaxonomyError(f"the field {name!r} is missing or is not text.")
    return fields[name]
