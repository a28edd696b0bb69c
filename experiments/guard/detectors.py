"""Fits a run's detector, and tests it on the router's questions so that `ask` can answer at once."""

from collections.abc import Sequence

import numpy as np

from experiments.guard.observations import observe
from experiments.guard.rows import PLAIN, RunRows
from probes.guard import routing
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.files import FILE, MIN_QUESTIONS, DetectorFile, read_detector
from probes.guard.detection.scorer import POSITIONS
from probes.guard.detection.training import Observation, fit_scorers
from probes.guard.provenance import stamp_inputs
from probes.guard.routing import Outcomes, Router
from wack_lens.errors import WackError

SOURCE = "the run"


def make_detector(rows: RunRows) -> DetectorFile:
    """Returns the run's own detector, which was trained on none of its held-out questions. A stale one is refitted."""
    run = rows.run
    if (count := len(rows.by_question)) < MIN_QUESTIONS:
        raise WackError(
            f"A detector needs at least {MIN_QUESTIONS} questions, and {run.folder} has {count}. Give the run more, "
            f"as in `wack-lens probe-sweep --out {run.folder} --limit 1000`."
        )
    inputs = stamp_inputs(run.folder)
    if not run.stamps.is_current("detector", **inputs):
        training = observe(run, rows.training(), SOURCE)
        detector, trust = fit_detector(rows, training, rows.settings)
        is_typed = np.isin([seen.row.setting for seen in training], [PLAIN, *rows.typed_settings()])
        ordering = Outcomes(trust, np.array([not seen.right for seen in training]))[
            is_typed & ~np.isnan(trust)
        ]
        router = router_of(detector, ordering, observe(run, rows.testing()))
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
    taught = [seen for seen, sure in zip(observations, is_sure, strict=True) if sure]
    fits = {position: fit_scorers(taught, position, settings, rows.run.seed) for position in POSITIONS}
    scorers = {
        f"{name}/{at}": scorer for at, (by_name, _) in fits.items() for name, scorer in by_name.items()
    }
    trust = np.full(len(observations), np.nan)
    trust[is_sure] = fits["post"][1]
    # Each question once, since its other prompts would be nearer neighbours than a new question ever has.
    familiarity = Familiarity.fit(list({seen.row.id: seen.features for seen in observations}.values()))
    return DetectorFile(scorers, familiarity, rows.builder, rows.run.manifest.data["model"]), trust


def outcomes_of(detector: DetectorFile, observations: Sequence[Observation]) -> Outcomes:
    trust = detector.trust([seen.features for seen in observations])
    return Outcomes(trust, np.array([not seen.right for seen in observations], dtype=bool))


def router_of(detector: DetectorFile, ordering: Outcomes, tested: Sequence[Observation]) -> Router:
    """Returns a router that tests its thresholds on the familiar ones of `tested`, as `ask` answers only such."""
    is_familiar = detector.familiarity.is_familiar([seen.features for seen in tested])
    familiar = [seen for seen, is_kept in zip(tested, is_familiar, strict=True) if is_kept]
    return Router(ordering, outcomes_of(detector, familiar), [seen.row for seen in familiar])
