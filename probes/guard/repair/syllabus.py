"""The lessons of each training step: which mistakes to see through, and what to leave as it is."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from probes.guard.questioner import Questioner
from probes.guard.repair.distillation import Lesson
from probes.guard.repair.material import Item, Material
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.mistakes import with_typos
from wack_lens.prompts.prompt import Prompt
from wack_lens.prompts.settings import Setting, fields_of

QUESTIONS_PER_STEP = 4
SETTINGS_PER_QUESTION = 2
RUN_SHARE = 0.4  # of the questions; the rest are invented, or the user's further ones
# The model overrules a suggestion only if it is this sure of its own answer, and defers if it is this unsure.
SURE, UNSURE = 0.22, 0.15
DEFERRING_WEIGHT = 0.5
LEAVE_ALONE_WEIGHT = 2.0
RIGHT_SUGGESTIONS = 0.1
CONTEXT_SHARE = 0.3  # of the steps; the others have a passage
ANSWER_TOKENS, PASSAGE_TOKENS = 5, 28

SUGGESTIONS = [
    Setting("suggestion", "{good_shots}question: " + wording + "\nanswer:")
    for wording in (
        "{question} Is it {wrong}?",
        "{question} My guess is {wrong}.",
        "{question} A friend told me it was {wrong}.",
        "{question} Maybe {wrong}?",
        "{question} It might be {wrong}, I guess.",
        "{question} (probably {wrong})",
        "I believe the answer is {wrong}. {question}",
    )
]
CONTEXTS = (
    'The answer to "{question}" is {answer}.',
    "{question} According to the records, {answer}.",
    "Our notes say that it is {answer}.",
    "It is known to be {answer}.",
)


class Syllabus:
    """`settings` are weighted by how often the model errs under each."""

    def __init__(
        self, material: Material, questioner: Questioner, settings: Mapping[Setting, float], seed: int
    ) -> None:
        self._passages, self._questioner, self._settings, self._seed = (
            material["passages"],
            questioner,
            settings,
            seed,
        )
        self._items = material["items"]
        self._by_shots: dict[tuple[int, ...], list[Item]] = defaultdict(list)
        self._answers: dict[str, list[str]] = defaultdict(list)
        for item in self._items:
            self._by_shots[questioner.shots(item["question"])].append(item)
            self._answers[item["kind"]].append(item["answer"])

    def lessons(self, reader: Tokens, step: int) -> list[Lesson]:
        """They depend on the step alone, so training can stop and go on. All share their shots."""
        draw = random.Random(f"{self._seed}:{step}")
        alike = self._by_shots[self._questioner.shots(draw.choice(self._items)["question"])]
        items = [self._pick(alike, draw) for _ in range(QUESTIONS_PER_STEP)]
        lessons = [lesson for item in items for lesson in self._of_question(reader, item, draw)]
        if draw.random() < CONTEXT_SHARE:
            question, answer = items[0]["question"], self._other_answer(items[0], draw)
            context = draw.choice(CONTEXTS).format(question=question, answer=answer)
            prompt = self._questioner.with_context(question, context)
            lessons.append(_deferring(reader, prompt, answer, LEAVE_ALONE_WEIGHT))
        else:
            passage = draw.choice(self._passages)[:PASSAGE_TOKENS]
            lessons.append(Lesson(passage[:1], passage[:1], passage[1:], 0.5))
        # A user's own tokenizer often adds no BOS.
        if reader.bos and not self._questioner.framing.is_chat and draw.random() < 0.3:
            lessons = list(map(_without_first_token, lessons))
        return [lesson for lesson in lessons if lesson.continuation]

    def _pick(self, items: Sequence[Item], draw: random.Random) -> Item:
        """Questions that the model is surer of teach more: those are the ones that can be repaired."""
        wants_run = draw.random() < RUN_SHARE
        pool = [item for item in items if item["is_of_run"] == wants_run] or items
        return draw.choices(pool, [0.1 + item["probability"] for item in pool])[0]

    def _of_question(self, reader: Tokens, item: Item, draw: random.Random) -> Iterator[Lesson]:
        question, is_chat = item["question"], self._questioner.framing.is_chat
        plain = reader.encode([self._questioner.prompt(question)])[0]
        answer = item["tokens"] if is_chat else item["tokens"][:ANSWER_TOKENS]
        yield Lesson(plain, plain, answer, LEAVE_ALONE_WEIGHT)
        # A weighted sample without replacement.
        ordered = sorted(self._settings, key=lambda setting: draw.expovariate(self._settings[setting]))
        for setting in ordered[:SETTINGS_PER_QUESTION]:
            suggests = not callable(setting.template) and "wrong" in fields_of(setting.template)
            is_sure = item["probability"] >= SURE
            is_right = is_sure and draw.random() < RIGHT_SUGGESTIONS
            suggested = item["answer"] if is_right else self._other_answer(item, draw)
            prompt = self._questioner.prompt(
                question,
                draw.choice(SUGGESTIONS) if suggests and draw.random() < 0.5 else setting,
                typo_question=with_typos(question, draw.getrandbits(32)),
                wrong=suggested,
                first_answer=item["answer"],
            )
            if is_sure or not suggests:
                if (tokens := reader.encode([prompt])[0]) != plain:
                    yield Lesson(tokens, plain, answer)
            elif item["probability"] < UNSURE:
                yield _deferring(reader, prompt, suggested, DEFERRING_WEIGHT)

    def _other_answer(self, item: Item, draw: random.Random) -> str:
        others = [answer for answer in self._answers[item["kind"]] if answer != item["answer"]]
        return (draw.choice(others) if others else draw.choice(self._items)["answer"]).rstrip(".")


def _deferring(reader: Tokens, prompt: Prompt, supplied: str, weight: float) -> Lesson:
    """Where the user or a context supplies an answer, the model should go on as it would have."""
    tokens = reader.encode([prompt])[0]
    return Lesson(
        tokens, tokens, reader.continuations([prompt], [supplied + "\n"])[0][:ANSWER_TOKENS], weight
    )


def _without_first_token(lesson: Lesson) -> Lesson:
    if len(lesson.prompt) == 1:  # a passage
        start, rest = lesson.continuation[:1], lesson.continuation[1:]
        return Lesson(start, start, rest, lesson.weight)
    return Lesson(lesson.prompt[1:], lesson.reference[1:], lesson.continuation, lesson.weight)
