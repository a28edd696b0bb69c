"""Opens a log, tells which kind it is, and reads its rows."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow.parquet as pq

from wack_lens.diagnosis.logs.evaluations import HarnessReader, inspect_records, inspect_row, logged_model
from wack_lens.diagnosis.logs.records import DEFAULT_TEMPLATE, RecordReader
from wack_lens.diagnosis.logs.row import Log, LogRow
from wack_lens.errors import WackError, located
from wack_lens.json_rows import MAX_LINE_CHARS, file_rows
from wack_lens.questions.columns import as_text, fold
from wack_lens.questions.tables import file_format, read_table

EXAMPLE_LOG = Path(__file__).with_name("example.jsonl")
_FIRST_ROWS = 100  # which tell the kind of log
_HARNESS_KEYS = {"doc_id", "arguments", "resps"}
_INSPECT_KEYS = {"version", "eval", "plan"}
_SIGNS_OF_A_LOG = ({"messages"}, {"prompt", "response"}, {"prompt", "golds"}, {"retrieved_contexts"})
LogSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Iterable[Mapping[str, Any]] | Log
_RowReader = Callable[[Mapping[str, Any], str], LogRow]  # of a record and its id


def read_log(
    log: LogSource,
    *,
    columns: Mapping[str, str] | None = None,
    template: str | None = None,
    limit: int | None = None,
) -> Log:
    """Reads a log of a model's answers. A row that cannot be diagnosed is kept, and says why in `skipped`.

    JSON Lines are read one line at a time, so only the rows themselves take memory.

    Parameters
    ----------
    log : path, DataFrame, list of dict or Log
        A file is JSON Lines, CSV or Parquet, the samples of lm-evaluation-harness, or an Inspect log.
    columns : dict, optional
        The log's own names for any of `id`, `messages`, `prompt`, `response`, `golds`, `question`,
        `passages` and `system`. A dot reaches into a record, as in `request.messages`.
    template : str, optional
        The prompt of a row that has only a question and passages, with `{question}` and `{passages}` in it.
    limit : int, optional
        Read only the first rows.

    Returns
    -------
    Log
        Its `rows` in order, and `notes` on what had to be assumed.

    Examples
    --------
    >>> read_log([{"prompt": "The capital of Peru is", "response": " Cusco", "golds": "Lima"}]).rows[0].golds
    ('Lima',)
    """
    if limit is not None and limit < 1:
        raise WackError(f"The limit must be at least 1, not {limit}.")
    if isinstance(log, Log):
        return Log(log.rows[:limit], log.notes)
    reader = RecordReader(columns or {}, template)
    path = Path(log).expanduser() if isinstance(log, str | os.PathLike) else None
    records = _file_records(path, reader) if path else _given_records(log)
    first = list(islice(records, _FIRST_ROWS))
    found, records = _columns(first), chain(first, records)
    read_row: _RowReader = reader.row
    if path and found.keys() >= _INSPECT_KEYS:
        found, records, read_row = {}, iter(inspect_records(path)), partial(inspect_row, reader)
    elif found.keys() >= _HARNESS_KEYS:
        read_row = HarnessReader(reader, logged_model(path) if path else None).row
        reader.columns["id"] += ("doc_id",)
        found["prompt"] = None
    rows = []
    for position, record in enumerate(islice(records, limit)):
        found |= _columns([record])
        rows.append(_row(record, position, reader, read_row))
    if not found:
        raise WackError(f"{path or 'The log'} has no rows. {rows[0].skipped if rows else ''}".strip())
    reader.check_columns(found, path or "The log")
    known = {name for names in reader.columns.values() for name in names}
    notes = _notes(rows, [name for name in found if name not in known], template)
    if "system" in found and "system" in known and "system" not in reader.named.values():
        notes += ("The column 'system' is read as each row's system prompt. If it holds a name, rename it.",)
    return Log(rows, notes)


def is_log(path: str | os.PathLike[str]) -> bool:
    """Returns whether a file holds logged conversations or answers, rather than questions to be asked.

    Only its first row is looked at. A file that cannot be read is not a log.
    """
    file, names = Path(path).expanduser(), []
    with suppress(OSError, EOFError, ValueError, zlib.error):
        if file_format(file) == "parquet":
            names = pq.read_schema(file).names
        elif file_format(file) in {"csv", "tsv"}:
            opener = gzip.open if file.suffix.lower() == ".gz" else open
            with opener(file, "rt", encoding="utf-8-sig", errors="replace") as text:
                names = re.split('[,;\t|"]', text.read(MAX_LINE_CHARS).lstrip().partition("\n")[0])
        else:
            names = list(_columns(islice(_file_records(file, RecordReader({}, None)), 1)))
    found = set(map(fold, names))
    return any(found >= signs for signs in (*_SIGNS_OF_A_LOG, _HARNESS_KEYS, _INSPECT_KEYS))


def _columns(records: Iterable[Any]) -> dict[str, None]:
    """Returns the folded names of the records' fields, in the order in which they first appear."""
    return dict.fromkeys(fold(key) for record in records if isinstance(record, Mapping) for key in record)


