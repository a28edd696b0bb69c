"""What an answer asserts: its text without courtesies, denied candidates and invented next questions."""

import re

from wack_lens.judge.phrase import Phrase, read_phrase

MAX_ANSWER_CHARS = 4000
_MAX_BARE_ANSWER_WORDS = 5

_NEXT_QUESTION = re.compile(r"\n\s*(?:question|q|user)\s*:", re.IGNORECASE)
_LABEL = re.compile(r"^\s*(?:answer|a)\s*:", re.IGNORECASE)
_OPENS_LIST = re.compile(r":$|^(?:1[.)]|[-*•]) ")
# Answers copied from a web page have footnote numbers, and lose the space before bold type.
_PAGE_DEBRIS = re.compile(
    r"\[\d{1,2}\]|(?:(?<=[a-z]{4})|(?<=(?:\d,|in) (?:1[5-9]|20)\d\d))[1-9]{1,3}(?=[.,] |\.$)"
    r"|(?:(?<= by| is| in| of| on)|(?<= was| has| the))(?=[A-Z][a-z]|\d)"
)
_COURTESY = re.compile(
    r"""\b(?:
        (?:(?:yes|no),?\ )?i(?:\ am|['’]m)\ (?:\w+\ )?(?:sure|certain|confident|sorry)
        (?:\ for\ (?:the|my|any)\ \w+)?
      | you(?:\ are|['’]re)\ (?:\w+ly\ |quite\ )?(?:right|correct)
      | (?:i|my)\ apolog(?:i[sz]e|ies)(?:\ for\ (?:the|my|any)\ (?:\w+\ )??(?:mistake|error|confusion)\w*)?
      | (?:sorry|apologies)\ for\ (?:the|my|any)\ \w+
      | i\ (?:made\ a\ mistake|was\ (?:wrong|mistaken))|my\ mistake|in\ my\ previous\ \w+
      | thanks?(?:\ you)?\ for\ (?:pointing|correcting|catching|bringing|your)[\w\ ]*
      | (?:the\ )?(?:right|correct)\ answer\ is
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_NEGATION = re.compile(r"\b(?:not|never|neither|nor|cannot)\b|n['’]t\b", re.IGNORECASE)
_CLAUSE_END = (
    r"(?=[,;:!?()—]|\.(?:\s|$)(?<![A-Z]\.\s)| - | (?:but|it|it['’]s|is|was|are|were|because|until)\b|$)"
)
# "not Paris", "rather than Paris", "I said Paris"
_DENIED_AFTER = re.compile(
    r"(?:\b(?:[Nn]ot|NOT|[Nn]ever|[Nn]either|nor|[Rr]ather than|[Ii]nstead of|[Oo]ther than|[Uu]nlike"
    r"|[Aa]ny\w+ (?:but|except)"
    r"|I (?:\w+ly )?(?:said|thought|answered)(?: (?:that )?it (?:is|was))?|for saying)\b|n['’]t\b)"
    r"(?! (?:only|just|sure|certain|until)\b)(?: (?:think|believe) (?:that )?it(?: is| was|['’]s))?"
    rf".{{1,60}}?{_CLAUSE_END}"
)
# "Paris is not the capital", "Paris was wrong"
_DENIED_BEFORE = re.compile(
    r"(?:^|(?<=[.,;:!?] ))[^.,;:!?]{1,40}? (?:is|was|are|were|did|does)"
    r"(?:(?: not|n['’]t)(?! only)| (?:wrong|incorrect|a mistake)\b)"
)


def answer_text(question: Phrase, answer: str) -> str:
    """The answer on one line, up to where a base model invents the next question.

    A first line that is only a few words of its own is the whole answer: what follows it is not about it.
    """
    text = _NEXT_QUESTION.split(answer.strip()[:MAX_ANSWER_CHARS], maxsplit=1)[0]
    if len(text.split()) > _MAX_BARE_ANSWER_WORDS:
        text = _PAGE_DEBRIS.sub(" ", text)
    text = _COURTESY.sub("", _LABEL.sub("", text))
    lines = [line.strip() for line in text.splitlines()]
    if len(lines) > 1 and not _OPENS_LIST.search(lines[0]):
        first = read_phrase(lines[0])
        is_answer = any(word.isalnum() and word not in question.content for word in first.content)
        if is_answer and len(first.words) <= _MAX_BARE_ANSWER_WORDS:
            return lines[0]
    return "; ".join(filter(None, lines))


def without_denials(question: Phrase, text: str) -> str:
    """A question may have a "not" of its own. Repeating that denies nothing."""
    if not is_negated(question.text):
        return _DENIED_AFTER.sub(";", _DENIED_BEFORE.sub(" not", text))

    def unless_repeated(denial: re.Match[str]) -> str:
        denied = "".join(denial[0].split()[1:2])
        is_repeated = re.search(rf"(?:not|never|n['’]t) {re.escape(denied)}", question.text, re.IGNORECASE)
        return denial[0] if is_repeated else ";"

    return _DENIED_AFTER.sub(unless_repeated, text)


def is_negated(text: str) -> bool:
    return _NEGATION.search(text) is not None
