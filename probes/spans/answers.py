"""A sample's answer with the features of its words, and what can be told of a sample without a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import regex
from jaxtyping import Bool, Float
from torch import Tensor

from probes.fitting.files import load_tensors
from probes.spans.text.citations import hide_citations
from probes.spans.text.passages import parse_record
from probes.spans.text.words import Words, find_words
from probes.splits import cross_validation
from taxonomy import Sample
from wack_lens.errors import WackError
from wack_lens.hashing import digest, shuffled

FEATURES_KIND = "an answer's features"
VALIDATION_SPLITS = ("dev", "val", "valid", "validation")
MAX_VALIDATION_ANSWERS = 800  # their features are held in memory

_MARKDOWN_LINE = regex.compile(r"^(?:#{1,6} \S|```|\|? ?:?-{3,}:? ?\|)", regex.MULTILINE)
_CODE_LINE = regex.compile(
    r"^\s*(?:def|class|import|return|func|fn|const|let)\b|^\s*[\w.]+ = |[{};]\s*$|\w\(.*\):?$"
)

Tensors = dict[str, Tensor]
PerWord = Float[np.ndarray, " word"]
LabelPair = tuple[str, str | None]  # a category and a subcategory


@dataclass(frozen=True)
class EncodedAnswer:
    """A sample, the words of its answer, and a back end's features for them or the file that holds those."""

    sample: Sample
    words: Words
    stored: Tensors | Path

    def features(self) -> Tensors:
        """Returns the back end's features. Those in a file are read anew each time, to spare memory."""
        return load_tensors(self.stored, FEATURES_KIND)[0] if isinstance(self.stored, Path) else self.stored

    @property
    def source(self) -> str:
        return source_of(self.sample)

    @cached_property
    def wrong(self) -> Bool[np.ndarray, " word"]:
        """Whether each word lies in one of the sample's labelled spans."""
        return np.any([np.zeros(len(self.words), bool), *map(self.words.inside, self.sample.labels)], axis=0)

    def wrong_pairs(self) -> list[LabelPair]:
        """Returns the label of each wrong word. Where spans overlap, the first listed decides."""
        covers = [(self.words.inside(span), span) for span in self.sample.labels]
        spans = [next(span for inside, span in covers if inside[word]) for word in np.flatnonzero(self.wrong)]
        return [(str(span.category), span.subcategory) for span in spans]


Answers = Sequence[EncodedAnswer]


def context_of(sample: Sample) -> str:
    """Returns the text that an answer is checked against: the context, or else the prompt.

    The question is no evidence, since it may rest on a false premise. So it is cut out of a prompt.
    """
    if sample.context is not None and sample.context != sample.prompt:
        return sample.context
    return sample.prompt.replace((sample.question or "").strip(), "", 1)


def source_of(sample: Sample) -> str:
    """Returns the name of a sample's source document. No document is ever on two sides of a split."""
    return str(sample.metadata.get("source_id") or digest(context_of(sample)))


def modality_of(sample: Sample) -> str:
    """Returns "prose", "code" or "markdown". Prose is the default, so there the context's text decides."""
    context = context_of(sample)
    if sample.context_modality != "prose" or parse_record(context) is not None:
        return sample.context_modality
    lines = [line[:200] for line in context[:10_000].splitlines() if line.strip()]
    if "```" not in context and 2 * sum(bool(_CODE_LINE.search(line)) for line in lines) > len(lines):
        return "code"
    return "markdown" if _MARKDOWN_LINE.search(context) else "prose"


def checked_text_of(sample: Sample) -> str:
    """Returns the answer with its citation marks hidden, and all else at its own offset."""
    return hide_citations(sample.answer, modality_of(sample) == "code")


def words_of(sample: Sample) -> Words:
    """Returns the words of the answer that are to be checked."""
    return find_words(checked_text_of(sample), context_of(sample))


def split_validation(answers: Answers, seed: int) -> tuple[Answers, Answers]:
    """Returns the training and the validation answers.

    A task's own validation split is used if it has one. Of the other tasks, a fifth of the sources are.
    """
    held = {answer.source for answer in answers if answer.sample.split in VALIDATION_SPLITS}
    tasks = {answer.sample.task_type for answer in answers if answer.source in held}
    others = [answer.source for answer in answers if answer.sample.task_type not in tasks]
    # The prefix keeps this split independent of the folds that an evaluation has made.
    _, fifth = next(cross_validation((f"validation {source}" for source in others), 5, seed), ((), ()))
    held |= {others[number] for number in fifth}
    training = [answer for answer in answers if answer.source not in held]
    validation = [answer for answer in answers if answer.source in held]
    require_both_classes(training, "training")
    require_both_classes(validation, "validation")
    return training, shuffled(validation, seed, name=lambda answer: answer.source)[:MAX_VALIDATION_ANSWERS]


def require_both_classes(answers: Answers, side: str) -> None:
    """Raises unless the answers have both wrong and supported words."""
    if len({is_wrong for answer in answers for is_wrong in answer.wrong.tolist()}) < 2:
        raise WackError(
            f"The {side} rows ({len(answers)} samples) need both wrong and supported words; "
            "give samples from more source documents."
        )
