"""Other words for the same English sentence, so that a faithful answer is no quotation."""

import re
from pathlib import Path
from random import Random

from wack_lens.files import read_toml

WORDING = read_toml(Path(__file__).with_name("rewording.toml"))
CODE_OR_ADDRESS = re.compile(r"`[^`]*`|\]\([^)]*\)|<[^>]*>|https?://\S+")

_SYNONYMS = {word: [w for w in group if w != word] for group in WORDING["synonyms"] for word in group}
_CONDITION = re.compile(
    r"(If|When|Once|After|Before|Unless|By default|In \d{4})([^,]*), (?:then )?([^,:;]+)\."
)
_LINK = re.compile(r"(?<!!)\[([^\[\]]+)\]\([^()\s]+\)")
_ASIDE = re.compile(r" \([a-z][^()]*\)")
_EMPHASIS = re.compile(r"\*\*([^*]+)\*\*")
_COMMON_OPENER = re.compile(r"(?:The|An?|This|These|That|It|If|When|You|There|In|For|By|All|Each|To)\b")


def any_of(phrases: list[str]) -> re.Pattern[str]:
    """Returns a pattern that finds each phrase where it stands free, the longest first."""
    choices = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.compile(rf"(?<= )(?<!Equation )(?<!Eq\. )(?:{choices})(?=[ ,.](?!\d))")


_HAS_SYNONYM = any_of(list(_SYNONYMS))


def blanked(sentence: str, *patterns: re.Pattern[str]) -> str:
    """Returns the sentence with its code, its addresses and these patterns overwritten, offsets unchanged."""
    for pattern in (CODE_OR_ADDRESS, *patterns):
        sentence = pattern.sub(lambda match: "_" * len(match[0]), sentence)
    return sentence


def reworded(sentence: str, rng: Random) -> str:
    """Returns the sentence with synonyms, and at times reordered clauses, less markup or a new opening."""
    if rng.random() < 0.5:
        sentence = _EMPHASIS.sub(r"\1", _LINK.sub(r"\1", sentence))
        sentence = sentence if "`" in sentence else _ASIDE.sub("", sentence)
    if (clauses := _CONDITION.fullmatch(sentence)) and rng.random() < 0.7:
        opener, condition, main = clauses.groups()
        sentence = f"{main[0].upper()}{main[1:]} {opener.lower()}{condition}."
    for found in reversed(list(_HAS_SYNONYM.finditer(blanked(sentence)))):
        if rng.random() < 0.7:
            sentence = sentence[: found.start()] + rng.choice(_SYNONYMS[found[0]]) + sentence[found.end() :]
    if _COMMON_OPENER.match(sentence) and rng.random() < 0.4:
        sentence = f"{rng.choice(WORDING['openings'])} {sentence[0].lower()}{sentence[1:]}"
    return sentence
