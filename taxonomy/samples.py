"""An answer and its wrong spans, with the fields of LettuceDetect's samples."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import partial
from statistics import mode
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from wack_lens import errors

SUPPORTED = "supported"
OMISSION = "omission"
CATEGORIES = ("contradiction", "unsupported_addition", "fabricated_reference")  # those of a span


class TaxonomyError(errors.WackError):
    """Bad samples, labels or predictions. The message names the file, the row and the cause.

    Examples
    --------
    >>> try:
    ...     read_samples("missing.jsonl")
    ... except TaxonomyError as error:
    ...     print(error)
    """


located = partial(errors.located, kind=TaxonomyError)


def context_text(context: object) -> str:
    """Returns a context as one text: a text as it is, passages a paragraph each, and records as JSON."""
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
    """Returns `text`, unless it has a lone surrogate, which is how Python keeps a byte that is not UTF-8."""
    if found := re.search("[\ud800-\udfff]", text):
        raise TaxonomyError(
            f"character {found.start() + 1} is {found[0]!r}: a lone surrogate, or a byte that is not UTF-8."
        )
    return text


def _one_spelling(category: str) -> str:
    """Reads `Unsupported addition`, as a person or a prompted model writes it, as that category."""
    folded = re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", category).casefold().strip(" ."))
    return folded if folded in CATEGORIES else category


def _file_name(split: str) -> str:
    """Returns the split in lower case, since Train.jsonl and train.jsonl can be one file."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name := split.strip().lower()):
        raise TaxonomyError(f"{split!r:.80} cannot name a file; use a word such as train, dev or test.")
    return name


def _joined(context: object) -> object:
    return context_text(context) if isinstance(context, Mapping | list | tuple) else context


Modality = Literal["prose", "code", "markdown"]
Text = Annotated[str, AfterValidator(checked_text)]


class Span(BaseModel, frozen=True, extra="allow"):
    """A wrong stretch of an answer. Fields other than these are kept too.

    Parameters
    ----------
    start, end
        `answer[start:end]` is wrong. Offsets count Unicode code points.
    label
        The source's own name for the fault.
    category, subcategory
        The fault's place in the taxonomy.
    text
        The wrong text. If it is given, it must stand at the offsets.
    confidence
        A detector's highest probability that one of the span's words is wrong.

    Examples
    --------
    >>> Span(start=13, end=17, category="contradiction", subcategory="temporal")
    """

    start: int
    end: int
    label: Annotated[str, BeforeValidator(lambda label: "" if label is None else label)] = ""
    category: Annotated[str, AfterValidator(_one_spelling)] | None = None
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


class Sample(BaseModel, frozen=True):
    """One answer, the evidence that it should rest on, and its wrong spans.

    Parameters
    ----------
    prompt
        What the model was given.
    answer
        What it wrote.
    labels
        The answer's wrong spans. A faithful answer has none.
    split
        A word such as "train", "dev" or "test".
    task_type
        The kind of task, such as "QA". Scores are also given for each.
    dataset, language
        Where the sample comes from, and the code of its language.
    context_modality
        "prose", "code" or "markdown".
    context
        The evidence. A list of passages is joined, and a record becomes JSON. Without it, the prompt is used.
    question
        The request, which is no evidence.
    metadata
        Anything else. `source_id` names the source document, which splits keep on one side.

    Examples
    --------
    >>> Sample(prompt="It opened in 1932.", answer="In 1954.", labels=[], split="test", task_type="QA")
    """

    prompt: Text = Field(repr=False)
    answer: Text
    labels: list[Span]
    split: Annotated[str, AfterValidator(_file_name)]
    task_type: Text
    dataset: Text = "unknown"
    language: Text = "en"
    context_modality: Modality = "prose"
    context: Annotated[Text | None, BeforeValidator(_joined)] = Field(default=None, repr=False)
    question: Text | None = None
    metadata: Annotated[dict[str, Any], BeforeValidator(lambda given: {} if given is None else given)] = {}

    @property
    def category(self) -> str | None:
        """The commonest category of the spans; a tie goes to the one listed first."""
        return mode([span.category for span in self.labels if span.category is not None] or [None])

    @property
    def subcategory(self) -> str | None:
        """The commonest subcategory among the spans that have the sample's category."""
        category = self.category
        names = [span.subcategory for span in self.labels if span.category == category and span.subcategory]
        return mode(names) if names else None

    @property
    def omission(self) -> bool:
        """Whether the answer leaves something out, which no span can point to."""
        return bool(self.metadata.get(OMISSION))

    @property
    def synthetic(self) -> bool:
        """Whether its faults were injected. Scores never pool such samples with real ones."""
        return bool(self.metadata.get("synthetic"))

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_offsets(self.labels, self.answer)
        return self


def check_offsets(spans: Iterable[Span], answer: str) -> None:
    """Raises unless each span lies inside the answer, and its `text`, if it has one, stands there."""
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
