"""Turns rows into a detector's observations: answers them, judges the answers, and reads the model's states."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from experiments.runs.run import Run
from probes.guard.answering import answer_prompts, judged
from probes.guard.detection.features import read_rows
from probes.guard.detection.training import Observation, candidate_layers
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.labels.answers import until
from wack_lens.labels.builder import question_of
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.models.hook_names import full_name
from wack_lens.progress import bar
from wack_lens.prompts.mistakes import WrongAnswers
from wack_lens.prompts.settings import KNOWLEDGE

MAX_CONTRASTS = 150  # of one source


def observe(run: Run, rows: Sequence[LabelRow], source: str | None = None) -> list[Observation]:
    """Returns an observation of each row, at every hook point that a detector could choose.

    Rows that will train a detector name their `source`. Their right answers then get a wrong one to contrast with.
    """
    workers, rows = run.workers(), _answered(run, rows)
    hook_names = [full_name("resid_post", layer) for layer in candidate_layers(workers.identity["n_layers"])]
    wrong_answers = _wrong_answers(rows, run.seed) if source else {}
    # In the order of their texts, prompts with the same shots meet in one batch.
    jobs = sorted(
        ((n, row, wrong_answers.get(n)) for n, row in enumerate(rows)), key=lambda job: job[1].prompt
    )
    found: dict[int, Observation] = {}
    with bar("Reading for the detector", len(rows), "prompts", run.compute.progress) as shown:
        for batch in workers.map(
            partial(_read, hook_names=hook_names, source=source or ""), workers.batches(jobs)
        ):
            found |= batch
            shown.update(len(batch))
    return [found[number] for number in range(len(rows))]


def _answered(run: Run, rows: Sequence[LabelRow]) -> list[LabelRow]:
    """Returns the rows with the answers that `ask` would get, judged. Most are in the run's answer cache."""
    ends_alike, grader = until(run.protocol) == "answer", run.grader()
    rows = run.answer(rows) if ends_alike else rows
    unfinished = [number for number, row in enumerate(rows) if row.cut_off or not ends_alike]
    answers = answer_prompts(run.workers(), [prompt_of(rows[number]) for number in unfinished], run.protocol)
    whole = dict(zip(unfinished, answers, strict=True))
    return [judged(row, whole[n], grader) if n in whole else grader.graded(row) for n, row in enumerate(rows)]


def _wrong_answers(rows: Sequence[LabelRow], seed: int) -> dict[int, str]:
    """Returns another question's gold for some of the plain rows that were answered rightly, by their numbers."""
    draw, found = WrongAnswers(list(map(question_of, rows)), seed), {}
    right = [n for n, row in enumerate(rows) if row.verdict == "right" and row.setting == KNOWLEDGE.name]
    for number in right[:MAX_CONTRASTS]:
        with suppress(WackError):  # every question has the same gold
            found[number] = draw(question_of(rows[number]))
    return found


def _read(
    engine: Engine, jobs: list[tuple[int, LabelRow, str | None]], hook_names: Sequence[str], source: str
) -> dict[int, Observation]:
    """Reads each row and its wrong answer in the same pass, where the two share their prompt's tokens."""
    contrasts = {
        number: replace(row, tokens=tuple(engine.tokens.continuations([prompt_of(row)], [wrong])[0]))
        for number, row, wrong in jobs
        if wrong
    }
    features = read_rows(engine, [*(row for _, row, _ in jobs), *contrasts.values()], hook_names)
    of_contrast = dict(zip(contrasts, features[len(jobs) :], strict=True))
    return {
        n: Observation(row, own, source, of_contrast.get(n))
        for (n, row, _), own in zip(jobs, features, strict=False)
    }
