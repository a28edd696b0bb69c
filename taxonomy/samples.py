"""An answer and its wrong spans, with the fields of LettuceDetect's samples."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from taxonomy.errors import TaxonomyError

SUPPORTED = "supported"
OMISSION = "omission"
CATEGORIES = ("contradiction", "unsupported_addition", "fabricated_reference")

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

    @field_validator("label", mode="before")
    @classmethod
    def _null_is_empty(cls, label: object) -> object:
        return "" if label is None else label

    @field_validator("category")
    @classmethod
    def _one_spelling(cls, category: str | None) -> str | None:
        """`Unsupported addition`, as a person or a prompted model writes it, must not score as another."""
        folded = unicodedata.normalize("NFKC", category or "").casefold().strip(" .")
        folded = re.sub(r"[\s-]+", "_", folded)
        return folded if folded in CATEGORIES else category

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

    @field_validator("context", mode="before")
    @classmethod
    def _context_is_text(cls, context: object) -> object:
        return context_text(context) if isinstance(context, Mapping | list | tuple) else context

    @field_validator("prompt", "answer", "context", "question", "task_type", "dataset", "language")
    @classmethod
    def _is_unicode(cls, text: str | None) -> str | None:
        return text and checked_text(text)

    @field_validator("metadata", mode="before")
    @classmethod
    def _null_is_empty(cls, metadata: object) -> object:
        return {} if metadata is None else metadata

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_offsets(self.labels, self.answer)
        return self


def context_text(context: object) -> str:
    """A text as it is, passages a paragraph each, and a record or a list of records as JSON."""
    if isinstance(context, str):
        return context
    if hasattr(context, "columns"):  # a DataFrame, whose iteration would give only its column names
        context = context.to_dict("records")  # type: ignore[attr-defined]
    if isinstance(context, Iterable) and not isinstance(context, Mapping | bytes):
        context = list(context)
        if all(isinstance(passage, str) for passage in context):
            return "\n\n".join(context)
    if not isinstance(context, Mapping | list):
        raise TaxonomyError(f"a context is a text, a list of passages or a dict, not {context!r:.60}.")
    try:
        return json.dumps(context, ensure_ascii=False, default=_plain_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise TaxonomyError(f"the context cannot be read as fields ({error}).") from None


def _plain_value(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def checked_text(text: str) -> str:
    """Python keeps bytes that are not UTF-8, as in a command's arguments, as lone surrogates."""
    if found := re.search("[\ud800-\udfff]", text):
        raise TaxonomyError(
            f"character {found.start() + 1} is {found[0]!r}: a lone surrogate, or a byte that is not UTF-8."
        )
    return text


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
