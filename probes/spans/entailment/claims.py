"""An answer cut into claims, each with the premise that it is to be checked against."""

from collections.abc import Callable
from dataclasses import dataclass

from probes.spans.readings import context_of
from probes.spans.text.passages import Passage, Passages, passages_of
from probes.spans.text.segments import segments
from taxonomy import Sample
from wack_lens.errors import WackError
from wack_lens.models.tokens import MAX_CHARACTERS

# All in characters.
SHORTEST, LONGEST = 40, 400
PREMISE = 700
LONG_QUESTION = 200  # a longer one is searched for evidence, as the context is
NEARBY = 25  # to each side of a span, whose words count double in the search for its passage
BARE_ANSWER = 30  # a shorter one, such as a name, claims something only together with its question


@dataclass(frozen=True)
class Claim:
    start: int
    end: int
    premise: str
    hypothesis: str  # it ends with `answer[start:end]`


def _passages(sample: Sample) -> Passages:
    question = sample.question or ""
    return passages_of(context_of(sample), question if len(question) > LONG_QUESTION else "")


def claims_of(sample: Sample, fits: Callable[[str, str], bool]) -> list[Claim]:
    """`fits` says whether the model can read a premise and a hypothesis together."""
    if (
        longest := max(map(len, (context_of(sample), sample.answer, sample.question or "")))
    ) > MAX_CHARACTERS:
        raise WackError(f"A text has {longest:,} characters; the limit is {MAX_CHARACTERS:,}.")
    passages, question = _passages(sample), (sample.question or "").strip()
    lead = f"{question}{'?' * question[-1].isalnum()} " if 0 < len(question) <= LONG_QUESTION else ""
    is_bare = len(sample.answer.strip()) < BARE_ANSWER
    before_premise, before_claim = ("", lead) if is_bare else (lead, "")
    claims = []
    for start, end in segments(sample.answer, SHORTEST, LONGEST):
        hypothesis = before_claim + sample.answer[start:end]
        nearest = passages.nearest(hypothesis, PREMISE)
        while len(nearest) > 1 and not fits(before_premise + passages.premise(nearest), hypothesis):
            nearest.pop()
        claims.append(Claim(start, end, before_premise + passages.premise(nearest), hypothesis))
    return claims


def passages_for(sample: Sample, start: int, end: int, count: int) -> tuple[str, list[Passage]]:
    """The sentences around `answer[start:end]`, and the passages that are most about them."""
    answer = sample.answer
    around = [answer[a:b] for a, b in segments(answer, 0, LONGEST) if a < end and start < b]
    if len(answer.strip()) < BARE_ANSWER:
        around.insert(0, (sample.question or "")[-LONG_QUESTION:])
    sentences, focus = " ".join(around).strip(), answer[max(0, start - NEARBY) : end + NEARBY]
    return sentences, _passages(sample).most_about(sentences, focus, count)
