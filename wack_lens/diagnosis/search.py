"""Finds the cause of a wrong answer: a few parts whose removal makes the greedy answer right.

Scores only choose what to try, and generating decides. Each scoring reads the prompt about once: either each
part alone with the question, or each beginning of the prompt, whose tokens the engine shares.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

from wack_lens.diagnosis.claims import Claim, Reader
from wack_lens.diagnosis.parts import Layout, Part
from wack_lens.diagnosis.requests import Asker, Steps
from wack_lens.diagnosis.turns import LoggedPrompt
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled

MIN_SUPPORT = 2.0  # nats by which a part that does not state an answer must favour it, to be its source
# A brittle model is mended by many removals, so a part about the question is tried before an unrelated one.
RELEVANCE_NATS = 4.0
SINGLES_TRIED = 4  # as a last resort, this many parts are each removed alone
MAX_BEGINNINGS = 64  # with more parts than this, the beginnings grow by several at a time
CONTROL_DRAWS = 2


def find_source(layout: Layout, reader: Reader, asker: Asker, answer: str) -> Steps[Part | None]:
    """The part that, alone with the question, makes the answer likeliest. Those that state it come first."""
    claim = reader.claim(answer)
    stating = [part for part in layout.parts if reader.states_claim(part, claim)]
    if len(stating) == 1 or not layout.parts or not claim.head:
        return stating[0] if stating else None
    candidates = stating or layout.parts
    prompts = [layout.only([]), *(layout.only([part]) for part in candidates)]
    scores = yield from asker.score(prompts, [claim.lead + claim.head, claim.lead.rstrip()])
    # Without its lead, since a part that sets the answer's style is not where the answer came from.
    plain, *alone = (whole - (0 if stating else lead) for whole, lead in scores)
    support, best = max(zip(alone, candidates, strict=True), key=lambda scored: scored[0])
    return best if stating or support - plain >= MIN_SUPPORT else None


@dataclass
class CauseSearch:
    """The search in one failing prompt, whose greedy answer makes the `wrong` claim."""

    layout: Layout
    reader: Reader
    asker: Asker
    wrong: Claim
    # By the parts that were removed: the greedy answer, and then those that rounding could turn it into.
    answers: dict[frozenset[Part], list[str]] = field(default_factory=dict)
    harm: dict[Part, float] = field(default_factory=dict)  # how far each scored part favours the wrong claim

    def run(self, thorough: bool) -> Steps[list[Part]]:
        """Returns the cause in the prompt's order, or no parts if nothing that was tried mends the answer.

        Unless it is `thorough`, it only tries the parts that state the wrong answer or are on the topic.
        """
        parts, reader = self.layout.parts, self.reader
        helpful = set(filter(reader.states_gold, parts))
        stating = {part for part in parts if reader.states_claim(part, self.wrong)}
        suspects = stating - helpful

        def by_suspicion(chosen: Collection[Part]) -> Steps[list[Part]]:
            listed = [part for part in parts if part in chosen]
            if len(listed) < 2:
                return listed
            yield from self._score_alone([part for part in listed if part not in self.harm])
            return sorted(listed, key=lambda part: (part not in suspects, part in helpful, -self.harm[part]))

        # Most causes state the wrong answer, and then the rest of the prompt is never scored.
        ranked = yield from by_suspicion(suspects or set(parts))
        removed = yield from self.first_that_mends([ranked[:1], ranked[: len(suspects)]])
        if not removed:
            on_topic = {part for part in parts if reader.relevance(part) >= 0.5} - helpful
            removed = yield from self.first_that_mends([(yield from by_suspicion(stating | on_topic))])
        if not removed and thorough and len(parts) > 1:
            yield from self._score_alone([part for part in parts if part not in self.harm])
            yield from self._score_beginnings()
            ranked = yield from by_suspicion(set(parts))
            sizes = {2**power for power in range(len(parts).bit_length())} | {3, len(parts) - len(helpful)}
            tries = [ranked[:size] for size in sorted(sizes | {len(parts) - 1, len(parts)})]
            removed = yield from self.first_that_mends([*tries, *zip(ranked[:SINGLES_TRIED])])
        cause = yield from self._minimised(removed)
        return [part for part in parts if part in cause]

    def _score_alone(self, parts: list[Part]) -> Steps[None]:
        """Sets the `harm` of each part, from the log-odds when it alone stands before the question."""
        alone = (yield from self.log_odds([self.layout.only([part]) for part in parts])) if parts else []
        for part, odds in zip(parts, alone, strict=True):
            self.harm[part] = RELEVANCE_NATS * self.reader.relevance(part) - odds

    def _score_beginnings(self) -> Steps[None]:
        """Adds to each part's `harm` what it does when it joins the parts before it.

        That reveals parts which only mislead together.
        """
        parts = self.layout.parts
        step = -(-len(parts) // MAX_BEGINNINGS)
        ends = range(0, len(parts) + step, step)
        odds = yield from self.log_odds([self.layout.only(parts[:end]) for end in ends])
        for number, part in enumerate(parts):
            self.harm[part] += odds[number // step] - odds[number // step + 1]

    def _mends(self, removed: Sequence[Part]) -> Steps[bool]:
        """Whether the answer is right without these parts, and not only by the margin of a rounding."""
        key = frozenset(removed)
        if key and key not in self.answers:
            self.answers[key] = []
            with suppress(WackError):  # A prompt that the template refuses is no fix.
                self.answers[key] = yield from self.asker.answers(self.layout.without(key), close_calls=True)
        return bool(self.answers.get(key)) and all(map(self.reader.is_right, self.answers[key]))

    def first_that_mends(self, tries: Sequence[Sequence[Part]]) -> Steps[list[Part]]:
        for removed in tries:
            if (yield from self._mends(removed)):
                return list(removed)
        return []

    def _minimised(self, removed: list[Part]) -> Steps[list[Part]]:
        """Puts parts back, the least suspect first and many at a time, until no single one can be."""
        size = max(1, len(removed) // 2)
        while True:
            before = removed
            for end in range(len(before), 0, -size):
                rest = [part for part in removed if part not in before[max(0, end - size) : end]]
                if (yield from self._mends(rest)):
                    removed = rest
            if size == 1 and removed == before:
                return removed
            size = max(1, min(size, len(removed)) // 2)

    def effects(self, cause: list[Part], logged: Claim) -> Steps[tuple[float, float | None]]:
        """The rise in the log-odds of a right answer without the cause, and without as much other text."""
        others = [part for part in self.layout.parts if part not in cause]
        others = [part for part in others if not self.reader.states_gold(part)]
        size = sum(len(part.text) for part in cause)
        draws = (shuffled(others, draw, name=lambda part: part.text) for draw in range(CONTROL_DRAWS))
        controls = dict.fromkeys(_about_as_long(drawn, size) for drawn in draws if drawn)
        prompts = [self.layout.without(removed) for removed in [(), cause, *controls]]
        whole, mended, *by_chance = yield from self.log_odds(prompts, logged)
        return mended - whole, fmean(by_chance) - whole if by_chance else None

    def log_odds(self, prompts: list[LoggedPrompt], wrong: Claim | None = None) -> Steps[list[float]]:
        """The log-odds of the first gold against the wrong claim, each after the wrong claim's own lead."""
        lead, head = wrong or self.wrong
        gold = self.reader.golds[0]
        gold = gold if lead or not head[:1].isupper() else gold[:1].upper() + gold[1:]
        scores = yield from self.asker.score(prompts, [lead + gold, lead + head])
        return [right - other for right, other in scores]


def _about_as_long(parts: list[Part], size: int) -> frozenset[Part]:
    """The first of `parts`, and each later one that brings their characters closer to `size`."""
    taken, missing = parts[:1], size - len(parts[0].text)
    for part in parts[1:]:
        if len(part.text) < 2 * missing:
            taken, missing = [*taken, part], missing - len(part.text)
    return frozenset(taken)
