"""Cuts an answer into claims, and finds the passages of the context that each is to be checked against."""

from collections.abc import Callable
from typing import NamedTuple

from probes.spans.answers import checked_text_of, context_of
from probes.spans.text.citations import HIDDEN
from probes.spans.text.passages import Passage, passages_of
from probes.spans.text.segments import segments
from taxonomy import Sample, Span
from wack_lens.errors import WackError
from wack_lens.models.tokens import MAX_CHARACTERS

# All in characters.
SHORTEST_CLAIM, LONGEST_CLAIM = 40, 400
PREMISE = 700
QUESTION = 200  # of a longer question, only the end is read
NEARBY = 25  # to each side of a span, whose words count double in the search for its passage
BARE_ANSWER = 30  # a shorter answer, such as a name, claims something only together with its question


class Claim(NamedTuple):
    """A sentence of the answer as the entailment model reads it. The premise is all from the context."""

    premise: str
    hypothesis: str
    places: list[int]  # each character's offset in the answer, or -1 if it is the question's


def question_of(sample: Sample) -> str:
    """Returns the end of the sample's question, with a question mark if it had no closing mark, or ""."""
    question = (sample.question or "").strip()[-QUESTION:]
    return question + "?" * question[-1:].isalnum()


def claims_of(sample: Sample, fits: Callable[[str, str], bool]) -> list[Claim]:
    """Returns the answer's claims. `fits` says whether the model has room for a premise and a hypothesis."""
    if (longest := max(len(context_of(sample)), len(sample.answer))) > MAX_CHARACTERS:
        raise WackError(f"A text has {longest:,} characters; the limit is {MAX_CHARACTERS:,}.")
    passages, text, lead = passages_of(context_of(sample)), checked_text_of(sample), _lead(sample)
    claims = []
    for start, end in segments(text, SHORTEST_CLAIM, LONGEST_CLAIM):
        hypothesis = lead + text[start:end].replace(HIDDEN, "")
        places = [-1] * len(lead) + [at for at in range(start, end) if text[at] != HIDDEN]
        nearest = passages.nearest(hypothesis, PREMISE)
        while len(nearest) > 1 and not fits(passages.premise(nearest), hypothesis):
            nearest.pop()
        claims.append(Claim(passages.premise(nearest), hypothesis, places))
    return claims


def passages_near(sample: Sample, span: Span, count: int) -> tuple[str, list[Passage]]:
    """Returns the sentences that a span lies in, and the `count` passages that share most with them."""
    text = checked_text_of(sample)
    around = [text[a:b] for a, b in segments(text, 0, LONGEST_CLAIM) if a < span.end and span.start < b]
    sentences = _lead(sample) + " ".join(around).replace(HIDDEN, "")
    focus = text[max(0, span.start - NEARBY) : span.end + NEARBY]
    return sentences, passages_of(context_of(sample)).most_about(sentences, focus, count)


def _lead(sample: Sample) -> str:
    """Returns what stands before the answer in a hypothesis: the question, if the answer is bare."""
    is_bare = len(checked_text_of(sample).replace(HIDDEN, "").strip()) < BARE_ANSWER
    return f"{question_of(sample)} ".lstrip() if is_bare else ""