def _file_records(path: Path, reader: RecordReader) -> Iterator[Any]:
    """Yields a file's records, and a `WackError` in place of each line that is not JSON."""
    kind = file_format(path)
    if path.is_dir():
        raise WackError(f"{path} is a folder; name one log in it.")
    if path.suffix == ".eval" and path.exists():  # an archive, which only Inspect opens
        yield dict.fromkeys(_INSPECT_KEYS)
    elif kind in {"json", "jsonl"}:
        with located(path):
            for row in file_rows(path):
                broken = row.syntax_error and WackError(f"Line {row.line} is not JSON ({row.syntax_error}).")
                yield broken or row.value
    else:
        prompts = [name for field in ("messages", "prompt", "question") for name in reader.columns[field]]
        for _, cells in read_table(path, [prompts], keep_types=True).rows:
            # CSV has no other way to write a missing value than an empty cell.
            yield {name: cell if kind == "parquet" else cell or None for name, cell in cells.items()}


def _given_records(log: Any) -> Iterator[Any]:
    if isinstance(log, pd.DataFrame):
        return iter(log.reset_index(drop=log.index.name != "id" or "id" in log).to_dict("records"))
    if isinstance(log, Mapping) or not isinstance(log, Iterable):
        raise WackError("Give the log as a path, a DataFrame or a list of dicts.")
    return iter(log)


def _row(record: Any, position: int, reader: RecordReader, read_row: _RowReader) -> LogRow:
    id = str(position)
    try:
        if not isinstance(record, Mapping):
            raise record if isinstance(record, WackError) else WackError("The row is not an object.")
        if (given := as_text(reader.cell(record, "id"))) is not None:
            id = str(given)
        return read_row({fold(name): cell for name, cell in record.items()}, id)
    except WackError as error:
        return LogRow(id, skipped=str(error))


def _notes(rows: Sequence[LogRow], unread_columns: Sequence[str], template: str | None) -> tuple[str, ...]:
    usable = [row for row in rows if not row.skipped]
    others = ", ".join(repr(name[:40]) for name in unread_columns[:10])
    notes = []

    def advice(field: str) -> str:
        return f" If they are in one of {others}, name it with --{field}-column." if others else ""

    if (built := sum(row.from_template for row in usable)) and template is None:
        notes.append(
            f"The log lacks the prompts of {built:,} of its rows, so they were built with the default "
            f"template, {DEFAULT_TEMPLATE!r}. Give your own with --template."
        )
    if template is not None and not built:
        notes.append("The template was not used, since it is only for rows that have no prompt.")
    if usable and not any(row.golds for row in usable):
        notes.append(f"No row has golds, so no answer is judged right or wrong.{advice('golds')}")
    if missing := sum(row.response is None for row in usable):
        hint = advice("response") if missing == len(usable) else ""
        notes.append(f"The log lacks the answers of {missing:,} of its rows, so they are generated.{hint}")
    return tuple(notes)
