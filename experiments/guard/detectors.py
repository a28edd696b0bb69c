"""Fits a run's detector, and tests it on the router's questions so that `ask` can answer at once."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from experiments.guard.rows import PLAIN, RunRows
from experiments.runs.run import Run
from probes.guard import routing
from probes.guard.detection.detector import answer_room
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.features import Features, candidate_hooks, pick_question, read_features
from probes.guard.detection.files import FILE, MIN_QUESTIONS, DetectorFile, read_detector
from probes.guard.detection.training import Observation, fit_scorers
from probes.guard.provenance import stamp_inputs
from probes.guard.routing import Outcomes, Router
from wack_lens.errors import WackError
from wack_lens.generation import generate
from wack_lens.labels.answers import until, with_answer
from wack_lens.labels.builder import question_of
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.progress import bar
from wack_lens.prompts.mistakes import WrongAnswers

SOURCE = "the run"
MAX_CONTRASTS = 150  # of one source


def make_detector(rows: RunRows) -> DetectorFile:
    """Returns the run's own detector, after fitting it if it is missing or stale."""
    run, inputs = rows.run, stamp_inputs(rows.run.folder)
    if (count := len(rows.by_question)) < MIN_QUESTIONS:
        raise WackError(
            f"A detector needs at least {MIN_QUESTIONS} questions, and {run.folder} has {count}. Give the "
            f"run more, as in `wack-lens probe-sweep --out {run.folder} --limit 1000`."
        )
    if not run.stamps.is_current("detector", **inputs):
        taught = rows.training()
        seen = observe(run, [*taught, *rows.testing()], [SOURCE] * len(taught))
        training, testing = seen[: len(taught)], seen[len(taught) :]
        detector, trust = fit_detector(rows, training, rows.settings)
        is_typed = np.isin([row.setting for row in taught], [PLAIN, *rows.typed_settings()])
        ordering = Outcomes(trust, np.array([not each.right for each in training]))
        router = router_of(detector, ordering[is_typed & ~np.isnan(trust)], testing)
        with run.stamps.making("detector", [FILE, routing.FILE], **inputs):
            detector.save(run.folder / FILE)
            router.save(run.folder / FILE)
    if run.keeper:
        run.keeper.features.clear()  # a study holds many runs open
    return read_detector(run.folder)


def fit_detector(
    rows: RunRows, observations: Sequence[Observation], settings: Sequence[str] = ()
) -> tuple[DetectorFile, np.ndarray]:
    """Returns a detector for the run's model, and each observation's trust from fits that never saw it.

    An answer of which the judge is unsure teaches nothing, and its trust is NaN.
    """
    is_sure = np.array([seen.row.verdict != "unsure" for seen in observations])
    is_sure |= not is_sure.any()
    taught, trust = list(compress(observations, is_sure)), np.full(len(observations), np.nan)
    before, _ = fit_scorers(taught, "pre", settings, rows.run.seed)
    after, trust[is_sure] = fit_scorers(taught, "post", settings, rows.run.seed)
    # Each question once, since its other prompts would be nearer neighbours than a new question ever has.
    familiarity = Familiarity.fit(list({seen.row.id: seen.features for seen in observations}.values()))
    return DetectorFile(before | after, familiarity, rows.builder, rows.run.manifest.data["model"]), trust


def outcomes_of(detector: DetectorFile, observations: Sequence[Observation]) -> Outcomes:
    trust = detector.predict([seen.features for seen in observations], "post")[:, 0]
    return Outcomes(trust, np.array([not seen.right for seen in observations], dtype=bool))


def router_of(detector: DetectorFile, ordering: Outcomes, tested: Sequence[Observation]) -> Router:
    """Returns a router that tests thresholds on the familiar ones of `tested`, as `ask` answers only such."""
    familiar = list(compress(tested, detector.familiarity.is_familiar([seen.features for seen in tested])))
    return Router(ordering, outcomes_of(detector, familiar), [seen.row for seen in familiar])


def observe(run: Run, rows: Sequence[LabelRow], sources: Sequence[str] = ()) -> list[Observation]:
    """Answers and judges the rows, and reads them at every hook point that a detector could choose.

    The first rows may name the `sources` that they come from, to train a detector. Some of their right
    answers then get a wrong one as contrast. All rows come in one call, so that they share their shots.
    """
    workers, sources = run.workers(), [*sources, *[""] * (len(rows) - len(sources))]
    hook_names = candidate_hooks(workers.identity["n_layers"])
    rows, kept = _answered(run, rows, hook_names)
    found: dict[tuple, Any] = {(n, "own"): kept.get((row.prompt, row.tokens)) for n, row in enumerate(rows)}
    unread = [(n, row) for n, row in enumerate(rows) if not found[n, "own"]]
    pairs: dict[tuple, tuple] = {(n, "own"): (prompt_of(row), row.tokens) for n, row in unread}
    for source in filter(None, dict.fromkeys(sources)):
        own = [number for number, name in enumerate(sources) if name == source]
        wrong_answer = WrongAnswers([question_of(rows[n]) for n in own], run.seed)
        for n in [n for n in own if rows[n].verdict == "right" and rows[n].setting == PLAIN][:MAX_CONTRASTS]:
            with suppress(WackError):  # every question has the same gold
                pairs[n, "wrong"] = prompt_of(rows[n]), wrong_answer(question_of(rows[n]))
    read = partial(read_features, is_chat=bool(run.options["chat"]), hook_names=hook_names)
    # In the order of their texts, prompts that begin alike meet in one batch and share their tokens.
    batches = workers.batches(sorted(pairs, key=lambda key: rows[key[0]].prompt))
    with bar("Reading for the detector", len(pairs), "prompts", run.compute.progress) as shown:
        for start in range(0, len(batches), workers.count):
            keys = [key for batch in batches[start : start + workers.count] for key in batch]
            found |= dict(zip(keys, workers.each(read, [pairs[key] for key in keys]), strict=True))
            shown.update(len(keys))
    return [
        Observation(row, found[n, "own"], sources[n], found.get((n, "wrong"))) for n, row in enumerate(rows)
    ]


def _answered(run: Run, rows: Sequence[LabelRow], hook_names: Sequence[str]) -> tuple[list[LabelRow], dict]:
    """Returns the rows with the answers that `ask` would get, judged. Most are in the run's answer cache.

    It also returns the features that were read while answers were generated, by prompt and answer.
    """
    ends_alike = until(run.protocol) == "answer"
    rows = list(run.answer(rows) if ends_alike else rows)
    unfinished = [number for number, row in enumerate(rows) if row.cut_off or not ends_alike]
    prompts, kept = [prompt_of(rows[n]) for n in unfinished], dict(run.keeper.features if run.keeper else {})
    answers = generate(run.workers(), prompts, answer_room(run.protocol), read=hook_names, pick=pick_question)
    for number, said in zip(unfinished, answers, strict=True):
        rows[number] = with_answer(rows[number], said, run.protocol)
        kept[rows[number].prompt, said.tokens] = Features.of_generation(said, hook_names)
    return list(map(run.grader().graded, rows)), kept
