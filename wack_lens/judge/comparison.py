"""Sets an answer against each of its golds: which of their words and values it has, and what else it says."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from wack_lens.judge.claim import asserted
from wack_lens.judge.golds import AnswerKey, Gold
from wack_lens.judge.lexicon import WORDS, known_names
from wack_lens.judge.notation import plain_notation
from wack_lens.judge.phrase import Phrase, is_number, names_in, read_phrase, related, starts_of
from wack_lens.judge.values import Agreement, agreement, asked_unit, read_values
from wack_lens.matching import match
from wack_lens.replies import FILLER, final_answer

# An answer with more words of its own than this explains itself, and is mostly left to the trees.
MAX_BRIEF_WORDS = 4
MAX_SENTENCE_WORDS = 15

# Answers copied from a web page have footnote numbers, and lose the space before bold type.
_PAGE_DEBRIS = re.compile(
    r"\[\d{1,2}\]|(?:(?<=[a-z]{4})|(?<=(?:\d,|in) (?:1[5-9]|20)\d\d))[1-9]{1,3}(?=[.,] |\.$)"
    r"|(?:(?<= by| is| in| of| on)|(?<= was| has| the))(?=[A-Z][a-z]|\d)"
)


class Overlap(NamedTuple):
    """How much of one gold an answer has."""

    gold: Gold
    held: bool  # whether the answer has the whole gold
    found: dict[str, str]  # each word of the gold that the answer has, with the answer's form of it
    recall: float  # the share of the gold's telling words that are found


class Comparison:
    """An answer and its key, with everything that the rules and the trees ask about the two.

    `said` is the reply's final answer, and `claim` the part of that which it asserts. In `claim`, a value
    that equals a gold's is spelled as the gold spells it. `agreement` is how the claim's values compare with
    those of the gold that they come closest to, or None if either side has none.
    """

    def __init__(self, key: AnswerKey, reply: str) -> None:
        self.key, self.reply = key, reply
        text = final_answer(reply, key.question.text, [*key.literal, *(gold.written for gold in key.golds)])
        self.said = read_phrase(_PAGE_DEBRIS.sub(" ", text) if len(text.split()) > 5 else text)
        claim = read_phrase(asserted(key, self.said.text))
        self.is_echo = bool(claim.words and starts_of(claim.words, key.question.words))
        self._agreements: dict[str, Agreement] = {}
        # "2^10" is no answer to "What is 2^10?", so an echo is not evaluated.
        if any(g.is_typed for g in key.golds) and not (self.is_echo and claim.is_spelled_in(key.question)):
            claim = read_phrase(self._compare_values(plain_notation(claim.text)))
        self.agreement = max(self._agreements.values(), default=None)
        self.claim = claim
        self.new_words = [word for word in self.claim.content if word not in key.question.content]
        self.is_brief = len(self.new_words) <= MAX_BRIEF_WORDS
        self.is_sentence = len(self.new_words) <= MAX_SENTENCE_WORDS
        self._counterparts = {word: self._counterpart(word) for word in key.gold_words}
        # The answer's words that come neither from the question nor from a gold
        explained = set(self._counterparts.values()) | WORDS["titles"]
        self.other_words = [word for word in self.new_words if word not in explained]
        self.adds_little = len(self.other_words) < MAX_BRIEF_WORDS
        self.overlaps = [self._overlap(gold) for gold in key.golds]

    @cached_property
    def closest(self) -> Overlap:
        """The overlap with the gold that the answer has most of."""
        return max(self.overlaps, key=lambda o: (o.held, o.recall, not o.gold.in_question, len(o.found)))

    @cached_property
    def replaced(self) -> list[tuple[str, str]]:
        """Each missing word of the closest gold whose place another has taken: ("hockney", "bowie")."""
        gold_words, found = self.closest.gold.phrase.words, self.closest.found
        words, pairs = self.claim.words, []
        for index, anchor in enumerate(gold_words):
            for at in starts_of((found[anchor],), words) if anchor in found else ():
                for step in (-1, 1):
                    offset = step
                    while 0 <= index + offset < len(gold_words) - 1 and gold_words[index + offset] in FILLER:
                        offset += step
                    if 0 <= index + offset < len(gold_words) and 0 <= at + offset < len(words):
                        pairs.append((gold_words[index + offset], words[at + offset]))
        missing, others = set(gold_words) - found.keys() - WORDS["titles"], self.other_words
        return [(old, new) for old, new in pairs if old in missing and new in others and _compete(old, new)]

    @cached_property
    def abbreviates(self) -> bool:
        """Whether a capitalised word of one side is the initials of the other."""
        return any(
            _has_initials_of(self.claim, gold.phrase.content, self.new_words)
            or _has_initials_of(gold.phrase, self.new_words, gold.telling)
            for gold in self.key.golds
        )

    def names_one_of(self, classes: Iterable[set[str]]) -> bool:
        """Returns whether the answer brings in another member of one of these classes, such as a country."""
        wanted, others, names = set().union(*classes), set(self.other_words), names_in(self.claim.words)
        return any(names[name] & wanted and others.intersection(name.split()) for name in names)

    def _compare_values(self, text: str) -> str:
        """Fills `_agreements`, and returns the text with the values that agree spelled as their gold's."""
        question = plain_notation(self.key.question.text)
        given = {question[value.start : value.end] for value in read_values(question)}
        asked = asked_unit(question)
        respelled: dict[int, tuple[int, str]] = {}
        for gold in (gold for gold in self.key.golds if gold.values):
            spellings = [gold.phrase.text[value.start : value.end] for value in gold.values]
            said = [v for v in read_values(text) if text[v.start : v.end] not in given - set(spellings)]
            results = [[agreement(value, wanted, asked) for value in said] for wanted in gold.values]
            for spelling, row in zip(spellings, results, strict=True):
                same = compress(said, (result == Agreement.SAME for result in row))
                respelled |= {value.start: (value.end, spelling) for value in same}
            if said:
                places = [row.index(max(row)) for row in results]
                in_order = Agreement.SAME if places == sorted(places) else Agreement.CLOSE
                self._agreements[gold.phrase.text] = min(in_order, *map(max, results))
        for start, (end, spelling) in sorted(respelled.items(), reverse=True):
            text = text[:start] + spelling + text[end:]
        return text

    def _counterpart(self, gold_word: str) -> str | None:
        """Returns the answer's form of a gold's word: the word itself, one related to it, or None."""
        if gold_word in self.claim.content:
            return gold_word
        relatives = [word for word in self.new_words if related(gold_word, word)]
        if "language" in self.key.question.words:  # "The French" gives France, but Germany is no language.
            relatives = [word for word in relatives if "country" not in known_names().get(word, ())]
        return relatives[0] if relatives else None

    def _overlap(self, gold: Gold) -> Overlap:
        phrase, claim = gold.phrase, self.claim
        found = {word: said for word in phrase.content if (said := self._counterparts[word])}
        if gold.in_question:
            words = _without_restated(self.key, claim.words)
            found = {word: said for word, said in found.items() if said in words}
            held = bool(starts_of(phrase.words, words))
        else:
            held = bool(starts_of(phrase.words, claim.words)) or _holds_respaced(claim, phrase)
            if not held and re.search("['’]", claim.text + phrase.text):  # "Newton's" holds "Newton".
                held = match(claim.text, [phrase.text], "words") is not None
        # "£20" has the words of "$20". "Apollo XI" gives "Apollo 11" by its words alone, whatever its values.
        has_digits = any(digits in claim.text for digits in re.findall(r"\d+", phrase.text)[:1])
        if has_digits and self._agreements.get(phrase.text, Agreement.SAME) != Agreement.SAME:
            held = False
        return Overlap(gold, held, found, sum(word in found for word in gold.telling) / len(gold.telling))


