"""Finds a steering: chooses a mean direction on training questions, and tests it on validation ones."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.guard.detection.detector import Detector
from probes.guard.provenance import split_questions
from probes.guard.repair.trials import GATES, try_edits
from probes.stats import binary_auroc, interval, resample_weights
from probes.sweeps.tasks import TooFewRows
from probes.sweeps.wack_labels import store_index
from wack_lens.engine.edits import Intervention
from wack_lens.hashing import shuffled
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.states import collect_answers
from wack_lens.labels.table import Labels
from wack_lens.models.hook_names import has_key_axis, split_name
from wack_lens.questions.question import text_id
from wack_lens.run_files import LABELS, read_manifest
from wack_lens.store.reader import Store

log = logging.getLogger("wack_lens")

LAYER_COUNTS = (1, 4)
STRENGTHS = (0.5, 1.0, 2.0)
RANDOM_DIRECTIONS = 20  # so that beating them all is significant at 5%
MIN_ROWS = 3  # of each class, to take a mean of
MAX_ROWS = {"direction": 1000, "choice": 50, "validation": 60}  # of each class

Directions = Mapping[str, Float[Tensor, " d_model"]]  # by hook point


def choose_steering(run: Path, detector: Detector, grader: Grader) -> tuple[Directions, dict]:
    """Returns the directions for the detector's setting, and `Steering.info`. No test question is read."""
    setting, seed = detector.setting, detector.file.builder.seed
    log.info("Choosing how to steer under %s", setting)
    by_id = Labels.load(run / LABELS).under(setting)
    sides = split_questions((id for id in by_id if id == question_id(id)), grader.protocol, seed)
    training = _known_rows((by_id[id] for id in sides["train"]), MAX_ROWS["direction"], seed)
    validation = _known_rows((by_id[id] for id in sides["validation"]), MAX_ROWS["validation"], seed)
    n_correct = sum(row.label == "correct" for row in training)
    if not validation or min(n_correct, len(training) - n_correct) < MIN_ROWS:
        raise TooFewRows(f"Too few known questions are answered both rightly and wrongly under {setting}.")
    # The states are read now, at the run's hook points, since its store may hold those of older prompts.
    hook_points = {name: (read_manifest(run) or {})["options"][name] for name in ("hooks", "layers")}
    with collect_answers(detector.workers, training, positions="pre", **hook_points) as store:
        choices = candidates(store, training)

    edits = [as_interventions(*choice) for choice in choices]
    tried = try_edits(detector, grader, _known_rows(training, MAX_ROWS["choice"], seed), edits)
    gained = np.array([tried.gains(gate).sum(0) for gate in GATES]).T
    best, best_gate = np.unravel_index(gained.round(9).argmax(), gained.shape)
    (directions, strength), gate = choices[best], list(GATES)[best_gate]

    rivals = [random_directions(directions, seed + number) for number in range(RANDOM_DIRECTIONS)]
    edits = [as_interventions(each, strength) for each in (directions, *rivals)]
    tested = try_edits(detector, grader, validation, edits)
    gains = tested.gains(gate)
    gain, *random_gains = gains.sum(0).round(9).tolist()
    lead = interval(resample_weights(list(tested.ids), seed) @ (gains[:, 0] - gains[:, 1:].mean(1)))
    return directions, {
        "model": detector.file.model,
        "setting": setting,
        "strength": strength,
        "gate": gate,
        "gain": gain,
        "random_gains": random_gains,
        "lead": lead.tolist(),
        "helps": gain > max(random_gains) and tested.helps(gate, seed),
        "questions": sorted({text_id(row.question) for row in (*training, *validation)}),
    }


def _known_rows(rows: Iterable[LabelRow], most: int, seed: int) -> list[LabelRow]:
    """Returns a random sample of at most `most` correct rows, and as many HK+ ones."""
    drawn = shuffled((row for row in rows if not row.refused), seed, "steer", name=lambda row: row.id)
    return [row for label in ("correct", "hk_plus") for row in [r for r in drawn if r.label == label][:most]]


def mean_direction(store: Store, name: str, rows: Sequence[LabelRow], position: str) -> tuple[Tensor, float]:
    """Returns the mean state of the correct rows minus that of the HK+ rows, and how well it separates them.

    The separation is the AUROC of one half's direction on the other half. A direction in so many dimensions
    would separate its own rows whatever their labels.
    """
    states = store.read(name, store_index(store, rows, position)).float()
    is_correct = np.array([row.label == "correct" for row in rows])
    is_even = np.where(is_correct, is_correct.cumsum(), (~is_correct).cumsum()) % 2 == 0

    def direction(chosen: np.ndarray) -> Float[Tensor, " d_model"]:
        return states[chosen & is_correct].mean(0) - states[chosen & ~is_correct].mean(0)

    separations = [
        binary_auroc((states[~half].flatten(1) @ direction(half).flatten()).numpy(), is_correct[~half])
        for half in (is_even, ~is_even)
    ]
    return direction(np.ones(len(rows), dtype=bool)), float(np.mean(separations))


def candidates(store: Store, rows: Sequence[LabelRow]) -> list[tuple[Directions, float]]:
    """Returns steerings to try: for each kind of hook, its best layer and its best few, at each strength."""
    found = {name: mean_direction(store, name, rows, "pre") for name in store if not has_key_axis(name)}
    by_kind: dict[str, list[str]] = defaultdict(list)
    for name in sorted(found, key=lambda name: -found[name][1]):
        by_kind[split_name(name)[0]].append(name)
    choices = dict.fromkeys(tuple(names[:count]) for names in by_kind.values() for count in LAYER_COUNTS)
    return [({n: found[n][0] for n in names}, strength) for strength in STRENGTHS for names in choices]


def scaled_to_match(directions: Directions, others: Iterable[Tensor]) -> Directions:
    """Returns the `others` at the same hook points, each made as long as the direction that it replaces."""
    pairs = zip(directions.items(), others, strict=True)
    return {name: other * own.norm() / other.norm().clamp(min=1e-12) for (name, own), other in pairs}


def random_directions(directions: Directions, seed: int) -> Directions:
    """Returns a control: random directions of the same lengths, at the same hook points."""
    draw = torch.Generator().manual_seed(seed)
    return scaled_to_match(directions, (torch.randn(v.shape, generator=draw) for v in directions.values()))


def as_interventions(directions: Directions, strength: float) -> list[Intervention]:
    """Returns the edits that add the directions from the prompt's last token on."""
    shifts = {name: strength * direction for name, direction in directions.items()}
    return [Intervention("add", name, value=shift, position="answer") for name, shift in shifts.items()]
