"""Rewrites the many ways to write a number or a formula into one, which `values.py` then reads."""

import unicodedata
from functools import cache, lru_cache

import regex

from wack_lens.judge.formulas import with_formulas_evaluated
from wack_lens.judge.lexicon import LEXICON
from wack_lens.matching import with_digits

_SYMBOL = regex.compile(r"\L<symbols>", symbols=list(LEXICON["symbols"]))
_BRACES = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
_MONEY = r"(?<=\p{Sc}-?[\d.,]+) ?"

# Each pattern with its replacement, in the order in which they apply. "(a)/(b)" is evaluated at the end.
_BEFORE_DIGITS = [
    (r"\$(?=\S)([^$]*[^\s$])\$(?!\d)", r"\1"),  # LaTeX between dollar signs
    (r"(?<=\d) (?=[xyzπ√](?! ?\d|\w))|(?<=\b[b-z]) (?=[b-z]\^)", ""),  # 2 x, m c^2
    (r"(?:\b[a-z]'*\([a-z]\)|dy/dx) ?=", "y ="),  # f(x) = 2x
    (r"(?<=\d) ?\\frac\{(\d+)\}\{(\d+)\}", r" \1/\2"),
    (rf"\\frac(?|{_BRACES}{_BRACES}|(\d)(\d))", r"((\1)/(\2))"),
    (rf"(?<=[√^]){_BRACES}", r"(\1)"),
    (r"\(?\b(\d{3})\)?[ .-](\d{3})[ .-](\d{4})\b", r"\1-\2-\3"),  # (800) 555 0142
    (r"(?<=(?<![\d.,])\d{1,3}(?:[ ']\d{3})*)[ '](?=\d{3}(?:[ ']\d{3})*(?![\d/-]| \d))", ""),  # 70 000
    (r"(?<=(?<![\d.,])\d\d?(?:,\d\d)*),(?=(?:\d\d,)*\d{3}(?!,?\d))", ""),  # 1,00,000
    (r"(?<=\d)\.(?=\d{3}(?:\.\d{3}\b|,\d\d?\b))|(?<=\d\.\d{3})\.(?=\d{3}\b)", ""),  # 1.000.000 and 1.234,56
    (r"(?<=\d),(?=\d\d? [mb]illion)", "."),
    (r"(?<=\d)T(?=\d\d:)", " "),  # 2024-11-03T09:00
    (r"(?<![\w)])-([A-Z]{0,2}\p{Sc})", r"\1-"),  # -$5
    (rf"(?<=\d)[kK]\b|{_MONEY}[kK]\b", " thousand"),
    (rf"(?<=\d)(?:M| ?mn| mil)\b|{_MONEY}[mM]\b", " million"),
    (rf"(?<=\d)(?:B| ?bn)\b|{_MONEY}[bB]\b", " billion"),
    (r"(?<=[a-z])-(?=[a-z]{2})", " "),  # an eight-episode series
]
_AFTER_DIGITS = [
    (r"(?i)\b(?:an?|1) ([a-z]+) and a half\b", r"1.5 \1"),
    (r"(?i)\b(?:(\d+) and )?(?:(?:^|(?<=is ))half|(?:a|1) half)(?: an?\b)?", r"\1 1/2"),
    (r"\b(?:a|1) quarter\b(?! (?:past|to))", "1/4"),
    (r"\b3 quarters\b", "3/4"),
    (r"\b(?|(\d) (\d\d?)(?:rd|th)s|(1) (\d\d?)(?:rd|th))\b", r"\1/\2"),  # "two thirds" is "2 3rds" by now
    (r"(?<![\d./√^])(?!(?:19|20)\d\d/)(\d+)/(\d+)(?![\d/^]|\.\d)", r"((\1)/(\2))"),
    (r"(?<![\w.])(\d+) (?:and )?(\(\(\d+\)/\(\d+\)\))", r"(\1+\2)"),  # 5 1/2
    (r"(?<=\d\)\)+) (?:of a )?(10{2,12})\b", r"*\1"),  # half a million
    (r"\b(\d+) dozen\b", r"(\1*12)/(1)"),
    (r"""\b(\d\d?)' ?(\d\d?)(?:"|'')""", r"\1 ft \2 in"),
    (r"(?i)\b(?:12 )?(?:noon|midday)\b", "12 pm"),
    (r"(?i)\b(\d\d?)\.(\d\d)(?= ?[ap]\.?m\b)", r"\1:\2"),  # 9.30 pm
    (r"(?i)\b(?:12 )?midnight\b", "12 am"),
    (r"(?i)\bbetween (\p{Sc}?[\d.]+) and (?=\p{Sc}?\d)", r"\1 to "),
    (r"(?<=[(\[][-\d., ]*\d,) (?=[-\d., ]*[)\]])", ""),  # (3, 4)
    (r"(?<=\d) ?(?:x|times) ?(?=\d)|(?<=\d) ?(?=pi\b)", "*"),
    (r"(?<=[*/])pi\b|\bpi(?=[*/^])", "π"),
    (r"(?<=\d)(?=[kcm]?m[\^/])", " "),  # 5m^2 is an area, and no formula
]
_compiled = cache(regex.compile)


@lru_cache(maxsize=8192)
def plain_notation(text: str) -> str:
    """Returns the text with its numbers as plain decimals and its formulas evaluated.

    Examples
    --------
    >>> plain_notation("-$5M, 70 000, 5 1/2, two thirds or 10^5")
    '$-5000000, 70000, 5.5, 0.6666666667 or 100000'
    """
    if text.isascii() and text.isdigit():
        return text
    text = regex.sub(r"⁻?[⁰¹²³⁴-⁹]++(?![⁺⁻])", r"^\g<0>", regex.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text))
    text = unicodedata.normalize("NFKC", text.replace("º", "°").encode(errors="replace").decode())
    text = _SYMBOL.sub(lambda found: LEXICON["symbols"][found[0]], text)
    for pattern, replacement in _BEFORE_DIGITS:
        text = _compiled(pattern).sub(replacement, text)
    text = with_digits(text)
    for pattern, replacement in _AFTER_DIGITS:
        text = _compiled(pattern).sub(replacement, text)
    return with_formulas_evaluated(text).strip()
