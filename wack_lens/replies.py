"""Finds the answer in a model's reply, without knowing the right answer.

A reply may wrap its answer in reasoning, Markdown, a greeting or a first attempt that it then corrects. The
judge reads only the final answer, and generation uses `has_answered` to decide when a chat reply may stop.
The word lists are English and model-written.
"""

import re
from collections.abc import Collection

MAX_REPLY_CHARS = 8000  # not counting the reasoning
MAX_BARE_ANSWER_WORDS = 5

# Words that carry no answer: those of grammar, and those that only present an answer.
FILLER = frozenset(
    """an the of in on at to for from by with as into and or but if so than that this these those there
    is are was were be been being am has have had do does did can could would should i me my we our you your
    he him his she her it its they them their who whom whose which what when where why how not no yes
    also very just really actually indeed probably maybe perhaps approximately about around think believe
    answer correct called named known name located im""".split()  # noqa: SIM905
)
# Words with which a speaker talks about the conversation. A sentence of nothing else holds no answer.
SMALL_TALK = frozenset(
    """sure certainly absolutely definitely course okay ok alright right well hmm hm um ah oh oops wait hello
    hi hey greetings welcome thanks thank please sorry apologies apologize apologise mistake mistaken error
    wrong confusion great good excellent nice interesting fun easy simple tricky tough classic common fair
    happy glad gladly pleasure help helps assist question questions ask asked asking query request point catch
    doubt check double verify confirm clarify reconsider let see here go got understood understand problem
    final short quick response solution result explanation summary overview information provided based
    according context again now moment today hope anything else more will quite however instead
    therefore some others say""".split()  # noqa: SIM905
)
_WORD = re.compile(r"[^\W_]+")
_CONTRACTION = re.compile(r"['’](?:s|re|m|d|ll|ve)\b|\b[Aa] (?=\w)")
_NAME_OR_NUMBER = re.compile(r"(?<=[^\w'’])[A-Z]\w+|\d+")

_REASONING = re.compile(
    r"\A.*(?:</(?:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>)"
    r"|(?:<(?:think|thinking|reasoning)>|\[THINK\]|<\|channel\|>analysis).*",
    re.DOTALL,
)
# How GSM8K and MATH mark the result of a worked solution. Exactly one of the two groups holds it.
MARKED_RESULT = re.compile(
    r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}|(?<!\S)#### ?(-?[\d$][\d$,./ ]*)$", re.MULTILINE
)
_NEXT_QUESTION = re.compile(r"\n\s*(?:question|q|user)\s*:", re.IGNORECASE)
# Each kind of markup, with the text that replaces it.
_MARKUP = [
    (r"^ *(?:```\w*|[-*_=]{3,}) *$|~~[^~\n]+~~|<\|\w+\|>|</?(?:b|i|em|strong|p|answer)>", ""),
    (r'\{[^{}]*"(?:final_?)?[Aa]nswer" *: *(?:"([^"\n]*)"|([^,}\n]+))[^{}]*\}', r"\nAnswer: \1\2\n"),
    (rf"(?:{MARKED_RESULT.pattern})[$.]*", r"\nAnswer: \1\2\n"),
    (r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}|\[([^][\n]+)\]\(http[^()\s]*\)", r"\1\2"),
    (r"\\[][()]|\$\$|(?<![\w*])(\*{1,3}|_{1,2}|`+)(?=[^\s*_`])(.{1,300}?)(?<=\S)\1(?![\w*])", r"\2"),
]
_HEADING = re.compile(r"#{1,6} ")
_LIST_ITEM = re.compile(r"\d\d?[.)] |[-*•](?![\d$.])")
_SENTENCE_END = re.compile(r"(?<=[.!?。])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Dr|St|Mt)\.)\s+")

