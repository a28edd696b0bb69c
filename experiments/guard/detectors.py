"""Fits a run's detector, and tests it on the router's questions so that `ask` can answer at once."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import compress

import numpy as np

from experiments.guard.rows import PLAIN, RunRows
from experiments.runs.run import Run
from probes.guard import routing
from probes.guard.detection.detector import answer_room
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.features import Features, read_features
from probes.guard.detection.files import FILE, MIN_QUESTIONS, DetectorFile, read_detector
from probes.guard.detection.training import Observation, candidate_layers, fit_scorers
from probes.guard.provenance import stamp_inputs
from probes.guard.routing import Outcomes, Router
from wack_lens.errors import WackError
from wack_lens.generation import generate
from wack_lens.labels.answers import until, with_answer
from wack_lens.labels.builder import question_of
from wack_lens.labels.rows import LabelRow, prompt_of
from wack_lens.models.hook_names import full_name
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
        training = observe(run, rows.training(), SOURCE)
        detector, trust = fit_detector(rows, training, rows.settings)
        is_typed = np.isin([seen.row.setting for seen in training], [PLAIN, *rows.typed_settings()])
        ordering = Outcomes(trust, np.array([not seen.right for seen in training]))
        router = router_of(detector, ordering[is_typed & ~np.isnan(trust)], observe(run, rows.testing()))
        with run.stamps.making("detector", [FILE, routing.FILE], **inputs):
            detector.save(run.folder / FILE)
            router.save(run.folder / FILE)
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


def observe(run: Run, rows: Sequence[LabelRow], source: str = "") -> list[Observation]:
    """Answers and judges the rows, and reads them at every hook point that a detector could choose.

    Rows that will train a detector name their `source`. Some right answers then get a wrong one as contrast.
    """
    workers, rows = run.workers(), _answered(run, rows)
    hook_names = [full_name("resid_post", layer) for layer in candidate_layers(workers.identity["n_layers"])]
    read = partial(read_features, is_chat=bool(run.options["chat"]), hook_names=hook_names)
    pairs: dict[tuple, tuple] = {(n, "own"): (prompt_of(row), row.tokens) for n, row in enumerate(rows)}
    wrong_answer = WrongAnswers(list(map(question_of, rows)), run.seed)
    right = [n for n, row in enumerate(rows) if source and row.verdict == "right" and row.setting == PLAIN]
    for number in right[:MAX_CONTRASTS]:
        with suppress(WackError):  # every question has the same gold
            pairs[number, "wrong"] = prompt_of(rows[number]), wrong_answer(question_of(rows[number]))
    # In the order of their texts, prompts that begin alike meet in one batch and share their tokens.
    batches = workers.batches(sorted(pairs, key=lambda key: rows[key[0]].prompt))
    found: dict[tuple, Features] = {}
    with bar("Reading for the detector", len(pairs), "prompts", run.compute.progress) as shown:
        for start in range(0, len(batches), workers.count):
            keys = [key for batch in batches[start : start + workers.count] for key in batch]
            found |= dict(zip(keys, workers.each(read, [pairs[key] for key in keys]), strict=True))
            shown.update(len(keys))
    return [Observation(row, found[n, "own"], source, found.get((n, "wrong"))) for n, row in enumerate(rows)]


def _answered(run: Run, rows: Sequence[LabelRow]) -> list[LabelRow]:
    """Returns the rows with the answers that `ask` would get, judged. Most are in the run's answer cache."""
    ends_alike = until(run.protocol) == "answer"
    rows = list(run.answer(rows) if ends_alike else rows)
    unfinished = [number for number, row in enumerate(rows) if row.cut_off or not ends_alike]
    answers = generate(run.workers(), [prompt_of(rows[n]) for n in unfinished], answer_room(run.protocol))
    for number, answer in zip(unfinished, answers, strict=True):
        rows[number] = with_answer(rows[number], answer, run.protocol)
    return list(map(run.grader().graded, rows))
