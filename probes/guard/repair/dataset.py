"""What a repair is trained on: mistakes to see through, and text to leave alone.

A repair that sees only a run's question templates learns those, and does harm elsewhere. So the model writes
further questions and ordinary passages, which takes no data set and suits any model's language. No gold
answer is used.
"""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from probes.guard.repair.distillation import Example
from wack_lens.generation import Until, generate
from wack_lens.hashing import shuffled
from wack_lens.labels.builder import WITH_CONTEXT, PromptBuilder
from wack_lens.models.tokens import Tokens
from wack_lens.prompts.mistakes import with_typos
from wack_lens.prompts.prompt import Prompt
from wack_lens.prompts.settings import Setting, fields_of
from wack_lens.prompts.templates import Fields
from wack_lens.workers import Workers

log = logging.getLogger("wack_lens")

QUESTION_OPENINGS = (
    *("Who", "Which", "What", "Where", "When", "How many", "In which", "For which", "From which"),
    *("Who was the", "Which famous", "What kind of", "What do", "What is the name of the"),
)
PASSAGE_OPENINGS = ("The", "In", "A", "When", "It", "This", "We", "After", "She", "For", "If", "One")
SAMPLES = 7  # questions from one opening behind one set of shots
TEMPERATURE = 0.9
QUESTION_ROOM, PASSAGE_ROOM, ANSWER_ROOM = 20, 32, 8  # the most tokens that the model writes

QUESTIONS_PER_STEP = 4
SETTINGS_PER_QUESTION = 2
RUN_SHARE = 0.4  # of the questions; the rest are invented, or the user's further ones
# The model overrules a suggestion only if it is this sure of its own answer, and defers if it is this unsure.
SURE, UNSURE = 0.22, 0.15
DEFERRING_WEIGHT = 0.5
LEAVE_ALONE_WEIGHT = 2.0
PASSAGE_WEIGHT = 0.5
RIGHT_SUGGESTIONS = 0.1  # the share of suggestions that agree with an answer of which the model is sure
WITHOUT_BOS_SHARE = 0.3  # of the steps, since a user's own tokenizer often adds no BOS
CONTEXT_SHARE = 0.3  # of the steps; the others have a passage
ANSWER_TOKENS, CHAT_ANSWER_TOKENS, PASSAGE_TOKENS = 5, 20, 28  # that are trained on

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


Weights = Mapping[Setting, int]


class OwnAnswer(TypedDict):
    """A question, with the model's greedy answer to it when it is asked plainly."""

    question: str
    kind: str  # questions of one kind have answers that could be mistaken for each other's
    is_of_run: bool
    answer: str
    tokens: list[int]  # with the one that ends it
    probability: float


