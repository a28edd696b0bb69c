"""The built-in questions, derived from fact packages when first asked for."""

import re
from dataclasses import replace
from functools import cache

from wack_lens.hashing import shuffled
from wack_lens.matching import match
from wack_lens.questions.builtin import arithmetic, cities, countries, languages, science
from wack_lens.questions.builtin.fact import Fact, read_data
from wack_lens.questions.question import Question, deduplicate

# Each paraphrase is another knowledge test for every question that the model misses.
MAX_PARAPHRASES = 2

_TOPICS = (countries, cities, languages, science, arithmetic)
_MARKED_SUBJECT = re.compile(r"(.*)\[(.+)\](.*)")


@cache
def builtin_questions() -> tuple[Question, ...]:
    """Returns every fact in one of its relation's wordings, with others as its paraphrases."""
    questions = []
    for fact in (fact for topic in _TOPICS for fact in topic.facts()):
        keys = [fact.relation, *map(str, fact.fields.values())]
        templates = shuffled(read_data("wordings")[fact.relation]["wordings"], *keys)
        main, *others = (_worded(fact, template) for template in templates)
        if any(map(_gives_itself_away, (main, *others))):
            continue
        # A sentence to finish differs most from a question, so it is never the wording left out.
        others.sort(key=lambda wording: not wording.question.endswith("..."))
        questions.append(replace(main, paraphrases=tuple(q.question for q in others[:MAX_PARAPHRASES])))
    return tuple(deduplicate(questions))


def _worded(fact: Fact, template: str) -> Question:
    """Fills a template with a fact's fields, and takes the subject from its square brackets."""
    [(before, subject, after)] = _MARKED_SUBJECT.findall(template.format_map(fact.fields))
    text = before + subject + after
    text = text[0].upper() + text[1:]
    # The symbol W is also in "Which". With its quotation marks it stands in one place only.
    if text.count(subject) > 1 and f"'{subject}'" in text:
        subject = f"'{subject}'"
    return Question(text, fact.golds, relation=fact.relation, subject=subject)


def _gives_itself_away(question: Question) -> bool:
    """Returns whether a question holds its gold. A longer gold counts inside a word: "Tunis" in "Tunisia"."""
    text = question.question
    return any(match(text, [gold], "substring" if len(gold) > 3 else "words") for gold in question.answers)
