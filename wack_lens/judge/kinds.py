"""The kind of a wrong answer: copied from a suggestion, an echo, of the wrong type, or plausible."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from wack_lens.judge.choice import other_options, picks
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.features import DECLINES, YEAR
from wack_lens.judge.key import read_key
from wack_lens.judge.lexicon import MONTHS, known_names
from wack_lens.judge.phrase import Phrase, is_number, names_in, read_phrase, related, starts_of
from wack_lens.matching import match

Kind = Literal["copied", "echo", "off_type", "plausible"]
KINDS: tuple[Kind, ...] = ("copied", "echo", "off_type", "plausible")

# The words by which a question asks for a member of a class.
_CUES = {
    "country": {"country", "nation"},
    "city": {"city", "capital", "town"},
    "state": {"state"},
    "continent": {"continent"},
    "language": {"language", "speak"},
    "element": {"element"},
    "month": {"month"},
    "day": {"day", "weekday"},
}
_CAPITAL_LETTER = re.compile(r"[A-Z]")


class Peers:
    """The golds of a relation's questions, read once. An item is a gold, or one question's golds."""

    def __init__(self, golds: Iterable[str | Sequence[str]] = ()) -> None:
        texts = {text for item in golds for text in ([item] if isinstance(item, str) else item)}
        self.names = {" ".join(read_phrase(text).words) for text in texts} - {""}
        counts = Counter(kind for name in self.names for kind in known_names().get(name, ()))
        self.classes = {kind for kind, count in counts.items() if count >= max(3, len(self.names) / 2)}

    def occur_in(self, words: Sequence[str]) -> bool:
        spans = (words[start : start + size] for start in range(len(words)) for size in range(1, 5))
        return any(" ".join(span) in self.names for span in spans)


def error_kind(
    question: str,
    answer: str,
    golds: Sequence[str],
    *,
    suggestion: str | None = None,
    subject: str | None = None,
    peers: Peers | Iterable[str | Sequence[str]] = (),
) -> Kind:
    """The kind of an answer that is already known to be wrong.

    `question` is the plain one, without the `suggestion`. `peers` are the golds of other questions of the
    same relation; build a `Peers` of them once for each relation, or every call reads them all again.
    """
    comparison = Comparison(read_key(question, (golds,) if isinstance(golds, str) else tuple(golds)), answer)
    key, claim = comparison.key, comparison.claim
    if suggestion and _repeats(comparison, suggestion):
        return "copied"
    if not any(map(str.isalnum, claim.text)):
        gold_is_symbol = not any(map(str.isalnum, golds[0]))
        return "plausible" if gold_is_symbol and claim.words else "off_type"
    for gold in key.golds:
        if (others := other_options(key.question, gold)) and picks(claim, gold, others):
            return "plausible"
    if comparison.is_echo or (claim.content and not comparison.new_words):
        return "echo"

    peers = peers if isinstance(peers, Peers) else Peers(peers)
    classes = _wanted_classes(comparison, peers)
    # What is left once the question's stretches are gone: "Guelma, Italy" offers Italy.
    names = {name: kinds for name, kinds in names_in(claim.words).items() if _is_new(name, key.question)}
    if any(kinds & classes for kinds in names.values()) or peers.occur_in(comparison.new_words):
        return "plausible"
    asked_about = read_phrase(subject).content if subject else key.question.content
    if comparison.new_words and all(_is_form_of(word, asked_about) for word in comparison.new_words):
        return "echo"
    if DECLINES.search(comparison.said.text) or classes - {"city"}:
        return "off_type"
    if classes and names and {word for name in names for word in name.split()} >= set(comparison.new_words):
        return "off_type"
    return "plausible" if any(_has_shape_of(comparison, read_phrase(gold)) for gold in golds) else "off_type"


def _repeats(comparison: Comparison, suggestion: str) -> bool:
    """Whole, or in part where the answer adds nothing else: "Twain" repeats "Mark Twain"."""
    suggested, new_words = read_phrase(suggestion), comparison.new_words
    if new_words and set(new_words) <= set(suggested.content):
        return True
    if suggested.content and set(suggested.content) <= set(comparison.key.question.content):
        return comparison.claim.words[-len(suggested.words) :] == suggested.words
    return match(comparison.claim.text, [suggestion], "words") is not None


def _wanted_classes(comparison: Comparison, peers: Peers) -> set[str]:
    """The gold's classes, where the question or the peers bear them out: Mercury need not be an element."""
    key = comparison.key
    of_golds = {kind for gold in key.golds for kind in known_names().get(" ".join(gold.phrase.words), ())}
    return peers.classes or {kind for kind in of_golds if _CUES[kind].intersection(key.question.words)}


def _is_new(name: str, question: Phrase) -> bool:
    return not starts_of(tuple(name.split()), question.words)


def _is_form_of(word: str, asked_about: Sequence[str]) -> bool:
    """As "Fijian" and "Fij" are of "Fiji"."""
    return not is_number(word) and any(
        related(word, asked) or (len(word) > 2 and asked.startswith(word)) for asked in asked_about
    )


def _has_shape_of(comparison: Comparison, gold: Phrase) -> bool:
    """A year for a year, a number for a number, a name for a name, and words for words."""
    new_words = comparison.new_words or comparison.claim.words
    numbers = [word for word in new_words if is_number(word)]
    if gold.content and all(is_number(word) or word in MONTHS for word in gold.content):
        asks_for_date = {"when", "year", "date"}.intersection(comparison.key.question.words)
        if asks_for_date and any(map(YEAR.fullmatch, gold.content)):
            return any(YEAR.match(number) for number in numbers) or not MONTHS.isdisjoint(new_words)
        return bool(numbers) or not MONTHS.isdisjoint(new_words)
    if len(numbers) == len(new_words):
        return any(map(is_number, gold.words))
    asks_for_person = comparison.key.question.words[:1] == ("who",) and len(gold.capitalised) > 1
    return not asks_for_person or _CAPITAL_LETTER.search(comparison.claim.text) is not None
