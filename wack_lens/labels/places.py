"""The named positions of a labelled row."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from wack_lens.engine.positions import Located
from wack_lens.errors import WackError
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.prompt import Range
from wack_lens.replies import final_answer

DEFAULT_POSITIONS = ("pre", "post")
QUESTION_POSITION = "question_mean"  # where a run reads a question, whether or not it has a subject
BEFORE_ANSWER = ("subject", "question_mean", "question_end", "pre")
POSITIONS = (*BEFORE_ANSWER, "answer_first", "answer_exact", "post")  # in the order of the text
_SHOT_ANSWER = re.compile(r"\nanswer: .*")
_WORD = re.compile(r"\w+(?:[-'’.,]\w+)*")


def as_row_positions(positions: str | Sequence[str]) -> list[str]:
    """Returns the named positions in the order of the text, or raises for an unknown one."""
    listed = [positions] if isinstance(positions, str) else list(positions)
    if not listed or set(listed) - set(POSITIONS):
        raise WackError(f"A labelled row has the positions {', '.join(POSITIONS)}, not {listed!r:.60}.")
    return [name for name in POSITIONS if name in listed]


def locate_rows(tokens: Tokens, rows: Sequence[LabelRow]) -> list[Located]:
    """Returns the rows' prompts with the places `pre`, `question`, `question_end` and `subject`."""
    prompts = [tokens.as_prompt(prompt_of(row)) for row in rows]
    located = []
    for row, prompt, ids in zip(rows, prompts, tokens.encode(prompts), strict=True):
        places: dict[str, object] = {"pre": -1}
        if prompt.question:
            start, end = prompt.question
            places |= {"question": (start, end), "question_end": (end - 1, end)}
            if row.subject:  # typos keep every word's length, so it lies where it does in the plain question
                start += _subject_start(row.question, row.subject)
                places["subject"] = (start, start + len(row.subject))
        located.append(Located(ids, f"The prompt for {row.question[:60]!r}", tokens, prompt, places))
    return located


def _subject_start(question: str, subject: str) -> int:
    found = _whole_words(subject).search(question)
    return found.start() if found else question.find(subject)


def _whole_words(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")


def first_mention(place: str, row: LabelRow, prompt: Located) -> list[int]:
    """Returns the tokens at which the "question" or the "subject" is scored, or none if the row lacks it.

    That is where it first stands after the last shot. A model finds any name likely once a passage has just
    used it, so a second mention would not show how familiar the name is.
    """
    if place not in prompt.places:
        return []
    asked, text = prompt.places["question"][0], row.prompt
    shots_end = max((shot.end() for shot in _SHOT_ANSWER.finditer(text, 0, asked)), default=0)
    if earlier := _whole_words(getattr(row, place)).search(text, shots_end, asked):
        prompt = replace(prompt, places={place: earlier.span()})
    return [at for at in prompt.indices(place) if at]  # nothing predicts a prompt's very first token


def tokens_at(position: str, row: LabelRow, prompt: Located) -> list[int]:
    """Returns the tokens whose states a position averages, as indices into the prompt and its answer."""
    if position == "question_mean":
        return prompt.indices("question")
    return [_token_at(position, row, prompt)]


def _token_at(position: str, row: LabelRow, prompt: Located) -> int:
    """Returns the one token at which a position is read. A place of several tokens is read at its last."""
    answer, last = row.tokens or (), len(prompt.tokens) - 1
    if position == "subject" and not row.subject:
        position = "question_end"  # keeps the store rectangular; sweeps leave these rows out at `subject`
    if position in BEFORE_ANSWER:
        return prompt.indices(position)[-1]
    if position == "post" or not answer:
        return last + len(answer)
    texts = [prompt.tokenizer.decode(answer[:count]) for count in range(1, len(answer) + 1)]
    end = len(texts[-1]) - len(texts[-1].lstrip()) + 1
    if position == "answer_exact":
        end = claim(row.question, texts[-1])[1]
    return last + next((count for count, text in enumerate(texts, 1) if len(text) >= end), len(answer))


def claim(question: str, answer: str) -> Range:
    """Returns where a reply gives its answer: the first asserted name or number that the question lacks.

    It never looks at the gold, or the position itself would tell right answers from wrong ones.
    """
    asked = {word.casefold() for word in _WORD.findall(question)}
    asserted = {word.casefold() for word in _WORD.findall(final_answer(answer, question) or answer)}
    words = list(_WORD.finditer(answer, answer.rfind("</think>") + 1))

    def is_new(word: re.Match[str]) -> bool:
        return word[0].casefold() in asserted - asked - ENGLISH_STOP_WORDS

    def is_name(word: re.Match[str]) -> bool:
        return is_new(word) and not word[0].islower()

    for test in (is_name, is_new):
        for passes, run in groupby(words, test):
            if passes:
                first, *rest = run
                end = first.end()
                for word in rest:
                    if answer[end : word.start()].strip(" "):  # punctuation or a new line ends a name
                        break
                    end = word.end()
                return first.start(), end
    return 0, len(answer.rstrip(". \n")) or len(answer)
