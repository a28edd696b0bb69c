"""The built-in questions, derived from fact packages when first asked for."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from wack_lens.hashing import shuffled
from wack_lens.matching import match
from wack_lens.questions.builtin import arithmetic, cities, countries, languages, science
from wack_lens.questions.builtin.fact import Fact
from wack_lens.questions.question import Question, deduplicate

# Each paraphrase is another knowledge test for every question that the model misses.
MAX_PARAPHRASES = 2

_MARKED_SUBJECT = re.compile(r"(.*)\[(.+)\](.*)")


@cache
def builtin_questions() -> tuple[Question, ...]:
    """Every fact in one of its relation's wordings, with others as its paraphrases."""
    questions = []
    for fact in _facts():
        keys = [fact.relation, *map(str, fact.fields.values())]
        templates = shuffled(_templates()[fact.relation]["wordings"], *keys)
        wordings = (_worded(fact, template) for template in templates)
        main, *others = (wording for wording in wordings if not _gives_itself_away(wording))
        # A sentence to finish differs most from a question, so it is never the wording left out.
        others.sort(key=lambda wording: not wording.question.endswith("..."))
        questions.append(replace(main, paraphrases=tuple(q.question for q in others[:MAX_PARAPHRASES])))
    return tuple(deduplicate(questions))


@cache
def first_builtin_questions() -> tuple[Question, ...]:
    """The same facts with one wording a relation. Stored runs depend on their every character."""
    return tuple(deduplicate(map(_first_wording, _facts())))


def _facts() -> Iterator[Fact]:
    for topic in (countries, cities, languages, science, arithmetic):
        yield from (fact for fact in topic.facts() if not _gives_itself_away(_first_wording(fact)))


@cache
def _templates() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("wordings.toml").read_text(encoding="utf-8"))


def _first_wording(fact: Fact) -> Question:
    return _worded(fact, _templates()[fact.relation]["first"])


def _worded(fact: Fact, template: str) -> Question:
    [(before, subject, after)] = _MARKED_SUBJECT.findall(template.format_map(fact.fields))
    text = before + subject + after
    text = text[0].upper() + text[1:]
    # The symbol W is also in "Which". With its quotation marks it stands in one place only.
    if text.count(subject) > 1 and f"'{subject}'" in text:
        subject = f"'{subject}'"
    return Question(text, fact.golds, relation=fact.relation, subject=subject)


def _gives_itself_away(question: Question) -> bool:
    # Inside a word counts too ("Tunis" in "Tunisia"), except for golds as short as a number.
    return any(
        match(question.question, [gold], "substring" if len(gold) > 3 else "words")
        for gold in question.answers
    )
