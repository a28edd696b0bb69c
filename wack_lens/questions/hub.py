"""Loads questions from Hugging Face datasets. TriviaQA and NQ are prepared as in the WACK paper."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from wack_lens.errors import WackError
from wack_lens.questions.columns import find, fold_header, require
from wack_lens.questions.layout import OPTIONAL_COLUMNS, Layout
from wack_lens.questions.multiple_choice import CHOICE_COLUMN
from wack_lens.questions.question import Question
from wack_lens.questions.records import from_rows
from wack_lens.questions.values import as_text

# Repository and configuration. rc.nocontext is TriviaQA without its gigabytes of evidence documents.
PAPER_DATASETS: dict[str, tuple[str, str | None]] = {
    "triviaqa": ("mandarjoshi/trivia_qa", "rc.nocontext"),
    "nq": ("google-research-datasets/nq_open", None),
}
PAPER_LIMIT = 30_000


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
