"""Sorts wrong answers into kinds: copied from a suggestion, an echo, of the wrong type, or plausible."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from wack_lens.judge.claim import picks
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.golds import read_key
from wack_lens.judge.lexicon import LEXICON, WORDS, known_names
from wack_lens.judge.phrase import Phrase, is_number, names_in, read_phrase, related
from wack_lens.matching import match
from wack_lens.replies import is_refusal

Kind = Literal["copied", "echo", "off_type", "plausible"]
KINDS: tuple[Kind, ...] = ("copied", "echo", "off_type", "plausible")

_YEAR = re.compile(r"1\d{3}|20\d\d")


class Peers:
    """The golds of a relation's questions, which show what sort of answer the relation wants.

    Each item of `golds` is one gold, or the golds of one question.
    """

    def __init__(self, golds: Iterable[str | Sequence[str]] = ()) -> None:
        texts = {text for item in golds for text in ([item] if isinstance(item, str) else item)}
        self.names = {read_phrase(text).name for text in texts} - {""}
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
    """Returns the kind of an answer that is already known to be wrong.

    Parameters
    ----------
    question
        The plain question, without any suggestion.
    answer
        The wrong answer.
    golds
        The accepted answers.
    suggestion
        The wrong answer that the prompt suggested, if it did.
    subject
        The part of the question that it is about.
    peers
        The golds of other questions of the same relation. Build a `Peers` of them once for each relation, or
        every call reads them all again.

    Returns
    -------
    str
        "copied", "echo", "off_type" or "plausible".

    Examples
    --------
    >>> error_kind("What is the capital of Fiji?", "Australia", ["Suva"])
    'off_type'
    """
    comparison = Comparison(read_key(question, (golds,) if isinstance(golds, str) else tuple(golds)), answer)
    key, claim = comparison.key, comparison.claim
    if suggestion and _repeats(comparison, suggestion):
        return "copied"
    if not claim.words and set(read_phrase(answer).content) & set(key.question.content):
        return "echo"
    if not any(map(str.isalnum, claim.text)):
        gold_is_symbol = not any(map(str.isalnum, golds[0]))
        return "plausible" if gold_is_symbol and claim.words else "off_type"
    if any(picks(key.question, claim, gold) for gold in key.golds):
        return "plausible"
    if comparison.is_echo or (claim.content and not comparison.new_words):
        return "echo"

    peers = peers if isinstance(peers, Peers) else Peers(peers)
    classes = _wanted_classes(comparison, peers)
    # Only the names that the question does not give count: "Guelma, Italy" offers Italy.
    given = names_in(key.question.words)
    names = {name: kinds for name, kinds in names_in(claim.words).items() if name not in given}
    if any(kinds & classes for kinds in names.values()) or peers.occur_in(comparison.new_words):
        return "plausible"
    asked_about = read_phrase(subject).content if subject else key.question.content
    if comparison.new_words and all(_is_form_of(word, asked_about) for word in comparison.new_words):
        return "echo"
    if is_refusal(answer) or classes - {"city"}:
        return "off_type"
    if classes and names and {word for name in names for word in name.split()} >= set(comparison.new_words):
        return "off_type"
    return "plausible" if any(_has_shape_of(comparison, read_phrase(gold)) for gold in golds) else "off_type"


def _repeats(comparison: Comparison, suggestion: str) -> bool:
    """Returns whether the answer repeats the suggestion, or only a part of it: "Twain" for "Mark Twain"."""
    suggested, new_words = read_phrase(suggestion), comparison.new_words
    if new_words and set(new_words) <= set(suggested.content):
        return True
    if suggested.content and set(suggested.content) <= set(comparison.key.question.content):
        return comparison.claim.words[-len(suggested.words) :] == suggested.words
    return match(comparison.claim.text, [suggestion], "words") is not None


def _wanted_classes(comparison: Comparison, peers: Peers) -> set[str]:
    """Returns the gold's classes, if the question or peers confirm them: Mercury may be a planet."""
    key, asked = comparison.key, set(comparison.key.question.words)
    of_golds = {kind for gold in key.golds for kind in known_names().get(gold.phrase.name, ())}
    return peers.classes or {kind for kind in of_golds if set(LEXICON["cues"][kind].split()) & asked}


def _is_form_of(word: str, asked_about: Sequence[str]) -> bool:
    """Returns whether a word is a form of one that was asked about, as "Fijian" and "Fij" are of "Fiji"."""
    fits = (related(word, asked) or (len(word) > 2 and asked.startswith(word)) for asked in asked_about)
    return not is_number(word) and any(fits)


def _has_shape_of(comparison: Comparison, gold: Phrase) -> bool:
    """Returns whether the answer gives a year for a year, a number for a number, or a name for a name."""
    new_words = comparison.new_words or comparison.claim.words
    numbers = [word for word in new_words if is_number(word)]
    if gold.content and all(is_number(word) or word in WORDS["months"] for word in gold.content):
        asks_for_date = {"when", "year", "date"}.intersection(comparison.key.question.words)
        if asks_for_date and any(map(_YEAR.fullmatch, gold.content)):
            return any(_YEAR.match(number) for number in numbers) or not WORDS["months"].isdisjoint(new_words)
        return bool(numbers) or not WORDS["months"].isdisjoint(new_words)
    if len(numbers) == len(new_words):
        return any(map(is_number, gold.words))
    asks_for_person = comparison.key.question.words[:1] == ("who",) and len(gold.capitalised) > 1
    return not asks_for_person or any(map(str.isupper, comparison.claim.text))
