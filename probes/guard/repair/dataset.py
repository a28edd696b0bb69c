"""`RepairDataset`: each training step's examples, with mistakes to see through and text to leave alone."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from probes.guard.repair.distillation import Example
from probes.guard.repair.own_answers import OwnAnswer
from wack_lens.labels.builder import WITH_CONTEXT, PromptBuilder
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
