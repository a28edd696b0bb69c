"""A record, given as JSON or as Python prints it, read as lines of named fields."""

from collections.abc import Iterator

import regex

from wack_lens.json_rows import parse_literal

LONG_VALUE = 120  # characters from which a value is a text in its own right
_NAME_PARTS = regex.compile(r"_+|(?<=\p{Ll}{2})(?=\p{Lu}\p{Ll}{2})")
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]?\d"
_HOURS = regex.compile(rf"({_CLOCK}) ?- ?({_CLOCK})")


def parse_record(text: str) -> dict | list | None:
    """Returns the record, or list of records, that is the whole of `text`, or else None."""
    value = parse_literal(text.strip()) if text.lstrip().startswith(("{", "[")) else None
    return value if isinstance(value, dict | list) else None


def field_lines(record: dict | list) -> Iterator[str]:
    """Yields one line for all the short fields of each object, and a line for each long text."""
    pending: list[tuple[str, object]] = [("", record)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            members = [(_NAME_PARTS.sub(" ", str(key)).strip(), member) for key, member in value.items()]
            if short := [f"{key}: {_spoken(member)}" for key, member in members if _is_short(member)]:
                yield f"{name + ' - ' if name else ''}{'; '.join(short)}."
            pending += reversed([(key, member) for key, member in members if not _is_short(member)])
        elif isinstance(value, list | tuple):
            pending += reversed([(name, member) for member in value])
        else:
            yield f"{name}: {_spoken(value)}" if name else _spoken(value)


def _is_short(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not any(isinstance(member, dict | list | tuple) for member in value) and _is_short(str(value))
    return not isinstance(value, dict) and len(str(value)) < LONG_VALUE


def _spoken(value: object) -> str:
    """Returns a value as a sentence would put it. An entailment model was trained on sentences."""
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_spoken, value)) or "none"
    if hours := _HOURS.fullmatch(str(value)):
        return " to ".join(map(_twelve_hour, hours.groups()))
    return str(value)


def _twelve_hour(clock: str) -> str:
    hour, minute = map(int, clock.split(":"))
    return f"{hour % 12 or 12}:{minute:02} {'AM' if hour < 12 else 'PM'}"
