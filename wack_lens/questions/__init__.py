"""Questions with their gold answers: built in, from a file, or from the Hugging Face Hub."""

from wack_lens.questions.load import load_questions
from wack_lens.questions.question import Question
from wack_lens.questions.records import as_questions

__all__ = ["Question", "as_questions", "load_questions"]
