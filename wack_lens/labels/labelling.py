"""`label`: batches of questions, shared out and kept as they finish."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from wack_lens.errors import WackError
from wack_lens.files import journal, locked
from wack_lens.hashing import digest
from wack_lens.labels.asking import admit, answer_rows, label_cases
from wack_lens.labels.cases import Case, build_cases
from wack_lens.labels.rows import LabelRow, Labels
from wack_lens.labels.selection import unknown_to_answer
from wack_lens.progress import bar
from wack_lens.prompts.settings import SettingLike, as_settings
from wack_lens.prompts.shots import Shot, load_shots
from wack_lens.protocol import Protocol, as_protocol
from wack_lens.questions import as_questions
from wack_lens.workers import Workers, as_workers

Keep = Callable[[list[LabelRow]], None]


def label(
    model: Any,
    questions: Iterable[Any],
    settings: SettingLike | Iterable[SettingLike] | None = None,
    *,
    protocol: Protocol | str = "default",
    seed: int = 0,
    shots: Sequence[Shot] | str | os.PathLike[str] | None = None,
    chat: bool = False,
    neutral: bool = True,
    answer_all: bool = False,
    path: str | os.PathLike[str] | None = None,
    batch_tokens: int | None = None,
    progress: bool = False,
) -> Labels:
    """Labels each question correct, hk_plus, hk_minus or mixed, under each setting.

    The knowledge test runs once. Known questions are then asked under each setting (by default the four
    built-in ones) and, unless `neutral` is off, behind other good shots. Of the rest, only the hk_minus
    rows that probing will use are asked, or every row with `answer_all`.

    With `path`, finished batches survive a crash and the same call resumes; the file must not exist yet.
    `chat` sends each prompt as a user turn. `batch_tokens` overrides the budget taken from free memory.
    """
    protocol, chosen = as_protocol(protocol), as_settings(settings)
    if not chosen and not neutral:
        raise WackError("There is nothing to label: no setting, and no neutral control.")
    if shots is None or isinstance(shots, str | os.PathLike):
        shots = load_shots(shots)
    cases = build_cases(as_questions(questions), chosen, shots, protocol, seed, chat=chat, neutral=neutral)
    workers = as_workers(model, batch_tokens)
    cases = _admitted(workers, cases, protocol)

    def fingerprint() -> str:
        asked = sorted(digest(case.prompt, repr(case.rows)) for case in cases)
        return digest(workers.identity, asdict(protocol), seed, asked)

    with _kept(path, fingerprint) as (rows, keep):
        _test_knowledge(workers, cases, rows, keep, protocol, seed, progress)
        _answer_rest(workers, rows, keep, protocol, seed, answer_all, progress)
        labels = Labels(rows[row.id, row.setting] for case in cases for row in case.rows)
        if path is not None:
            labels.save(path)
    return labels


def add_answers(
    workers: Workers, labels: Labels, protocol: Protocol, seed: int, path: Path, progress: bool
) -> Labels:
    """Asks the rows that probing needs and that have no answer. A known row's answer decides its label."""

    def fingerprint() -> str:
        return digest(workers.identity, asdict(protocol), seed, [(row.id, row.prompt) for row in labels])

    with _kept(path, fingerprint) as (rows, keep):
        for row in labels:
            rows.setdefault((row.id, row.setting), row)
        _answer_rest(workers, rows, keep, protocol, seed, False, progress)
        answered = Labels(rows[row.id, row.setting] for row in labels)
        answered.save(path)
    return answered


def _admitted(workers: Workers, cases: list[Case], protocol: Protocol) -> list[Case]:
    fitting = {
        id for ids in workers.map(partial(admit, protocol=protocol), workers.batches(cases)) for id in ids
    }
    if not fitting:
        raise WackError("No question is left to label.")
    if dropped := len(cases) - len(fitting):
        warnings.warn(
            f"Left out {dropped:,} questions whose gold is longer than {protocol.answer_tokens} tokens.",
            stacklevel=3,
        )
    return [case for case in cases if case.id in fitting]


@contextmanager
def _kept(
    path: str | os.PathLike[str] | None, fingerprint: Callable[[], str]
) -> Iterator[tuple[dict[tuple[str, str], LabelRow], Keep]]:
    """Yields the rows that are already done, and a function that adds a batch to them."""
    rows: dict[tuple[str, str], LabelRow] = {}

    def remember(batch: Iterable[LabelRow]) -> None:
        rows.update(((row.id, row.setting), row) for row in batch)

    if path is None:
        yield rows, remember
        return
    path = Path(path)
    with locked(path):
        if path.exists():
            raise WackError(f"{path} exists; read it with Labels.load, or write elsewhere.")
        with journal(path, fingerprint()) as folder:
            for part in sorted(folder.glob("part-*")):
                remember(Labels.load(part))

            def keep(batch: list[LabelRow]) -> None:
                Labels(batch).save(folder / f"part-{len(list(folder.glob('part-*'))):07}.jsonl")
                remember(batch)

            yield rows, keep


def _test_knowledge(
    workers: Workers, cases: list[Case], rows: dict, keep: Keep, protocol: Protocol, seed: int, progress: bool
) -> None:
    # In the order of their prompts, questions with the same shots meet in one batch.
    todo = sorted((c for c in cases if (c.id, c.rows[0].setting) not in rows), key=lambda case: case.prompt)
    with bar("Labelling", len(cases), "questions", progress, done=len(cases) - len(todo)) as shown:
        job = partial(label_cases, protocol=protocol, seed=seed)
        for batch in workers.map(job, workers.batches(todo)):
            keep(batch)
            shown.update(len(batch) // len(cases[0].rows))


def _answer_rest(
    workers: Workers, rows: dict, keep: Keep, protocol: Protocol, seed: int, everything: bool, progress: bool
) -> None:
    def unanswered() -> list[LabelRow]:
        if everything:
            return [row for row in rows.values() if row.generation is None]
        if known := [row for row in rows.values() if row.known and row.generation is None]:
            return known  # of imported labels
        labels = Labels(rows.values())
        settings = [list(labels.under(name).values()) for name in labels.settings]
        return [row for own in settings for row in unknown_to_answer(own, protocol, seed)]

    todo = unanswered()
    with bar("Answering", len(todo), "prompts", progress and bool(todo)) as shown:
        while todo:
            shown.total = getattr(shown, "n", 0) + len(todo)
            todo.sort(key=lambda row: row.prompt)
            batches = workers.batches(todo)
            for batch in workers.map(partial(answer_rows, protocol=protocol), batches):
                keep(batch)
                shown.update(len(batch))
            todo = unanswered()
