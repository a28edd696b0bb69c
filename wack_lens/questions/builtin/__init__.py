"""The built-in questions, derived from fact packages when first asked for."""

from functools import cache
from itertools import chain

from wack_lens.matching import match
from wack_lens.questions.builtin import arithmetic, cities, countries, languages, science
from wack_lens.questions.question import Question, deduplicate


@cache
def builtin_questions() -> tuple[Question, ...]:
    """Every built-in question, relation by relation. None holds its own answer.

    Subjects are capitalised, so that the `typos` setting takes them for names and leaves them alone.
    """
    topics = (countries, cities, languages, science, arithmetic)
    questions = deduplicate(chain.from_iterable(topic.questions() for topic in topics))
    return tuple(question for question in questions if not _gives_itself_away(question))


def _gives_itself_away(question: Question) -> bool:
    # Inside a word counts too ("Tunis" in "Tunisia"), except for golds as short as a number.
    return any(
        match(question.question, [gold], "substring" if len(gold) > 3 else "words")
        for gold in question.answers
    )