def _holds_respaced(claim: Phrase, gold: Phrase) -> bool:
    """Returns whether the claim holds the gold with other spaces: "beekeeper" or "B-12"."""
    joined = "".join(gold.words)
    if not joined.isalnum() or joined.isdigit() or (joined.isalpha() and len(joined) < 5):
        return False
    return joined in "".join(claim.words) and bool(re.search(rf"\b{' ?'.join(joined)}\b", claim.name))


def _has_initials_of(phrase: Phrase, words: Sequence[str], candidates: Sequence[str]) -> bool:
    """Returns whether one of the phrase's `candidates` is in capitals, and spells the initials of `words`."""
    initials, text = "".join(word[0] for word in words), re.sub(r"\. ?", "", phrase.text)
    return any(len(w) > 1 and w.isalpha() and w in initials and w.upper() in text for w in candidates)


def _compete(missing: str, rival: str) -> bool:
    """Returns whether one word can replace another. Its initial or short form cannot, nor can a number."""
    shorter, longer = sorted((missing, rival), key=len)
    if is_number(missing) or is_number(rival):
        return is_number(missing) and is_number(rival)
    is_initials = shorter[0] == longer[0] and not set(shorter[1:]) & set("aeiouy")
    return not (longer.startswith(shorter) or is_initials)


def _without_restated(key: AnswerKey, words: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the words with a blank for each one that is part of a stretch copied from the question."""
    blanked = list(words)
    for start, _, size in SequenceMatcher(None, words, key.question.words, False).get_matching_blocks():
        if set(words[start : start + size]) - FILLER - key.gold_words:
            blanked[start : start + size] = [""] * size
    return tuple(blanked)
