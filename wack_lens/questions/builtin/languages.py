"""Facts about languages and their words, from the Unicode CLDR."""

from collections.abc import Iterator

from babel import Locale

from wack_lens.matching import normalise
from wack_lens.questions.builtin.countries import countries, country_names, names_of_language
from wack_lens.questions.builtin.fact import Fact

_TRANSLATED = ("fr", "es", "de", "it", "pt", "nl", "sv", "pl", "fi", "tr", "id", "ro")
_WIDELY_KNOWN = (
    "af am ar az be bg bn ca cs cy da de el es et eu fa fi fr ga gu he hi hr hu hy id is it ja ka kk km kn "
    "ko lo lt lv mk ml mn mr mt my ne nl no pa pl pt ro ru si sk sl so sq sr sv sw ta te th tr uk ur vi zh"
)


def facts() -> Iterator[Fact]:
    yield from _calendar_words()
    yield from _foreign_country_names()
    for tag in _WIDELY_KNOWN.split():
        yield Fact("language_code", names_of_language(tag), {"code": tag})


def _calendar_words() -> Iterator[Fact]:
    """Yields the foreign names of months and days. A word that several languages share is asked once."""
    english = Locale("en")
    seen = set()
    for relation, field in (("month_name", "months"), ("day_name", "days")):
        for tag in _TRANSLATED:
            for index, word in getattr(Locale(tag), field)["stand-alone"]["wide"].items():
                if normalise(word) not in seen:
                    seen.add(normalise(word))
                    gold = getattr(english, field)["stand-alone"]["wide"][index]
                    capitalised = word[0].upper() + word[1:]
                    yield Fact(relation, gold, {"word": capitalised, "language": english.languages[tag]})


def _foreign_country_names() -> Iterator[Fact]:
    """Yields each country once, in one of the languages that call it by another name."""
    english = Locale("en")
    for turn, code in enumerate(countries()):
        golds = country_names(code)
        names = [(tag, Locale(tag).territories[code]) for tag in _TRANSLATED[:5]]
        in_english = {normalise(gold) for gold in golds}
        names = [(tag, name) for tag, name in names if normalise(name) not in in_english and "(" not in name]
        if names:
            tag, name = names[turn % len(names)]
            yield Fact("country_name", golds, {"word": name, "language": english.languages[tag]})
