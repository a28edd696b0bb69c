"""Finds the amounts, dates and times in a text, and says whether two of them agree."""

import math
from contextlib import suppress
from datetime import datetime
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import regex
from dateutil.parser import parse

from wack_lens.judge.lexicon import WORDS
from wack_lens.judge.units import Unit, read_unit

_MONTH = rf"(?:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in sorted(WORDS['months']))}|sept)\b\.?"
_DAY = r"(?:[0-2]?\d|3[01])(?:st|nd|rd|th)?\b"
_YEAR = r"[12]\d{3}(?!\d)"
_NUMBER = r"(?:\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})(?:[eE][-+]?\d\d?)?"
_NAME = r"[A-Za-zµμΩ]{1,20}\b(?:\^[23](?![\d^]))?"
_VALUE = regex.compile(
    rf"""(?<![\w.])(?:
      (?P<moment>(?i:
          {_YEAR}[-/.]\d\d?[-/.]\d\d?\b | \d\d?[-/.]\d\d?[-/.]{_YEAR}
        | (?:{_DAY}(?:\ of)?[ -]{_MONTH} | {_MONTH}\ (?:the\ )?{_DAY}) (?:(?:\ ?,\ ?|\ of\ |[ -]){_YEAR})?
        | {_MONTH}(?:,|\ of)?\ {_YEAR}
        | (?:[01]?\d|2[0-3]) (?: (?::[0-5]\d){{0,2}}\ ?[ap](?:m\b|\.m\.?) | (?::[0-5]\d){{1,2}}\b )
      ))
    | (?P<century>\d\d?)(?:st|nd|rd|th)[ -][Cc]entury | (?P<decade>\d{{3}}0|(?<=the\ |')\d0)'?s\b
    | (?:(?P<limit>(?i:\L<limits>))(?:\ than)?\ ?)?
      (?:(?P<currency>[A-Z]{{0,2}}\p{{Sc}}|[A-Z]{{3}}(?=\ ))\ ?)? (?P<number>-?(?!0\d){_NUMBER})
      (?:(?P<joint>\ ?[-:*+/]\ ?|,|\ (?:to|until|through)\ )\p{{Sc}}?(?P<number>-?{_NUMBER}))*
      (?:st|nd|rd|th)?(?!\.?\d)
      (?=[ -]?(?!in\ \w)(?P<unit>[%\p{{Sc}}]|°\ ?(?:[CF]\b)?|(?P<word>{_NAME})(?:(?:/|\ per\ |\ ){_NAME})?))?
    )""",
    regex.VERBOSE,
    limits=WORDS["upper_limits"] | WORDS["lower_limits"],
)
# Parsing with each default shows which fields a text states. Neither default is today's date.
_DEFAULTS = (datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1))
_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_QUESTION_UNIT = regex.compile(r"(?i)\b(?:how many|in(?= \w+(?: \w+)?(?:[,.?)]|$))) ([a-z]+(?: [a-z]+)?)\b")


class Agreement(IntEnum):
    """CLOSE is a value that may be meant as the gold: rounded, less exact, ambiguous or without its unit."""

    DIFFERENT = 0
    CLOSE = 1
    SAME = 2


class Value(NamedTuple):
    """A value, and where it stands in its text.

    An amount has one number, or several if it is a range, a score or a pair. Its `limit` is -1 after "under",
    1 after "over", and otherwise 0. The pair "3,5" may also be the `decimal` 3.5. A date or time has
    `readings`: the fields that it states, for each way to read it. 03/04/1990 has two.
    """

    start: int
    end: int
    numbers: tuple[float, ...] = ()
    unit: Unit | None = None
    limit: int = 0
    decimal: tuple[float, ...] = ()
    readings: tuple[dict[str, int], ...] = ()


@lru_cache(maxsize=8192)
def read_values(text: str) -> tuple[Value, ...]:
    """Returns the values in a text that is in plain notation. "5 ft 11 in" is one value."""
    values: list[Value] = []
    for found in _VALUE.finditer(text):
        with suppress(ValueError):  # a date that does not exist
            value = _amount(found) if found["number"] else _moment(found)
            last = values[-1] if values else None
            if last and text[last.end : value.start] in {" ", " and ", ", "} and (total := _sum(last, value)):
                values[-1] = total
            else:
                values.append(value)
    return tuple(values)


def asked_unit(question: str) -> Unit | None:
    """Returns the unit that a question asks for, as "How many days?" and "in dollars" do."""
    names = [name for asked in _QUESTION_UNIT.findall(question) for name in (asked, asked.split()[0])]
    names += regex.findall("percent", question)
    return next(filter(None, map(read_unit, names)), None)


def agreement(said: Value, gold: Value, asked: Unit | None) -> Agreement:
    """Returns how a value compares with the gold's. A bare number is in the unit that was `asked`."""
    if said.readings or gold.readings:
        return _compare_moments(said, gold)
    if said.limit * gold.limit < 0:
        return Agreement.DIFFERENT
    at_best = Agreement.SAME if said.limit == gold.limit else Agreement.CLOSE
    numbers, wanted = (value.decimal or value.numbers for value in (said, gold))
    unit, gold_unit = said.unit or asked, gold.unit or asked
    if said.unit != gold.unit and {said.unit, gold.unit} == {None, read_unit("%")}:
        percentages, shares = (numbers, wanted) if said.unit else (wanted, numbers)
        if percentages == tuple(round(100 * share, 11) for share in shares):
            return at_best
        at_best = at_best if gold_unit else Agreement.CLOSE
    elif gold_unit and not unit and not gold_unit.currencies:
        at_best = Agreement.CLOSE
    if unit and gold_unit and unit != gold_unit:
        if converted := unit.convert(numbers, gold_unit):
            return min(at_best, _compare_numbers(converted, wanted, is_converted=converted != numbers))
        is_vague = read_unit("degrees") in (unit, gold_unit)  # "100 degrees" may be meant as a temperature.
        return Agreement.CLOSE if is_vague and numbers == wanted else Agreement.DIFFERENT
    return min(at_best, _compare_numbers(numbers, wanted, is_converted=False))


