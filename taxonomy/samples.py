"""An answer and its wrong spans, with the fields of LettuceDetect's samples."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from taxonomy.errors import TaxonomyError

SUPPORTED = "supported"
OMISSION = "omission"

Modality = Literal["prose", "code", "markdown"]


class Span(BaseModel):
    """`answer[start:end]` is wrong. `label` is the source's own name for how; other keys are kept."""

    model_config = ConfigDict(frozen=True, extra="allow")

    start: int
    end: int
    label: str = ""
    category: str | None = None
    subcategory: str | None = None
    text: str | None = None
    confidence: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 0 <= self.start < self.end:
            raise TaxonomyError(f"the offsets {self.start}:{self.end} do not satisfy 0 <= start < end.")
        if self.category in (SUPPORTED, OMISSION):
            raise TaxonomyError(f"{self.category!r} is never the category of a span.")
        if self.subcategory is not None and self.category is None:
            raise TaxonomyError(f"the subcategory {self.subcategory!r} has no category.")
        return self


class Sample(BaseModel):
    """One answer, what it should rest on, and its wrong spans (`labels`)."""

    model_config = ConfigDict(frozen=True)

    prompt: str
    answer: str
    labels: list[Span]
    split: str
    task_type: str
    dataset: str = "unknown"
    language: str = "en"
    context_modality: Modality = "prose"
    context: str | None = None
    question: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)

    @property
    def category(self) -> str | None:
        """The commonest category of the spans; a tie goes to the one listed first."""
        return _majority(span.category for span in self.labels)

    @property
    def subcategory(self) -> str | None:
        """The commonest subcategory among the spans that have the sample's category."""
        category = self.category
        return _majority(span.subcategory for span in self.labels if span.category == category)

    @property
    def omission(self) -> bool:
        """Whether the answer leaves something out, which no span can point to."""
        return bool(self.metadata.get(OMISSION))

    @field_validator("split")
    @classmethod
    def _split_names_a_file(cls, split: str) -> str:
        # Lower case, since Train.jsonl and train.jsonl are one file on macOS and Windows.
        name = split.strip().lower()
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise TaxonomyError(f"{split!r:.80} cannot name a file; use a word such as train, dev or test.")
        return name

    @field_validator("metadata", mode="before")
    @classmethod
    def _null_is_empty(cls, metadata: object) -> object:
        return {} if metadata is None else metadata

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_offsets(self.labels, self.answer)
        return self


def check_offsets(spans: Iterable[Span], answer: str) -> None:
    for span in spans:
        offsets = f"the span {span.start}:{span.end}"
        if span.end > len(answer):
            raise TaxonomyError(f"{offsets} runs past the answer, which has {len(answer)} characters.")
        found = answer[span.start : span.end]
        if span.text is not None and span.text != found:
            raise TaxonomyError(
                f"{offsets} gives {found!r:.60}, but its text is {span.text!r:.60} "
                "(offsets count Unicode code points, not bytes or UTF-16 units)."
            )


def _majority(votes: Iterable[str | None]) -> str | None:
    counts = Counter(vote for vote in votes if vote is not None)
    return max(counts, key=counts.__getitem__, default=None)