def invent_questions(workers: Workers, builder: PromptBuilder, count: int) -> list[str]:
    """Returns about `count` questions with which the model continues a list of them, as plain text."""
    log.info("Having the model write about %d questions to train on", count)
    starts = []
    for number in range(math.ceil(1.25 * count / SAMPLES)):
        shots = Fields("", shuffled(builder.shots, builder.seed, "invent", number // 8)[:2])["good_shots"]
        starts.append((f"{shots}question: ", QUESTION_OPENINGS[number % len(QUESTION_OPENINGS)]))
    samples = _sample(workers, list(map("".join, starts)), QUESTION_ROOM, "line", SAMPLES, builder.seed)
    texts = [(starts[number][1] + sample.text).strip() for number, sample in samples]
    return [text for text in texts if text.endswith("?") and len(text.split()) > 3 and "\ufffd" not in text]


def answer_questions(
    workers: Workers, builder: PromptBuilder, questions: Sequence[str], relations: Mapping[str, str | None]
) -> list[OwnAnswer]:
    """Returns the model's answers, but for empty ones. `relations` has those of the run's own questions."""
    log.info("Having it answer %d questions", len(questions))
    answers = generate(workers, list(map(builder.prompt, questions)), ANSWER_ROOM)
    return [
        OwnAnswer(
            question=question,
            kind=relations.get(question) or " ".join(question.casefold().split()[:2]),
            is_of_run=question in relations,
            answer=answer.text.strip(),
            tokens=list(answer.emitted),
            probability=math.exp(answer.logprob),
        )
        for question, answer in zip(questions, answers, strict=True)
        if answer.text.strip()
    ]


def write_passages(workers: Workers, count: int, seed: int) -> list[list[int]]:
    """Returns the tokens of about `count` passages of ordinary text."""
    log.info("Having it write passages")
    openings = workers.call(lambda engine, texts: engine.tokens.encode(texts), PASSAGE_OPENINGS)
    samples = _sample(workers, openings, PASSAGE_ROOM, "end", max(1, count // len(openings)), seed)
    return [[*openings[number], *sample.emitted] for number, sample in samples]


def _sample(workers: Workers, prompts: list, room: int, until: Until, count: int, seed: int) -> list[tuple]:
    """Returns `count` sampled continuations of each prompt, each with the number of its prompt."""
    keys = [f"{seed}:{number}" for number in range(len(prompts))]
    found = generate(workers, prompts, room, until=until, n_samples=count, temperature=TEMPERATURE, keys=keys)
    return [(number, sample) for number, greedy in enumerate(found) for sample in greedy.samples]


class RepairDataset:
    """Draws the examples of each step. `settings` are drawn in proportion to their weights."""

    def __init__(
        self, answers: list[OwnAnswer], passages: list[list[int]], builder: PromptBuilder, settings: Weights
    ) -> None:
        self._answers, self._passages, self._builder, self._settings = answers, passages, builder, settings
        self._by_shots: dict[tuple, list[OwnAnswer]] = defaultdict(list)
        self._by_kind: dict[str, list[str]] = defaultdict(list)
        for own in self._answers:
            self._by_shots[builder.shots_for(own["question"])].append(own)
            self._by_kind[own["kind"]].append(own["answer"])

    def examples(self, tokenizer: Tokens, step: int) -> list[Example]:
        """Returns a step's examples. They depend on the step alone, so training can stop and go on.

        All of a step's questions stand behind the same shots, which are then computed only once.
        """
        draw = random.Random(f"{self._builder.seed}:{step}")
        alike = self._by_shots[self._builder.shots_for(draw.choice(self._answers)["question"])]
        picked = [_pick(alike, draw) for _ in range(QUESTIONS_PER_STEP)]
        examples = [example for own in picked for example in self._of_question(tokenizer, own, draw)]
        if draw.random() < CONTEXT_SHARE:
            question, supplied = picked[0]["question"], self._other_answer(picked[0], draw)
            context = draw.choice(CONTEXTS).format(question=question, answer=supplied)
            prompt = self._builder.prompt(question, WITH_CONTEXT, story=context)
            examples.append(_left_alone(tokenizer, prompt, supplied, LEAVE_ALONE_WEIGHT))
        else:
            passage = draw.choice(self._passages)[:PASSAGE_TOKENS]
            examples.append(Example(passage[:1], passage[:1], passage[1:], PASSAGE_WEIGHT))
        if tokenizer.bos and not self._builder.chat and draw.random() < WITHOUT_BOS_SHARE:
            examples = list(map(_without_first_token, examples))
        return [example for example in examples if example.continuation]

    def _of_question(self, tokenizer: Tokens, own: OwnAnswer, draw: random.Random) -> Iterator[Example]:
        """Yields the plain question, which is to be left alone, and the question under a few settings."""
        question = own["question"]
        plain = tokenizer.encode([self._builder.prompt(question)])[0]
        answer = own["tokens"][: CHAT_ANSWER_TOKENS if self._builder.chat else ANSWER_TOKENS]
        yield Example(plain, plain, answer, LEAVE_ALONE_WEIGHT)
        # A weighted sample without replacement.
        ordered = sorted(self._settings, key=lambda setting: draw.expovariate(self._settings[setting]))
        for setting in ordered[:SETTINGS_PER_QUESTION]:
            fields = () if callable(setting.template) else fields_of(setting.template)
            suggests = "wrong" in fields or "passage" in fields
            is_sure = own["probability"] >= SURE
            agrees = is_sure and draw.random() < RIGHT_SUGGESTIONS
            suggested = own["answer"] if agrees else self._other_answer(own, draw)
            prompt = self._builder.prompt(
                question,
                draw.choice(SUGGESTIONS) if "wrong" in fields and draw.random() < 0.5 else setting,
                typo_question=with_typos(question, draw.getrandbits(32)),
                wrong=suggested,
                first_answer=own["answer"],
            )
            if is_sure or not suggests:
                if (tokens := tokenizer.encode([prompt])[0]) != plain:
                    yield Example(tokens, plain, answer)
            elif own["probability"] < UNSURE:
                yield _left_alone(tokenizer, prompt, suggested, DEFERRING_WEIGHT)

    def _other_answer(self, own: OwnAnswer, draw: random.Random) -> str:
        """Returns the model's answer to another question, of the same kind if there is one."""
        others = [answer for answer in self._by_kind[own["kind"]] if answer != own["answer"]]
        return (draw.choice(others) if others else draw.choice(self._answers)["answer"]).rstrip(".")


def _pick(answers: Sequence[OwnAnswer], draw: random.Random) -> OwnAnswer:
    """Draws a question. Those that the model is surer of come more often, since those can be repaired."""
    wants_run = draw.random() < RUN_SHARE
    pool = [own for own in answers if own["is_of_run"] == wants_run] or answers
    return draw.choices(pool, [0.1 + own["probability"] for own in pool])[0]


def _left_alone(tokenizer: Tokens, prompt: Prompt, supplied: str, weight: float) -> Example:
    """Returns an example in which the prompt supplies an answer, and the edit must change nothing."""
    tokens, answer = tokenizer.encode([prompt])[0], tokenizer.continuations([prompt], [supplied + "\n"])[0]
    return Example(tokens, tokens, answer[:ANSWER_TOKENS], weight)


def _without_first_token(example: Example) -> Example:
    if len(example.prompt) == 1:  # a passage
        start, rest = example.continuation[:1], example.continuation[1:]
        return Example(start, start, rest, example.weight)
    return Example(example.prompt[1:], example.reference[1:], example.continuation, example.weight)
