"""Parses CSV and TSV as spreadsheets and scripts write them."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

from wack_lens.errors import WackError
from wack_lens.questions.columns import Wanted, find, fold, fold_header

MAX_TITLE_LINES = 50


def delimited_rows(
    text: str, wanted: Wanted, usual_delimiter: str
) -> tuple[list[tuple[int, dict[str, Any]]], list[str]]:
    """Returns the rows below the header, each with its line number, and the header's names."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text).readlines()
    if not text.strip():
        return [], []
    start, delimiter, header = _find_header(lines, wanted, usual_delimiter)
    names = fold_header(header, wanted)
    while names and not names[-1]:
        names.pop()
    if not all(find(group, names) for group in wanted):
        return [], names
    # "a, b" in the header shows that the space belongs to the delimiter, not to the cells.
    spaced = len(names) > 1 and all(name.startswith(" ") for name in header[1 : len(names)])
    quoting = csv.QUOTE_NONE if delimiter == "\t" and _has_bare_quotes(lines[start:]) else csv.QUOTE_MINIMAL
    rows = []
    dialect = {"delimiter": delimiter, "skipinitialspace": spaced, "quoting": quoting}
    for number, cells in _records(lines, start + 1, len(header), dialect):
        repeats_header = len(names) > 1 and [fold(cell) for cell in cells[: len(names)]] == names
        if repeats_header or not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise WackError(
                f"Line {number} has {len(cells)} cells under a header of {len(names)}; "
                f"put double quotes around a cell that holds {delimiter!r}."
            )
        rows.append((number, {name: cell for name, cell in zip(names, cells, strict=False) if name}))
    return rows, [name for name in names if name]


def _find_header(lines: list[str], wanted: Wanted, usual_delimiter: str) -> tuple[int, str, list[str]]:
    """Returns the header's index among the lines, the delimiter, and the header's cells.

    The header is the first line that has all the wanted columns under some delimiter. If none has, the line
    that comes closest is returned, so that the error can list its columns.
    """
    readings = []
    for index, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        for delimiter in dict.fromkeys([usual_delimiter, ",", ";", "\t", "|"]):
            cells = next(csv.reader([line], delimiter=delimiter), [])
            cells = [cell.replace('"', "") for cell in cells]
            names = {fold(cell) for cell in cells} - {""}
            found = sum(find(group, names) is not None for group in wanted)
            if names and found == len(wanted):
                return index, delimiter, cells
            readings.append(((found, min(len(names), 2)), (index, delimiter, cells)))
    return max(readings, key=lambda reading: reading[0])[1]


def _has_bare_quotes(lines: list[str]) -> bool:
    """Returns whether quotation marks are plain text here, as in TSV that was joined without quoting."""
    try:
        for _ in csv.reader(lines, delimiter="\t", strict=True):
            pass
    except csv.Error:
        return len({line.count("\t") for line in lines if line.strip()}) == 1
    return False


def _records(
    lines: list[str], start: int, width: int, dialect: dict[str, Any]
) -> Iterator[tuple[int, list[str]]]:
    """Yields the cells of each record with its line number.

    Two stray quotation marks make one cell of all the lines between them. If those lines each look like a
    row, they are read as rows in TSV, and get a warning in CSV.
    """
    reader = csv.reader(lines[start:], strict=True, **dialect)
    number = start + 1
    try:
        for cells in reader:
            spanned = lines[number - 1 : start + reader.line_num]
            pieces = [line.rstrip("\n").split(dialect["delimiter"]) for line in spanned]
            n_lines = sum(bool(line.strip()) for line in spanned)
            swallows_rows = width > 1 and n_lines > 1 and sum(len(row) == width for row in pieces) == n_lines
            if swallows_rows and dialect["delimiter"] == "\t":
                yield from enumerate(pieces, number)
            else:
                # Commas are common in a cell of several lines, so it takes more lines, or an inch mark.
                if swallows_rows and (len(spanned) > 2 or re.search(r'\d"', spanned[-1])):
                    warnings.warn(
                        f"Lines {number} to {number + len(spanned) - 1} are read as one row. If they are "
                        f"several, line {number} has a stray quotation mark.",
                        stacklevel=2,
                    )
                yield number, cells
            number = start + reader.line_num + 1
    except csv.Error:
        raise WackError(
            f'Line {number} has a quoted cell that is not closed properly; inside one, write " as "".'
        ) from None
