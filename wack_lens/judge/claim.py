"""Finds what an answer asserts, by removing the candidates that it names only to deny them."""

import re

from wack_lens.judge.golds import AnswerKey
from wack_lens.judge.phrase import Phrase, read_phrase
from wack_lens.matching import match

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
