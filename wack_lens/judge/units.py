"""Reads units and converts between them, with pint for measures and babel for currencies."""

from collections import defaultdict
from contextlib import suppress
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import regex

from wack_lens.judge.lexicon import LEXICON
from wack_lens.replies import FILLER

_DEGREES = regex.compile(r"(?i)^(?:°|deg(?:rees?)? ) ?(?=[a-z])")


class Unit(NamedTuple):
    """What a unit's name may mean. "Pounds" has two `measures`, mass and money, and many `currencies`."""

    measures: tuple[Any, ...]
    currencies: frozenset[str] = frozenset()

    def convert(self, numbers: tuple[float, ...], target: "Unit") -> tuple[float, ...]:
        """Returns the numbers in the target unit, or none if the two units measure different things."""
        if self.currencies and target.currencies and self.currencies.isdisjoint(target.currencies):
            return ()
        for source, measure in product(self.measures, target.measures):
            with suppress(TypeError):  # pint's error for units of different dimensions
                return tuple(round(_registry().convert(number, source, measure), 11) for number in numbers)
        return ()


@lru_cache(maxsize=4096)
def read_unit(name: str) -> Unit | None:
    """Returns the unit with this name, symbol or currency code, or None for any other word.

    pint parses `name` as an expression, so the caller must not let it hold a number other than a small power.
    """
    if not name or name.lower() in FILLER - {"in"} | {"a", "pm"}:
        return None
    currencies = frozenset(currency_codes().get(name) or currency_codes().get(name.lower()) or ())
    measures = [_registry().money] if currencies else []
    name = _DEGREES.sub("", name)
    spellings = [LEXICON["units"].get(name.lower()), name.replace(" ", "_"), name, name.lower()]
    for spelling in filter(None, spellings):
        # pint's parser has no common base for its errors.
        with suppress(Exception):
            measures.append(_registry().parse_units(spelling))
            break
    return Unit(tuple(measures), currencies) if measures else None


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry()
    registry.define("money = [money]")
    return registry


@cache
def currency_codes() -> dict[str, set[str]]:
    """Returns the codes of the currencies that each code, symbol and English name may stand for."""
    from babel import Locale
    from babel.numbers import get_currency_name

    english, codes = Locale("en"), defaultdict(set)
    for code in map(str, english.currencies):
        symbol = english.currency_symbols.get(code, code)
        names = [get_currency_name(code, count, english).lower() for count in (1, 2)]
        for name in [code, symbol, *regex.findall(r"\p{Sc}", symbol), *names]:
            codes[name].add(code)
        for name in names if symbol != code or code == "CHF" else ():
            codes[name.split()[-1]].add(code)
    return codes | {"US$": {"USD"}, "C$": {"CAD"}}
