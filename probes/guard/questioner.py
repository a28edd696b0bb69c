"""`Questioner`: puts a bare question to a model as its run did."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from wack_lens.errors import WackError
from wack_lens.hashing import uniform
from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.framing import Framing
from wack_lens.prompts.prompt import Prompt
from wack_lens.prompts.settings import KNOWLEDGE, Setting
from wack_lens.questions.question import MAX_QUESTION_CHARS, Question, clean_text

MAX_SHOT_SETS = 12
# The field `story` stands for the context here.
WITH_CONTEXT = Setting("with_context", "{good_shots}context: {story}\nquestion: {question}\nanswer:")


@dataclass(frozen=True)
class Questioner:
    """A question has no gold here, so its text alone chooses its shots."""

    framing: Framing
    shot_sets: tuple[tuple[int, ...], ...]

    @classmethod
    def of_rows(cls, framing: Framing, rows: Iterable[LabelRow]) -> "Questioner":
        """With the commonest of the rows' shot sets."""
        counts = Counter(sorted(row.shots for row in rows))
        return cls(framing, tuple(shots for shots, _ in counts.most_common(MAX_SHOT_SETS)))

    def shots(self, question: str) -> tuple[int, ...]:
        return self.shot_sets[int(uniform(question) * len(self.shot_sets))]

    def prompt(self, question: str, setting: Setting = KNOWLEDGE, **values: str) -> Prompt:
        """`values` are further fields of the setting's template."""
        text = clean_text(question, "question", MAX_QUESTION_CHARS) if isinstance(question, str) else ""
        if not text:
            raise WackError("Each question must be text, and none empty.")
        shots = self.shots(question)
        fields = self.framing.fields(text, shots, self.shot_sets[self.shot_sets.index(shots) - 1])
        fields.update(values)
        return self.framing.prompt(setting, fields)

    def with_context(self, question: str, context: str) -> Prompt:
        return self.prompt(question, WITH_CONTEXT, story=context.strip())

    def row(self, question: Question, setting: Setting = KNOWLEDGE, **values: str) -> LabelRow:
        """Not yet answered, and with no knowledge test behind its label."""
        prompt = self.prompt(question.question, setting, **values)
        return LabelRow(
            id=question.id,
            question=question.question,
            answers=question.answers,
            relation=question.relation,
            setting=setting.name,
            prompt=prompt.text,
            messages=prompt.messages,
            question_span=prompt.question,
            shots=self.shots(question.question),
            chat=self.framing.is_chat,
            hits=0,
            label="mixed",
        )
