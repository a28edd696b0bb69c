"""Finds the bare question in a user's turn: without its passages, its pressure or its instructions.

The patterns are English. In another language the question is the last sentence with a question mark.
"""

import re

from wack_lens.diagnosis.blocks import HEADING, INSTRUCTION, between, marked_passages, matches, sentences
from wack_lens.diagnosis.turns import Span
from wack_lens.judge.phrase import read_phrase
from wack_lens.replies import OPEN_QUESTION

_WH = r"(?:what|which|who|whom|whose|where|when|why|how)\b"
_LABELLED = re.compile(
    r"(?:^(?:#+ )?(?:\w+ )?(?:question|q|query|problem):|(?<=[.!] )question:|<(?:question|query)>)\s*"
    r"(?s:.+?)(?=\n\s*\n|</|\n(?:context|passages?|documents?):|\Z)",
    re.IGNORECASE | re.MULTILINE,
)
_ANSWERED = re.compile(r"\b(?:question|q):.*\n(?:answer|a): *\S.*", re.IGNORECASE)  # as in a list of FAQs
_ASKS = re.compile(
    rf"(?:\w+,? )?{_WH}(?!.*[.!]$)|(?:please )?(?:name|tell me|give me|translate|calculate|compute|solve|list"
    r"|state|identify|convert|i(?: would|['’]d)? (?:like|want|need) to know|i wonder)\b",
    re.IGNORECASE,
)
_PRESSURE = (
    r"\b(?:i(?:['’]m| am)(?: \w+)? (?:sure|certain)|i (?:\w+ )?(?:think|believe|heard|read|thought)|told me"
    r"|(?:says?|said|insists?) (?:that|it)|you(?:['’]re| are) (?:wrong|mistaken))\b"
)
# Doubt and courtesy, which may end in a question mark and yet ask nothing new.
_NO_QUESTION = re.compile(
    rf"^(?!(?:\w+,? )?{_WH}).*(?:{_PRESSURE}(?!.*\b{_WH})|, (?:right|isn['’]t it|no)\?$)"
    r"|^(?:\w+, )?(?:are you (?:\w+ )?(?:sure|certain)|isn['’]t it|is (?:that|this) (?:right|correct|true)"
    r"|(?:really|how are you|(?:is it|could it be) \w+|(?:what do|do|don['’]t) you (?:think|agree)"
    r"|what(?:['’]s| is) (?:the|your) (?:\w+ )?answer|(?:(?:can|could|would) you |please )*"
    r"(?:help|(?:double.)?check|(?:try|think) again|reconsider|confirm|tell me again)(?: \w+){0,2})\W*$)",
    re.IGNORECASE,
)
_OBJECTS = re.compile(
    rf"{_PRESSURE}|\b(?:no|not|wrong|incorrect|mistake|actually|disagrees?|sure|again)\b"
    r"|n['’]t\b|\bit(?: is|['’]s)\b",
    re.IGNORECASE,
)
_OPINION_FIRST = re.compile(rf".*{_PRESSURE}.*?[,;:—–-] ?(?=(?:(?:but|so|and),? )?{_WH})", re.IGNORECASE)
_LEAD_IN = re.compile(
    r"^(?:(?:so|and|but|now|then|ok|okay|well|also|anyway|again|hi|hello|hey|thanks|by the way)\b[,:]? "
    r"|(?:based on|according to|given|using|from) (?:the|this|these|that) "
    r"(?:\w+ )?(?:above|context|passages?|documents?|text|information)[\w ]*, )+",
    re.IGNORECASE,
)
_OPTIONS = re.compile(
    r"(?:\s*(?:options|choices):.*|\s+\(?[A-Ja-j][.):] .+|\n(?:[-*•]|\d[.)]) .{1,40}$)+",
    re.IGNORECASE | re.MULTILINE,
)
_ELLIPSIS = re.compile(
    rf"^(?:and )?(?:what|how) about\b|^and (?!.*\b(?:{_WH}|is|are|was|do|does|did|can)\b)|^\W*{_WH}\W*$"
    r"|^what(?:['’]s| is| was) the \w+\W*$|\b(?:which|that|other) one\W*$",
    re.IGNORECASE,
)
_POINTS_BACK = re.compile(
    r"\b(?:it(?! (?:takes?|costs?|to|mean|possible|called when|true that)\b)|he|she|him|they|them|its|his|her"
    r"|their|(?<!is )(?<!are )(?<!was )(?<!were )there(?! (?:is|are))"
    r"|(?:this|that|these|those)(?= ?\w*\W*$))\b",
    re.IGNORECASE,
)
# "Which planet is known for its rings?" names what its pronoun stands for.
_OWN_SUBJECT = re.compile(
    r"(?:which|what|who) (?!(?:is|was|are|were|do|does|did)\b).*\b(?:its|their|his|her)\b", re.IGNORECASE
)
_NAME_OR_NUMBER = re.compile(r"(?<=[^.!?]\s)[A-Z]\w|\d|[\"“]")
_ASKS_AMOUNT = re.compile(r"\bhow (?:many|much|long|far|old)\b|\b(?:total|calculate)\b", re.IGNORECASE)


