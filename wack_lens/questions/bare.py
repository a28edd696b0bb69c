"""Reads questions that come without gold answers."""

from pathlib import Path

from wack_lens.errors import WackError, located
from wack_lens.questions.question import MAX_QUESTION_CHARS, clean_text
from wack_lens.questions.tables import read_rows, read_text


def read_bare_questions(path: Path) -> list[str]:
    """Returns the lines of a .txt file, or the `question` column of a table, cleaned as a `Question` is."""
    is_table = path.suffix.lower() != ".txt"
    if is_table:
        cells = [(place, row["question"]) for place, row in read_rows(path, ["question"])]
    else:
        cells = [(f"line {n}", line) for n, line in enumerate(read_text(path, by_line=True).split("\n"), 1)]
    questions = []
    for place, cell in cells:
        with located(f"{path}, {place}"):
            if text := clean_text(cell, "question", MAX_QUESTION_CHARS):
                questions.append(text)
            elif is_table:
                raise WackError("The question is missing.")
    if not questions:
        raise WackError(f"{path} has no questions.")
    return questions
