"""Loads questions: built in, from a file, or from Hugging Face. It can draw a sample of them.

TriviaQA and NQ are prepared as in the WACK paper.
"""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from wack_lens.errors import WackError
from wack_lens.questions.columns import as_text, find, fold_header, require
from wack_lens.questions.layout import CHOICE_COLUMN, OPTIONAL_COLUMNS, Layout
from wack_lens.questions.question import Question
from wack_lens.questions.records import from_rows
from wack_lens.questions.tables import file_format, read_table

_UNREAD_SUFFIXES = {".xlsx", ".xls", ".ods", ".txt", ".zip", ".gz", ".yaml", ".yml", ".pkl"}

# Repository and configuration. rc.nocontext is TriviaQA without its gigabytes of evidence documents.
PAPER_DATASETS: dict[str, tuple[str, str | None]] = {
    "triviaqa": ("mandarjoshi/trivia_qa", "rc.nocontext"),
    "nq": ("google-research-datasets/nq_open", None),
}
PAPER_LIMIT = 30_000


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


def hub_questions(name: str, layout: Layout, split: str | None, config: str | None) -> list[Question]:
    """Returns the distinct questions of one split, "train" unless another is named."""
    repository, usual_config = PAPER_DATASETS.get(name, (name, None))
    split = split or "train"
    rows = _rows(_load(repository, config or usual_config, split), layout, repository)
    if name == "nq":
        # A longer list may hold the parts of one answer, and then no one item is right.
        rows = ((number, row) for number, row in rows if len(row.get("answer") or ()) <= 1)
    questions = from_rows(list(rows), layout, f"{repository} ({split})", "row")
    if name == "nq":
        questions = [replace(q, question=q.question.removesuffix("?") + "?") for q in questions]
    return list(map(_with_lower_case, questions)) if name in PAPER_DATASETS else questions


def _with_lower_case(question: Question) -> Question:
    """Adds the lower case of each gold in capitals, which takes fewer tokens and so may fit in an answer."""
    lowered = tuple(gold.lower() for gold in question.answers if gold.isupper())
    return replace(question, answers=question.answers + lowered) if lowered else question


def _load(repository: str, config: str | None, split: str) -> Any:
    import datasets

    try:
        return datasets.load_dataset(repository, config, split=split, trust_remote_code=False)
    # The failures of datasets, the Hub client and its HTTP library have no common base.
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400].removesuffix(".")
        failure = f"{repository!r} is not a file, and loading it as a dataset failed"
        raise WackError(f"{failure}: {cause or type(error).__name__}.") from error


def _rows(dataset: Any, layout: Layout, repository: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the numbered rows of a dataset, with only the columns that a question needs, as text."""
    names = dict(zip(fold_header(dataset.column_names, layout.wanted), dataset.column_names, strict=True))
    require(layout.wanted, names, repository)
    # Other columns may hold whole documents or images, which are never decoded.
    paths = {find([name], names) for name in (*layout.wanted[0], *layout.wanted[1], *OPTIONAL_COLUMNS)}
    heads = paths | {path.split(".")[0] for path in paths if path}
    used = {name: column for name, column in names.items() if name in heads or CHOICE_COLUMN.fullmatch(name)}
    classes = {name: getattr(dataset.features[column], "names", None) for name, column in used.items()}
    for number, cells in enumerate(dataset.select_columns(list(used.values())).to_list(), 1):
        row = {name: cells[column] for name, column in used.items()}
        for name, labels in classes.items():
            if labels:  # A ClassLabel stores an index, and -1 for no label.
                row[name] = labels[row[name]] if row[name] not in {None, -1} else None
        yield number, as_text(row)