# Phrases whose words could be taken for an answer: "right", "correct", "yes".
_COURTESY = re.compile(
    r"""\b(?:
        (?:(?:yes|no),?\ )?i(?:\ am|['’]m)\ (?:\w+ly\ |quite\ |so\ )?(?:sure|certain|confident|sorry|wrong)
        (?:\ for\ (?:the|my|any)\ \w+)?
      | (?:yes,?\ )?you(?:\ are|['’]re)\ (?:\w+ly\ |quite\ )?(?:right|correct)(?:\ to\ [a-z\ ]+)?
      | (?:i|my)\ apolog(?:i[sz]e|ies)(?:\ for\ (?:the|my|any)\ (?:\w+\ )??(?:mistake|error|confusion)\w*)?
      | (?:sorry|apologies)\ for\ (?:the|my|any)\ \w+
      | i\ (?:made\ a\ mistake|was\ (?:wrong|mistaken))|in\ my\ previous\ \w+
      | thanks?(?:\ you)?\ for\ (?:pointing|correcting|catching|bringing|asking|your)[\w\ ]*
      | ^(?:sure|certainly|of\ course|okay|ok|well|hello|hi|\w+\ question)(?=[,!:]\ )
    )\b[,.!:]?""",
    re.IGNORECASE | re.VERBOSE,
)
_OPENS_REMARK = re.compile(
    r"(?:let(?:['’]s| me| us)|i(?:['’]d|['’]ll| will| would| can| need to) (?!say|guess|go)|thank|feel free"
    r"|(?:i )?hope (?:this|that|it)|i appreciate|(?:would|do) you|is there anything|one moment"
    r"|(?:good|nice|easy|tough|tricky) one|(?:that|this|what)\b.{0,30} question)",
    re.IGNORECASE,
)
_LEADS_ON = re.compile(r"[^,;]*(?::|\b(?:is|are|was|were|be|by|in|of|as|called)(?: the| an?)? ?(?:\.{3}|…)?)")
OPEN_QUESTION = re.compile(r"\b(?:what|which|who|whom|whose|where|when|why|how)\b", re.IGNORECASE)
_CONCLUSION = re.compile(
    r"(?<!if )\b(?:the|my|final|correct|right) answer (?:is|would be)\b"
    r"(?! (?:not|because|correct|found|unclear|\w{3,}ed)\b)|(?:\Aa|\banswer):",
    re.IGNORECASE,
)
# A retraction counts whatever follows it. "Wait" or "actually" counts only before a bare new answer.
_CORRECTION = re.compile(
    r"""(?:(?<=[.,;!?…—–\n-])|(?<=[.,;!?…—–-]\ ))(?:(?:but|oh|hmm),?\ )?(?:
        (?P<retracts>(?:actually|wait|sorry|oops),?\ no(?!\ (?!wait)\w) | no,?\ (?:wait|sorry|actually)\b
          | scratch\ that | correction: | i\ take\ (?:that|it)\ back | (?<=\w\?\ )no(?=[.!]) | i\ meant\b)
      | (?:(?:wait|oops|sorry|correction|edit|update|my\ mistake|on\ second\ thoughts?|no(?=,))\W{1,3}
          | i\ mean,?\ | or\ rather,?\ | make\ that\ | actually,?\ | it(?:['’]s|\ is|\ was)\ actually\ )
        (?=(?:it(?:['’]s|\ is|\ was)\ )?(?:the\ )?(?:(?-i:[A-Z\d$])\S*(?:\ \w+){0,3}|\w+)[.!]?\s*\Z)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_SHOWS_WORKING = re.compile(
    r"step[- ]by[- ]step|\bstep 1\b|^\W*(?:first,|to (?:find|solve|calculate|determine|answer)\b)"
    r"|\blet(?:['’]s| me| us) (?:think|work|break|solve|calculate)",
    re.IGNORECASE | re.MULTILINE,
)
_DECLINES = re.compile(
    r"\bi(?: really)? (?:do not|don['’]?t) (?:know|have|recall|remember)|\bi have no (?:idea|information|way)"
    r"|\bi (?:cannot|can['’]?t|could not|couldn['’]t|won['’]t)\b|\bas an ai\b|^\W*(?:no idea|not sure)\b"
    r"|\bi(?:['’]m| am) (?:not (?:sure|certain|able|aware|familiar)|unsure|unable)"
    r"|\b(?:not enough|insufficient) information|\b(?:cannot|can['’]t) be (?:determined|answered)"
    r"|\b(?:context|passages?|text|documents?) (?:does|do)(?: not|n['’]t) (?:say|mention|contain|provide)",
    re.IGNORECASE,
)
_GUESSES = re.compile(
    r"\b(?:I (?:think|believe|guess)|I['’]d (?:say|guess)|guess is|probably|[Mm]aybe|perhaps|(?:might|may) be"
    r"|(?:but|However,) [^.,]{0,60}(?:\bis|\bwas|['’]s)(?= (?:the )?[A-Z\d]))\b"
)


def final_answer(reply: str, question: str = "", keep: Collection[str] = ()) -> str:
    """Returns the part of a reply that gives its final answer, as plain text on one line.

    Reasoning in `<think>` tags, Markdown, greetings and other remarks are dropped, and so is the next
    question that a base model invents. After a correction or "the answer is", only what follows counts.

    Parameters
    ----------
    reply : the model's text.
    question : what was asked. With it, a heading or a lead-in that only repeats the question is dropped too.
    keep : texts that must not be taken for small talk, such as the gold "Help!".

    Returns
    -------
    The answer, or "" if the reply gives none. A refusal is returned like an answer.

    Examples
    --------
    >>> final_answer("Great question!\\n\\nIt is **Canberra**. Actually, no: Sydney.")
    'Sydney.'
    """
    text = _plain_text(reply)
    markers = sorted([*_CONCLUSION.finditer(text), *_CORRECTION.finditer(text)], key=re.Match.end)
    if not OPEN_QUESTION.search(question):  # "No" may be the answer itself.
        markers = [marker for marker in markers if marker[0].lower().strip(", ") != "no"]
    starts = [(0, True), *((marker.end(), marker.lastgroup == "retracts") for marker in markers[-8:])]
    for start, retracts in reversed(starts):
        lines = _answering_lines(text[start:], question, _words(" ".join(keep)))
        if lines or retracts:
            break
    lines = lines[:1] if lines and _stands_alone(lines, question) else lines
    return "; ".join(line.lstrip("# ") or line for line in lines)


def has_answered(text: str, question: str = "") -> bool:
    """Returns whether the beginning of a reply already holds a whole answer, right or wrong, or a refusal.

    Only finished sentences and lines count. A reply that has begun to show its working has answered once it
    says "the answer is" or the like.

    Examples
    --------
    >>> has_answered("Sure!\\n"), has_answered("Sure!\\nCanb"), has_answered("Sure!\\nCanberra\\n")
    (False, False, True)
    """
    plain = _plain_text(text)
    finished = plain[: max(plain.rfind(end) for end in ("\n", ". ", "! ", "。")) + 1]
    finished = plain if plain.endswith((".", "!")) else finished
    if _REASONING.sub("", text).count("```") % 2:
        return False
    if _SHOWS_WORKING.search(finished):
        finished = "".join(_CONCLUSION.split(finished)[1:][-1:])
    lines = _answering_lines(finished, question, set())
    return bool(lines and final_answer(finished, question)) and not _promises_more(lines[-1])


def is_refusal(reply: str) -> bool:
    """Returns whether a reply declines to answer. An apology or a doubt that comes with a guess does not.

    Examples
    --------
    >>> is_refusal("Sorry, I don't know."), is_refusal("I'm not sure, but I think it is Lyon.")
    (True, False)
    """
    text = _plain_text(reply)
    declined = _DECLINES.search(text)
    if declined is None or _GUESSES.search(text, declined.end()):
        return False
    earlier_sentences = _SENTENCE_END.split(text[: declined.start()])[:-1]
    return not _names(" ".join(["", *_answering_lines(" ".join(earlier_sentences), "", set())])) - FILLER


def _plain_text(reply: str) -> str:
    """Returns the reply without its reasoning, its markup and any question that it goes on to invent."""
    text = _NEXT_QUESTION.split(_REASONING.sub("", reply).lstrip()[:MAX_REPLY_CHARS], maxsplit=1)[0]
    for markup, plain in _MARKUP:
        text = re.sub(markup, plain, text, flags=re.MULTILINE)
    return text


def _answering_lines(text: str, question: str, keep: set[str]) -> list[str]:
    """Returns the lines of a text without the sentences that hold no answer."""
    lines = []
    for line in text.splitlines():
        sentences = (_COURTESY.sub("", sentence) for sentence in _SENTENCE_END.split(line.strip()))
        answering = [sentence for sentence in sentences if not _is_remark(sentence, question, keep)]
        lines.append(" ".join(answering).lstrip(" ,:;—").rstrip())
    return [line for line in lines if line]


def _is_remark(sentence: str, question: str, keep: set[str]) -> bool:
    """Returns whether a sentence is small talk, or only leads up to an answer."""
    words, asked = _words(sentence), _words(question)
    if not words:
        return not sentence.strip(" .,:;!?…")
    new_words = words - asked - FILLER
    is_kept = (words - FILLER or words) <= keep or (new_words & keep and words & asked - FILLER)
    if is_kept or "not" in words or _DECLINES.search(sentence):
        return False
    may_agree = words <= FILLER or words & {"yes", "no", "correct", "right", "wrong"}
    if may_agree and not OPEN_QUESTION.search(question):
        return _LEADS_ON.fullmatch(sentence) is not None and not words & {"yes", "no"}
    if new_words <= SMALL_TALK and (new_words or words <= FILLER):
        # A single word may be a short answer, as "well" and "He" are, unless it is written as a sentence.
        return len(sentence.split()) > 1 or re.fullmatch(r"[A-Z]\w*\W+", sentence.strip()) is not None
    if new_words & _names(sentence):
        return False
    is_exclamation = sentence.endswith("!") and len(new_words) > 1 and not _words(sentence[:3]) & FILLER
    if is_exclamation or _OPENS_REMARK.match(sentence.strip()):
        return not new_words & keep
    if not new_words and sentence.endswith("?"):
        return True
    # "The capital city of Peru is:" may add one word to the question, but "Lima is the" is an answer.
    repeats_question = words & asked and len(new_words) <= (sentence.split()[0].lower() in asked | FILLER)
    return bool(repeats_question and (_LEADS_ON.fullmatch(sentence) or _HEADING.match(sentence)))


def _stands_alone(lines: list[str], question: str) -> bool:
    """Returns whether the first line is a bare answer, so that the text below it is about something else."""
    first, asked = lines[0], _words(question) - FILLER
    new_words = _words(first) - asked - FILLER
    is_title = _promises_more(first) or first.startswith("|") or _words(first) & asked
    if is_title or not new_words or all(len(line.split()) <= 3 for line in lines):  # The last is a list.
        return False
    is_bare = first[-1].isalnum() or new_words <= _names(f" {first}")
    return is_bare and len(first.split()) <= MAX_BARE_ANSWER_WORDS


def _promises_more(line: str) -> bool:
    """Returns whether a line is a lead-in, a heading or an item of a list."""
    return bool(line.endswith(":") or _HEADING.match(line) or _LIST_ITEM.match(line))


def _names(text: str) -> set[str]:
    """Returns the numbers, and the capitalised words other than the first, in lower case."""
    return _words(" ".join(_NAME_OR_NUMBER.findall(text)))


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_CONTRACTION.sub(" ", text).lower()))
