"""Which of a run's questions its detector and its router see, and in which way each is asked."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from experiments.runs.labels import SPARE
from experiments.runs.run import Run
from probes.guard.questioner import Questioner
from probes.guard.sides import Sides, sides_of
from wack_lens.hashing import shuffled, uniform
from wack_lens.labels.answer_cache import answer_key
from wack_lens.labels.rows import LabelRow, question_id, question_span, read_rows
from wack_lens.prompts.settings import KNOWLEDGE

PLAIN = KNOWLEDGE.name  # the question as it is, behind its good shots
PLAIN_SHARE = 2 / 3  # of the rows; the settings share the rest
MIN_PER_WAY = 100  # training rows, for which a small run asks its questions in several ways
MAX_QUESTIONS = 4000  # of one side
_ANSWER_FIELDS = ("generation", "tokens", "cut_off", "logprob", "first_logprob", "entropy")


@dataclass(frozen=True)
class RunRows:
    """Every sample is of all questions, mixed ones too, so it has the run's real shares of the labels."""

    run: Run

    @cached_property
    def by_question(self) -> dict[str, LabelRow]:
        labels = self.run.answered()
        first = labels.under([*labels.settings, "neutral"][0])
        return {id: row for id, row in first.items() if id == question_id(id)}

    @cached_property
    def sides(self) -> Sides:
        return sides_of(self.by_question, self.run.protocol, self.run.seed)

    @cached_property
    def questioner(self) -> Questioner:
        # Some of a chat run's settings show no shots, and others need them.
        with_shots = [row for row in self.run.answered() if row.shots and row.setting != "neutral"]
        return Questioner.of_rows(self.run.prompter().framing, with_shots or self.by_question.values())

    @cached_property
    def misses(self) -> Counter[str]:
        """The HK+ rows of each setting."""
        labels = self.run.answered()
        return Counter(r.setting for r in labels if r.label == "hk_plus" and r.setting in labels.settings)

    @cached_property
    def settings(self) -> list[str]:
        """Those under which the model misses enough of what it knows."""
        least = self.run.protocol.min_rows_per_class
        return [name for name in self.run.answered().settings if self.misses[name] >= least]

    @cached_property
    def typed_settings(self) -> list[str]:
        """Those that change only what a user would type, and so could reach `ask`."""

        def is_typed(row: LabelRow) -> bool:
            plain = self.run.prompter().reworded(row)
            start, end = question_span(plain) or (0, 0)
            is_framed_alike = row.prompt.startswith(plain.prompt[:start]) and row.prompt.endswith(
                plain.prompt[end:]
            )
            return is_framed_alike and len(row.messages) == len(plain.messages)

        return [
            name for name in self.settings if is_typed(next(iter(self.run.answered().under(name).values())))
        ]

    def sample(self, ids: Iterable[str], size: int = MAX_QUESTIONS) -> list[str]:
        return shuffled(ids, self.run.seed, "detector")[:size]

    def training(self) -> list[LabelRow]:
        ids, rows = self.sample(self.sides.train), []
        shares = dict.fromkeys(self.settings, (1 - PLAIN_SHARE) / max(1, len(self.settings)))
        for way, share in {PLAIN: 1 - sum(shares.values()), **shares}.items():
            count = max(MIN_PER_WAY, round(share * len(ids)))
            rows += self.asked(ids[:count], way)
            ids = ids[count:] + ids[:count]
        return rows

    def one_each(self, ids: Iterable[str]) -> list[LabelRow]:
        """Each question once, plainly or as a setting's user would type it. Twice would count it twice."""
        by_way: dict[str, list[str]] = {way: [] for way in (PLAIN, *self.typed_settings)}
        for id in self.sample(ids):
            draw = (uniform(self.run.seed, "way", id) - PLAIN_SHARE) / (1 - PLAIN_SHARE)
            is_plain = draw < 0 or not self.typed_settings
            by_way[PLAIN if is_plain else self.typed_settings[int(draw * len(self.typed_settings))]].append(
                id
            )
        return [row for way, chosen in by_way.items() for row in self.asked(chosen, way)]

    def asked(self, ids: Iterable[str], way: str) -> list[LabelRow]:
        """With the answer that the run holds for the prompt, if it holds one."""
        if way == PLAIN:
            prompter = self.run.prompter()
            rows = [prompter.reworded(self.by_question[id]) for id in ids]
        else:
            under = self.run.answered().under(way)
            rows = [under[id] for id in ids if id in under]
        sources = [self._answered.get(answer_key(row), row) for row in rows]
        return [
            replace(row, **{name: getattr(source, name) for name in _ANSWER_FIELDS})
            for row, source in zip(rows, sources, strict=True)
        ]

    @cached_property
    def _answered(self) -> dict[tuple, LabelRow]:
        spare = self.run.folder / SPARE
        rows = [*(read_rows(spare) if spare.exists() else ()), *self.run.answered()]
        return {answer_key(row): row for row in rows if row.generation is not None}