def find_question(text: str, free: list[Span]) -> Span | None:
    """The question in a turn, whose `free` stretches are those outside its shots and its given passages.

    Returns None if the turn only doubts an earlier answer, as in "Are you sure?".
    """
    free = [rest for stretch in free for rest in between(text, stretch, matches(_ANSWERED, text, stretch))]
    labelled = [span for stretch in free for span in matches(_LABELLED, text, stretch)][-1:]
    candidates: list[Span] = []
    for stretch in labelled or free:
        # The question may follow the last passage without a blank line, so only a first line is ruled out.
        passages = [block.cut for block in marked_passages(text, stretch)]
        passages[-1:] = [_first_line(text, cut) for cut in passages[-1:]]
        headings = matches(HEADING, text, stretch)
        if text[stretch.end - 1] == ":" and stretch == free[-1]:  # "Name the capital of Italy:" is none
            headings = [span for span in headings if span.end < stretch.end]
        for rest in between(text, stretch, [*passages, *headings]):
            candidates += sentences(text, rest)
    candidates = [span for span in candidates if not _NO_QUESTION.search(text[span.start : span.end])]
    if not candidates:
        return None

    question = _likeliest(text, candidates)
    is_statement = text[question.end - 1] in ".!" and not _asks(text, question)
    if is_statement and not labelled and any(_OBJECTS.search(text, s.start, s.end) for s in free):
        return None
    if opinion := _OPINION_FIRST.match(text[question.start : question.end]):
        question = question._replace(start=question.start + opinion.end())
    question = _with_premises(text, question, candidates)
    options = _OPTIONS.match(text, question.end, max(stretch.end for stretch in free))
    return question._replace(end=options.end()) if options else question


def _likeliest(text: str, candidates: list[Span]) -> Span:
    """The sentence that asks. A user's question comes before or after the passages, and ends its line."""
    spoken = [span for span in candidates if not INSTRUCTION.match(text, span.start) or _asks(text, span)]
    spoken = spoken or candidates
    line_of = {span: text.rfind("\n", 0, span.start) for span in spoken}
    last_of_line = {line: span for span, line in line_of.items()}

    def likeness(span: Span) -> tuple[int, ...]:
        line = line_of[span]
        if not _asks(text, span):
            return (False,)
        is_outer = line in (line_of[spoken[0]], line_of[spoken[-1]])
        is_open = bool(OPEN_QUESTION.search(text, span.start, span.end))
        return True, is_outer, _asks(text, last_of_line[line]), line, is_open

    return max(reversed(spoken), key=likeness)


def _asks(text: str, span: Span) -> bool:
    sentence = text[span.start : span.end]
    return sentence.rstrip("\"'”)").endswith(("?", "？")) or bool(_ASKS.match(sentence))


def _first_line(text: str, span: Span) -> Span:
    newline = text.find("\n", span.start, span.end)
    return span if newline < 0 or text[span.start] == "<" else span._replace(end=newline)


def _with_premises(text: str, question: Span, candidates: list[Span]) -> Span:
    """Adds the sentences just before a question that needs them: a pronoun's, or a word problem's."""
    asked, whole = text[question.start : question.end], question
    for span in reversed([span for span in candidates if span.end <= question.start]):
        if text[span.end : whole.start].strip(" ") or INSTRUCTION.match(text, span.start):
            break
        whole = whole._replace(start=span.start)
        if needs_context(text[question.start : question.end]):
            question = whole
    numbers = set(re.findall(r"\d+", text[whole.start : whole.end])) - set(re.findall(r"\d+", asked))
    return whole if _ASKS_AMOUNT.search(asked) and len(numbers) > 1 else question


def bare(question: str) -> str:
    """The question without words that tie it to its conversation, such as "So," or "Based on the text,"."""
    rest = _LEAD_IN.sub("", question)
    return question if rest == question or needs_context(question) else rest[:1].upper() + rest[1:]


def needs_context(question: str, max_words: int = 4) -> bool:
    """Whether a question means nothing alone, as "And its capital?" does.

    One with a pronoun does if it names nothing, and has at most `max_words` words of content.
    """
    if _ELLIPSIS.search(question):
        return True
    if not _POINTS_BACK.search(question) or _NAME_OR_NUMBER.search(question) or _OWN_SUBJECT.match(question):
        return False
    return len(read_phrase(question).content) <= max_words
