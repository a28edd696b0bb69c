"""Chooses the source of questions, and samples from it."""

import hashlib
import os
from numbers import Integral
from pathlib import Path

from wack_lens.errors import WackError
from wack_lens.questions.hub import PAPER_DATASETS, PAPER_LIMIT, hub_questions
from wack_lens.questions.layout import Layout
from wack_lens.questions.question import Question
from wack_lens.questions.records import from_rows
from wack_lens.questions.tables import file_format, read_table

_UNREAD_SUFFIXES = {".xlsx", ".xls", ".ods", ".txt", ".zip", ".gz", ".yaml", ".yml", ".pkl"}


def load_questions(
    source: str | os.PathLike[str] | None = None,
    *,
    limit: int | None = None,
    seed: int = 0,
    question_column: str | None = None,
    answer_column: str | None = None,
    split: str | None = None,
    config: str | None = None,
) -> list[Question]:
    """Loads distinct questions with their gold answers.

    Parameters
    ----------
    source
        "builtin" (the default), "triviaqa", "nq", the path of a file, or the name of a Hub dataset.
    limit
        The size of a random sample. A smaller limit gives the beginning of a larger one. Without it,
        "triviaqa" and "nq" give 30,000 questions, and the other sources give all theirs, in order.
    seed
        Chooses the sample, which does not depend on the order of the rows.
    question_column, answer_column
        The columns to read, where they have unusual names. A dotted name, such as "answer.value", reaches
        into a record.
    split, config
        Those of a Hub dataset. The split is "train" by default.

    Returns
    -------
    list of Question
        A repeated question appears once.

    Examples
    --------
    >>> len(load_questions(limit=200))
    200
    """
    if limit is not None and (not isinstance(limit, Integral) or limit < 1):
        raise WackError(f"The limit must be a whole number of at least 1, not {limit!r}.")
    if source is None:
        source = "builtin"
    if not isinstance(source, str | os.PathLike) or source == "":
        raise WackError(f"The source of questions must be a name or a path, not {source!r:.60}.")
    name = source.lower() if isinstance(source, str) else None
    layout = Layout(question_column, answer_column)

    if name == "builtin":
        if question_column or answer_column or split or config:
            raise WackError("The built-in questions have no columns, splits or configurations to choose.")
        from wack_lens.questions.builtin import builtin_questions

        questions = list(builtin_questions())
    elif name in PAPER_DATASETS:
        questions = hub_questions(name, layout, split, config)
        limit = limit or PAPER_LIMIT
    elif _means_file(source):
        if split or config:
            raise WackError(f"{source} is a file, which has no splits or configurations to choose.")
        table = read_table(Path(source), layout.wanted)
        questions = from_rows(table.rows, layout, Path(source), table.unit)
    else:
        questions = hub_questions(os.path.expanduser(source), layout, split, config)  # noqa: PTH111

    if limit is None:
        return questions
    return sorted(questions, key=lambda q: hashlib.sha256(f"{seed}:{q.id}".encode()).digest())[:limit]


def _means_file(source: str | os.PathLike[str]) -> bool:
    """Returns whether the source is a file, or a mistyped path that should not be looked up on the Hub."""
    path = Path(source).expanduser()
    if path.is_dir():
        return False
    if not isinstance(source, str) or path.exists() or file_format(path):
        return True
    looks_like_path = source.startswith((".", "/", "~")) or len(path.parts) > 2
    return looks_like_path or path.suffix.lower() in _UNREAD_SUFFIXES