def _moment(found: regex.Match[str]) -> Value:
    """Returns the date, time, decade or century that was found."""
    if found["century"]:
        return Value(found.start(), found.end(), readings=({"century": int(found["century"])},))
    if found["decade"]:
        # The '60s are the 1960s, and the 1800s are a century.
        first = int(found["decade"].rjust(3, "9").rjust(4, "1"))
        fields = _periods(first) if first % 100 else {"century": first // 100 + 1}
        return Value(found.start(), found.end(), readings=(fields,))
    readings, text = [], found[0].lower()
    for day_first in (False,) if text[:4].isdigit() else (False, True):
        date, other = (parse(text, default=default, dayfirst=day_first) for default in _DEFAULTS)
        names = [name for name in _FIELDS if getattr(date, name) == getattr(other, name)]
        fields = {name: getattr(date, name) for name in names if "hour" in names or name in _FIELDS[:3]}
        if "hour" in names and "m" in text:
            fields["is_pm"] = date.hour >= 12
        readings += [fields] if fields not in readings else []
    return Value(found.start(), found.end(), readings=tuple(readings))


def _amount(found: regex.Match[str]) -> Value:
    """Returns the numbers that were found, with the longest run of words after them that names a unit."""
    digits = found.captures("number")
    numbers = [float(number) for number in digits]
    if len(numbers) == 2 and 1000 < numbers[0] < 2100 and numbers[0] % 100 < numbers[1] < 100:  # 1939-45
        numbers[1] += numbers[0] // 100 * 100
    is_decimal = found.captures("joint") == [","] and "".join(digits).lstrip("-").isdigit()
    limit = 0 if not found["limit"] else -1 if found["limit"].lower() in WORDS["upper_limits"] else 1
    unit, start, end = read_unit(found["currency"] or ""), found.start(), found.end()
    if found["currency"] and not (unit and unit.currencies):
        unit, start = None, found.start("number")
    for name in ("unit", "word"):
        if (after := read_unit((found[name] or "").strip())) and (not unit or after.currencies):
            unit, end = after, found.end(name)
            break
    return Value(start, end, tuple(numbers), unit, limit, (float(".".join(digits)),) if is_decimal else ())


def _sum(first: Value, second: Value) -> Value | None:
    """Returns "2 hours 30 minutes" as one amount, or None if the two values are no such parts."""
    part = first.unit and second.unit and second.unit.convert(second.numbers, first.unit)
    if not part or first.unit == second.unit or len(part) != len(first.numbers) or not 0 < part[0] < 1:
        return None
    return first._replace(end=second.end, numbers=(round(first.numbers[0] + part[0], 9),))


def _compare_moments(said: Value, gold: Value) -> Agreement:
    """Compares each reading with each. If the results differ, the answer is ambiguous."""
    results = {_compare_fields(one, other) for one in _as_dates(said) for other in _as_dates(gold)}
    if said.readings == gold.readings:
        return Agreement.SAME
    return Agreement.CLOSE if len(results) > 1 else max(results, default=Agreement.DIFFERENT)


def _as_dates(value: Value) -> list[dict[str, int]]:
    """Returns the ways to read a value as a date or time. A plain number may be a year, a day or an hour."""
    dates = list(value.readings)
    if value.numbers and not (value.unit or value.limit):
        first, last = int(value.numbers[0]), int(value.numbers[-1])
        dates = [{"year": year} for year in range(first, last + 1)[:101]]
        dates += [{name: first} for name in ("century", "day", "hour") if first == last < 32]
    return [d | _periods(d["year"]) if "year" in d else d for d in dates]


def _periods(year: int) -> dict[str, int]:
    return {"century": year // 100 + 1, "decade": year // 10}


def _compare_fields(said: dict[str, int], gold: dict[str, int]) -> Agreement:
    """Compares two dates or times. The answer may be more exact than the gold, and "9:00" may be 9 pm."""
    shared = said.keys() & gold.keys()
    differing = [name for name in shared if said[name] != gold[name]]
    if differing == ["hour"] and abs(said["hour"] - gold["hour"]) == 12:
        return Agreement.CLOSE
    if differing or not shared:
        return Agreement.DIFFERENT
    return Agreement.SAME if shared >= gold.keys() - {"is_pm"} else Agreement.CLOSE


def _compare_numbers(said: tuple[float, ...], gold: tuple[float, ...], is_converted: bool) -> Agreement:
    """Compares amounts in one unit.

    A number is close to a range that holds it, and to its own rounding unless it is a count or a year.
    """
    if said == gold or (is_converted and all(map(math.isclose, said, gold)) and len(said) == len(gold)):
        return Agreement.SAME
    few, many = sorted((said, gold), key=len)
    if len(few) < len(many):
        is_close = len(few) == 1 and (few[0] in many or many[0] < few[0] < many[-1])
    elif is_converted:
        is_close = all(math.isclose(one, other, rel_tol=0.02) for one, other in zip(said, gold, strict=True))
    else:
        is_count = all(number == round(number) and abs(number) < 10_000 for number in said + gold)
        rounded = [{float(f"{number:.{digits}g}") for digits in range(2, 10)} for number in said + gold]
        is_close = not is_count and len(few) == 1 and (said[0] in rounded[1] or gold[0] in rounded[0])
    return Agreement.CLOSE if is_close else Agreement.DIFFERENT
