"""Questions that come without golds."""

from pathlib import Path

from wack_lens.errors import WackError
from wack_lens.questions.question import MAX_QUESTION_CHARS, clean_text
from wack_lens.questions.tables import read_rows, read_text


def read_bare_questions(path: Path) -> list[str]:
    """The lines of a .txt file, or the `question` column of any other, cleaned as a `Question` is."""
    is_table = path.suffix.lower() != ".txt"
    if is_table:
        cells = [(line, row["question"]) for line, row in read_rows(path, ["question"])]
    else:
        cells = list(enumerate(read_text(path, by_line=True).split("\n"), 1))
    questions = []
    for line, cell in cells:
        try:
            if text := clean_text(cell, "question", MAX_QUESTION_CHARS):
                questions.append(text)
            elif is_table:
                raise WackError("The question is missing.")
        except WackError as error:
            raise WackError(f"{path}, line {line}: {error}") from None
    if not questions:
        raise WackError(f"{path} has no questions.")
    return questions
