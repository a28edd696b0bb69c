"""Prints lines and tables to the terminal.

Much of what we print is someone else's text: a question, an answer or a file name. It is always shown as
plain text. It is never read as markup, and its control characters never reach the terminal.
"""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

# Control characters other than tab and newline, and lone surrogates, which no encoding can write.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Returns `text` with each control character spelt out, as in `\x1b`. Tabs and line breaks are kept."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def console(*, stderr: bool = False) -> Console:
    """Returns a rich console that reads no markup. Use it to print styled text, made with `printable`."""
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def say(*lines: str | None, stderr: bool = False) -> None:
    """Prints each of `lines` without wrapping it, and skips those that are None."""
    for line in lines:
        if line is not None:
            console(stderr=stderr).print(printable(line), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> None:
    """Prints a table. The first `text_columns` columns are aligned left, and the rest, numbers, right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        is_text = index < text_columns
        table.add_column(printable(heading), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console().print(table)
