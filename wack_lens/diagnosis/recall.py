"""The knowledge test of a logged question: the model's greedy answers to it alone, in a few framings."""

from dataclasses import dataclass, replace
from functools import cache

from wack_lens.diagnosis.claims import Reader
from wack_lens.diagnosis.requests import Generate, PromptFormat, Steps
from wack_lens.errors import WackError
from wack_lens.labels.builder import BARE, Case, PromptBuilder
from wack_lens.prompts.prompt import ChatFormat
from wack_lens.questions.question import Question

FRAMINGS = 4


@dataclass(frozen=True)
class Recall:
    """The `answers` to a bare question, and the judge's `verdicts` on them if there are golds."""

    answers: tuple[str, ...] = ()
    verdicts: tuple[str, ...] = ()
    score: float | None = None
    is_guess: bool = False

    @property
    def right(self) -> int:
        return self.verdicts.count("right")

    @property
    def half_knows(self) -> bool:
        return self.right > 0

    @property
    def knows(self) -> bool:
        return self.half_knows and 2 * self.right >= len(self.answers) and not self.is_guess

    @property
    def is_unclear(self) -> bool:
        """Whether the judge could not read enough of the answers to say that the model does not know."""
        return not self.knows and 2 * self.verdicts.count("unsure") > len(self.answers)

    @property
    def answer(self) -> str | None:
        """The answer to show: a right one if the model knows, and else the first other one."""
        typical = (
            a for a, v in zip(self.answers, self.verdicts, strict=False) if (v == "right") == self.knows
        )
        return next(typical, self.answers[0] if self.answers else None)

    def gives(self, answer: str, reader: Reader) -> bool:
        """Whether the model gives `answer` without the prompt, in at least half of the framings."""
        return 2 * sum(reader.same_answer(answer, own) for own in self.answers) >= max(1, len(self.answers))


@cache
def _builder(chat: ChatFormat | None) -> PromptBuilder:
    return PromptBuilder(chat=chat)


def recall(reader: Reader, format: PromptFormat, is_chat: bool) -> Steps[Recall]:
    builder = _builder(format.chat if is_chat else None)
    question = Question(reader.question, reader.golds or ["?"])
    prompts = [builder.prompt(reader.question), builder.prompt(reader.question, BARE)] if builder.chat else []
    for draw in range(1, 1 + FRAMINGS - len(prompts)):
        case = builder.redrawn(Case(question, (), ()), draw)
        prompts.append(
            builder.prompt(reader.question, shots=case and case.shots)
            if not builder.chat
            else replace(builder, good_shots=True).prompt(reader.question, shots=case and case.shots)
        )
    outputs = yield [Generate(p if p.is_chat else format(p.text)) for p in prompts]
    answers = tuple(text.strip() for text in outputs if not isinstance(text, WackError))
    verdicts = tuple(map(reader.verdict, answers)) if reader.golds else ()
    return Recall(answers, verdicts, verdicts.count("right") / len(verdicts) if verdicts else None)
