"""Reads FAVA's and mFAVA's rows of text with inline tags, or samples in LettuceDetect's form."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from taxonomy.files import Row, read_rows
from taxonomy.samples import Sample, Span, TaxonomyError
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

MAX_DEPTH = 32

_TAG = re.compile(r"<(/?)([A-Za-z_]+)>")
_EDITS = ("mark", "delete")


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


def parse_tags(
    tagged: str, labels: Iterable[str], *, correction: str, untagged: str = ""
) -> tuple[str, list[Span]]:
    """Returns the erroneous text, without tags and corrections, and its spans in order of start.

    `correction` is the edit tag that holds the right text. An unknown tag is an error, unless
    `untagged` has it too: then it is part of the text, like the `<int>` of `vector<int>`.
    """
    label_of = {label.lower(): label for label in labels}
    literal = {tag[0] for tag in _TAG.finditer(untagged)}
    pieces: list[str] = []
    opened: list[tuple[str, int]] = []
    found: list[tuple[int, int, str]] = []
    length = position = 0
    previous = ""

    for tag in _TAG.finditer(tagged):
        name, closes = tag[2].lower(), bool(tag[1])
        if name not in label_of and name not in _EDITS:
            if tag[0] in literal:
                continue
            raise TaxonomyError(f"the tag {tag[0]:.60} is unknown; the labels are {', '.join(label_of)}.")
        between, position = tagged[position : tag.start()], tag.end()
        if all(outer != correction for outer, _ in opened):
            pieces.append(between)
            length += len(between)
        innermost = opened[-1][0] if opened else None
        # FAVA's own swap_error_tags drops the slash of this one closing tag.
        if name == innermost == "contradictory" and previous == "</delete>" and not between:
            closes = True
        previous = tag[0].lower()

        if closes:
            if name != innermost:
                state = f"<{innermost}> is open" if innermost else "no tag is open"
                raise TaxonomyError(f"{tag[0]} comes where {state}.")
            _, start = opened.pop()
            if name in label_of:
                found.append((start, length, name))
        elif name in _EDITS and innermost is None:
            raise TaxonomyError(f"{tag[0]} stands outside any tag that names an error type.")
        elif len(opened) == MAX_DEPTH:
            raise TaxonomyError(f"more than {MAX_DEPTH} tags are open at once.")
        else:
            opened.append((name, length))

    if opened:
        raise TaxonomyError(f"<{opened[-1][0]}> is never closed.")
    text = "".join(pieces) + tagged[position:]
    _check_no_broken_tag(text, [*label_of, *_EDITS], untagged)
    return text, [_trimmed(text, start, end, label_of[name]) for start, end, name in sorted(found)]


def _check_no_broken_tag(text: str, names: list[str], untagged: str) -> None:
    """Raises for a tag that lost a bracket or was cut short. It would pass for supported text."""
    name = "|".join(map(re.escape, names))
    for broken in re.finditer(rf"</\w+|< ?/? ?(?:{name})\b|\b(?:{name})>", text, re.IGNORECASE):
        if broken[0] not in untagged:
            raise TaxonomyError(f"{broken[0]!r:.60} is a broken tag.")


def _trimmed(text: str, start: int, end: int, label: str) -> Span:
    wrong = text[start:end]
    if not wrong.strip():
        raise TaxonomyError(f"<{label.lower()}> holds no wrong text.")
    start += len(wrong) - len(wrong.lstrip())
    return Span(start=start, end=start + len(wrong.strip()), label=label, text=wrong.strip())
