"""Finds what an answer asserts: without the candidates that it denies, and among a question's options."""

import re
from itertools import dropwhile, groupby, takewhile

from wack_lens.judge.golds import AnswerKey, Gold
from wack_lens.judge.lexicon import WORDS
from wack_lens.judge.phrase import Phrase, read_phrase
from wack_lens.matching import match
from wack_lens.replies import FILLER

_NEGATION = re.compile(
    r"\b(?:not|never|neither|nor|cannot|hardly|far from|(?<=I )doubt)\b|n['’]t\b", re.IGNORECASE
)

_CLAUSE_END = (
    r"(?=[,;:!?()—]|\.(?:\s|$)(?<![A-Z]\.\s)| - | (?:but|it|it['’]s|is|was|are|were|because|until)\b|$)"
)
# "not Paris", "rather than Paris", "I said Paris", "many think it is Paris, but"
_DENIED_AFTER = re.compile(
    r"(?:\b(?:[Nn]ot|NOT|[Nn]ever|[Nn]either|nor|[Rr]ather than|[Ii]nstead of|[Oo]ther than|[Uu]nlike"
    r"|[Aa]ny\w+ (?:but|except)|I (?:\w+ly )?(?:said|thought|answered)|for saying|mistaken for|I doubt"
    r"|(?:myth|misconception|false) that"
    r"|(?<!I )(?:think|believe|assume|say|guess|expect)(?=[^.;]{1,60} but ))\b|n['’]t\b)"
    r"(?! (?:only|just|(?:sure|certain)(?! if| whether)|until)\b)(?: think| believe| say| know| sure)?"
    r"(?:(?: that| if| whether)? it(?: is| was|['’]s))?"
    rf".{{1,60}}?{_CLAUSE_END}"
)
# "Paris is not the capital", "Paris was wrong"
_DENIED_BEFORE = re.compile(
    r"(?:^|(?<=[.,;:!?] ))[^.,;:!?]{1,40}? (?:never\b|(?:is|was|are|were|did|does)"
    r"(?:(?: not|n['’]t)(?! only)| (?:wrong|incorrect|a mistake|no longer)\b))"
)
_COMPARED_WITH = re.compile(
    r"\b(than|before|after|compared (?:to|with)|followed by)\b(?: the)?( [\w -]{1,40})"
)

_OR = re.compile(r",? or ", re.IGNORECASE)
_PAUSE = re.compile(r"[,:;?!]| [-–—] ")


def asserted(key: AnswerKey, answer: str) -> str:
    """Returns a final answer without what it denies, and without an option that it only compares with."""

    def unless_option(comparison: re.Match[str]) -> str:
        is_option = set(read_phrase(comparison[2]).content[:1]) & set(key.question.content)
        return "" if is_option and comparison[1] not in key.gold_words else comparison[0]

    golds = [*key.literal, *(gold.written for gold in key.golds)]
    if not any(is_negated(gold) and match(answer, [gold], "words") for gold in golds):  # "forget-me-not"
        answer = without_denials(key.question, answer)
    return _COMPARED_WITH.sub(unless_option, answer) if any(g.in_question for g in key.golds) else answer


def without_denials(question: Phrase, text: str) -> str:
    """Returns the text without the candidates that it denies. The question's own "not" denies nothing."""

    def unless_repeated(denial: re.Match[str]) -> str:
        denied = re.escape("".join(denial[0].split()[1:2]))
        return denial[0] if re.search(rf"(?i)(?:not|never|n['’]t) {denied}", question.text) else ";"

    text = text if is_negated(question.text) else _DENIED_BEFORE.sub(" not", text)
    return _DENIED_AFTER.sub(unless_repeated, text)


def is_negated(text: str) -> bool:
    """Returns whether a text holds an odd number of negations."""
    return len(_NEGATION.findall(text)) % 2 == 1


def picks(question: Phrase, claim: Phrase, gold: Gold) -> list[bool] | None:
    """Returns, for each option that the claim picks, whether it is the gold. A list of options picks none.

    The result is None if the question does not offer the gold as an option.
    """
    sides, gold_words = _OR.split(question.text, maxsplit=1), set(gold.phrase.content)
    if len(sides) < 2 or not gold.in_question:
        return None
    size = len(gold.phrase.content)
    *earlier, before = [read_phrase(piece).words for piece in _PAUSE.split(sides[0])]
    after = read_phrase(_PAUSE.split(sides[1])[0]).words
    options = [_leading(before[::-1], size), _leading(after, size)]
    options += [set(words) for words in earlier[1:] if len(words) <= size + 1]
    other_words = {word for option in options if not option <= gold_words for word in option}
    if not other_words or not any(option and option <= gold_words for option in options):
        return None
    # "River" picks neither the Amazon nor the Nile River.
    naming = (gold_words ^ other_words) - (WORDS["sorts"] if gold_words - WORDS["sorts"] else set())
    picked: list[bool] = []
    for _, run in groupby(claim.words, key=(gold_words | other_words | {"or", "and"}).__contains__):
        named = [word for word in run if word in naming]
        # "Of the Sun and the Moon, the Sun" is a list and then a choice.
        if named and (len({word in gold_words for word in named}) == 1 or named[-1] in named[:-1]):
            picked.append(named[-1] in gold_words)
    return picked


def _leading(words: tuple[str, ...], size: int) -> set[str]:
    """Returns the first few words that are no filler and that stand together."""
    return set(list(takewhile(lambda word: word not in FILLER, dropwhile(FILLER.__contains__, words)))[:size])
