"""An answer cut into claims, each with the premise that it is to be checked against."""

from collections.abc import Callable
from dataclasses import dataclass

from probes.spans.readings import context_of
from probes.spans.text.passages import Passages, passages_of
from probes.spans.text.segments import segments
from taxonomy import Sample
from wack_lens.errors import WackError
from wack_lens.models.tokens import MAX_CHARACTERS

# All in characters.
SHORTEST, LONGEST = 40, 400
PREMISE = 700
LONG_QUESTION = 200  # a longer one is searched for evidence, as the context is
BARE_ANSWER = 30  # a shorter one, such as a name, claims something only together with its question


@dataclass(frozen=True)
class Claim:
    start: int
    end: int
    premise: str
    hypothesis: str  # it ends with `answer[start:end]`


def evidence_of(sample: Sample) -> Passages:
    question = sample.question or ""
    return passages_of(context_of(sample), question if len(question) > LONG_QUESTION else "")


def claims_of(sample: Sample, fits: Callable[[str, str], bool]) -> list[Claim]:
    """`fits` says whether the model can read a premise and a hypothesis together."""
    if (
        longest := max(map(len, (context_of(sample), sample.answer, sample.question or "")))
    ) > MAX_CHARACTERS:
        raise WackError(f"A text has {longest:,} characters; the limit is {MAX_CHARACTERS:,}.")
    passages, question = evidence_of(sample), (sample.question or "").strip()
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
