"""Questions that come without golds."""

from pathlib import Path

from wack_lens.errors import WackError
from wack_lens.questions.tables import read_rows, read_text


def read_bare_questions(path: Path) -> list[str]:
    """The lines of a .txt file, or the `question` column of any other."""
    if path.suffix.lower() == ".txt":
        lines = [line.strip() for line in read_text(path, by_line=True).split("\n") if line.strip()]
        if not lines:
            raise WackError(f"{path} has no questions.")
        return lines
    rows = read_rows(path, ["question"])
    for line, row in rows:
        if not isinstance(row["question"], str) or not row["question"].strip():
            raise WackError(f"{path}, line {line}: the question is missing or is not text.")
    return [row["question"].strip() for _, row in rows]
