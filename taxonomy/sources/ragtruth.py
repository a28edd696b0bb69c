"""Reads RAGTruth: its two raw files, the two joined, or samples in LettuceDetect's form."""

from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from taxonomy.files import Row, read_rows
from taxonomy.names import absent_names
from taxonomy.samples import Sample, Span, TaxonomyError, located
from taxonomy.sources.job import ConversionJob, Converters

_BASELESS = ("Evident Baseless Info", "Subtle Baseless Info")
_PROVENANCE = ("id", "source_id", "model", "temperature", "quality", "source")


class _Keyed(BaseModel, coerce_numbers_to_str=True):
    source_id: str


class _Response(BaseModel):
    response: str
    source_info: str | dict[str, Any]


def read(job: ConversionJob) -> Converters:
    responses, source_info = job.data_path, job.metadata_path
    if responses.is_dir():
        responses, source_info = responses / "response.jsonl", source_info or responses / "source_info.jsonl"
    rows = read_rows(responses)
    sources = _read_sources(source_info) if source_info else None
    for row in rows:
        yield row.where, partial(_convert, job, row, sources)


def _read_sources(path: Path) -> dict[str, dict[str, Any]]:
    sources: dict[str, dict[str, Any]] = {}
    for row in read_rows(path):
        with located(row.where):
            fields = row.fields()
            source_id = _Keyed.model_validate(fields).source_id
            if sources.setdefault(source_id, fields) != fields:
                raise TaxonomyError(f"an earlier row has the source_id {source_id!r} too.")
    return sources


def _convert(job: ConversionJob, row: Row, sources: dict[str, dict[str, Any]] | None) -> list[Sample]:
    fields = row.fields()
    if sources is not None:
        source_id = _Keyed.model_validate(fields).source_id
        if source_id not in sources:
            raise TaxonomyError(f"no source has the source_id {source_id!r}.")
        fields = sources[source_id] | fields
    if "response" in fields:
        if "source_info" not in fields:
            raise TaxonomyError("it has no source_info; give source_info.jsonl as --metadata-path.")
        fields = fields | _sample_fields(fields)
    return [_refined(job.sample(fields))]


def _sample_fields(fields: dict[str, Any]) -> dict[str, Any]:
    row = _Response.model_validate(fields)
    context, question = row.source_info, None
    if isinstance(context, dict) and "passages" in context:
        context, question = context["passages"], context.get("question")
    metadata = {name: fields[name] for name in _PROVENANCE if name in fields}
    # A business record stands in RAGTruth's prompts as Python prints it.
    return {"answer": row.response, "context": str(context), "question": question, "metadata": metadata}


def _refined(sample: Sample) -> Sample:
    """Retypes each Baseless span that holds a proper noun which the model was never shown."""
    if not any(span.label in _BASELESS for span in sample.labels):
        return sample
    # The whole answer is searched, since a span alone does not show where its sentences begin.
    absent = absent_names(sample.answer, f"{sample.prompt}\n{sample.context}\n{sample.question or ''}")

    def refine(span: Span) -> Span:
        names = [name[0] for name in absent if span.start <= name.start() and name.end() <= span.end]
        if span.label not in _BASELESS or not names:
            return span
        retyped = {"category": "fabricated_reference", "subcategory": "entity"}
        return span.model_copy(update=retyped | {"absent_names": list(dict.fromkeys(names))})

    return sample.model_copy(update={"labels": [refine(span) for span in sample.labels]})
