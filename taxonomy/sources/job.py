"""What the module of every source is given, and the steps that they share."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from taxonomy.files import parse_sample
from taxonomy.labels import Taxonomy
from taxonomy.samples import OMISSION, Sample, TaxonomyError

# What a source's `read` yields: each row's place, and the call that converts it, so that the caller decides
# what a row's failure means. The call returns its samples, or the reason why a valid row makes none.
Converters = Iterator[tuple[str, Callable[[], list[Sample] | str]]]


@dataclass(frozen=True)
class ConversionJob:
    """The arguments of one call of `convert`."""

    source: str
    data_path: Path
    taxonomy: Taxonomy
    metadata_path: Path | None = None
    split: str | None = None
    language: str | None = None
    tagged_field: str | None = None

    def sample(self, fields: dict[str, Any]) -> Sample:
        """Returns the sample with these fields, its native labels typed and its gaps filled."""
        modality = self.taxonomy.modality(self.source)
        defaults = {"dataset": self.source, "split": self.split, "language": self.language}
        fields = _given(defaults) | _given(fields)
        # LettuceDetect writes "prose" into every sample that was given no modality, so that says nothing.
        if fields.get("context_modality", "prose") == "prose":
            fields["context_modality"] = modality
        omission = fields.get("category") == OMISSION
        if isinstance(fields.get("labels"), list):
            typed = [self._typed(span) for span in fields["labels"]]
            fields["labels"] = [span for span in typed if span["category"] != OMISSION]
            omission = omission or len(fields["labels"]) < len(typed)

        sample = parse_sample(fields)
        context = sample.context or sample.prompt
        metadata = sample.metadata | ({OMISSION: True} if omission else {})
        ids = (metadata.get("source_id"), fields.get("source_id"), metadata.get("instance_id"))
        source_id = next((str(each) for each in ids if each not in (None, "")), None)
        metadata["source_id"] = source_id or hashlib.sha256(context.encode()).hexdigest()[:16]
        return sample.model_copy(update={"context": context, "metadata": metadata})

    def _typed(self, span: object) -> dict[str, Any]:
        if not isinstance(span, dict):
            raise TaxonomyError(f"a span should be an object with start, end and label, not {span!r:.60}.")
        span = dict(span)
        label = span.get("label") or span.pop("label_type", None)
        if not isinstance(label, str):
            raise TaxonomyError(f"the span {span.get('start')}:{span.get('end')} has no label.")
        category, subcategory = self.taxonomy.map_label(self.source, label)
        # Where the table leaves the subcategory open, one that the row gives for that category stands.
        if subcategory is None and span.get("category") == category and span.get("subcategory") is not None:
            subcategory = str(span["subcategory"])
            self.taxonomy.describe(category, subcategory)  # raises if it is unknown
        return span | {"label": label, "category": category, "subcategory": subcategory}


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
