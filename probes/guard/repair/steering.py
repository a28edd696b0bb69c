"""`Steering`: a direction from HK+ towards correct, chosen on training questions and tested on others."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.fitting.files import save_tensors
from probes.guard.detection.detector import Detector
from probes.guard.detection.files import read_detector
from probes.guard.held_model import hold
from probes.guard.provenance import load_current, split_questions, stamp_inputs, use_judge
from probes.guard.repair.gate import Block, editing
from probes.guard.repair.trials import GATES, try_edits
from probes.stats import binary_auroc, interval, resample_weights
from probes.sweeps.tasks import TooFewRows
from probes.sweeps.wack_labels import store_index
from wack_lens import Labels, Store, collect_answers
from wack_lens.engine.edits import Intervention
from wack_lens.errors import DamagedFile, WackError
from wack_lens.files import locked
from wack_lens.hashing import shuffled
from wack_lens.labels.grader import Grader, read_grader
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.models.hook_names import has_key_axis, split_name
from wack_lens.questions.question import text_id
from wack_lens.run_files import LABELS, read_manifest
from wack_lens.stamps import Stamps

log = logging.getLogger("wack_lens")

LAYER_COUNTS = (1, 4)
STRENGTHS = (0.5, 1.0, 2.0)
RANDOM_DIRECTIONS = 20  # so that beating them all is significant at 5%
MIN_ROWS = 3  # of each class, to take a mean of
MAX_ROWS = {"direction": 1000, "choice": 50, "validation": 60}  # of each class

Directions = Mapping[str, Float[Tensor, " d_model"]]  # by hook point

_KIND = "a steering"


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


@dataclass(frozen=True)
class Steering:
    """Adds a direction at each of some hook points, from the prompt's last token on.

    Parameters
    ----------
    directions
        A vector for each hook point, by its full name. `Steering.load` finds a run's instead.
    strength
        The factor by which they are multiplied.
    info
        For a run's steering, the record of how it was chosen and how it did.

    Examples
    --------
    >>> with Steering.load("runs/small", model=model).applied(model, gate=prompt):
    ...     model.generate(**inputs)
    """

    directions: Directions
    strength: float = 1.0
    info: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def __repr__(self) -> str:
        return f"<Steering at {len(self.directions)} hook points, strength {self.strength:g}>"

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        setting: str | None = None,
        model: Any = None,
        judge: Callable | None = None,
    ) -> "Steering":
        """Returns a run's steering. If the run has none for its present labels, one is fitted and saved now.

        `info["helps"]` says whether it beat 20 random directions on held-out questions, and `info["gate"]`
        behind which detector it did best: None, "pre" or "post".

        Parameters
        ----------
        run
            The run's folder.
        setting
            The setting whose mistakes it mends. By default, the one under which it gained most.
        model, judge
            For fitting: the run's model if you have loaded it, and its judge if that is a function.

        Returns
        -------
        Steering
            The steering, with the record of how it did.
        """
        use_judge(Path(run), judge)
        if not saved_steerings(Path(run), setting):
            _fit(Path(run), setting, model)
        return saved_steerings(Path(run), setting)[0]

    @property
    def interventions(self) -> list[Intervention]:
        """The same edit, as `generate` and `collect_cache` take it."""
        return as_interventions(self.directions, self.strength)

    def applied(
        self,
        model: Any,
        *,
        strength: float | None = None,
        gate: Any = None,
        answer: Any = None,
        force: bool = False,
    ) -> Block:
        """Steers `model` in a `with` block. Your own hooks stay, and ours go however the block ends.

        Parameters
        ----------
        model
            A Hugging Face or TransformerLens model. Batches for its `generate` must be padded on the left.
        strength
            Replaces the steering's own.
        gate
            The prompt that you will generate from, or the batch's prompts in order. Only those for which the
            run's detector expects HK+ are edited.
        answer
            What the unedited model said to each prompt. The detector then decides after that answer.
        force
            Edits every prompt, even if the edit did best behind a gate or was not shown to help. Without
            `gate` or `force`, such an edit is refused.

        Returns
        -------
        context manager
            The edit lasts until its `with` block ends.
        """
        interventions = as_interventions(self.directions, self.strength if strength is None else strength)
        return editing(model, interventions, self.info, gate, answer, force)


def saved_steerings(run: Path, setting: str | None = None) -> list[Steering]:
    """Returns the run's steerings that are whole and were fitted to its present labels, the best first."""
    found = []
    for path in sorted(run.glob(f"steering-{setting or '*'}.safetensors")):
        with suppress(DamagedFile):
            directions, info = load_current(run, path.stem, path, _KIND, "it is fitted again")
            found.append(Steering(directions, info["strength"], info=info))
    return sorted(found, key=lambda steering: (steering.info["helps"], steering.info["gain"]), reverse=True)


def _fit(run: Path, setting: str | None, model: Any) -> None:
    """Fits and saves the steering of one setting, or else of each that has a detector."""
    if not (run / LABELS).exists():
        raise WackError(f"{run} has no such steering, and no {LABELS} to fit one to.")
    file, stamps, inputs = read_detector(run), Stamps(run), stamp_inputs(run)
    if stamps["detector"].changed_inputs(inputs):
        remedy = f"`wack-lens probe-sweep --out {run}` fits it again"
        raise WackError(f"The detector in {run} was trained on the questions that test a steering; {remedy}.")
    if not (settings := [name for name in file.settings if setting in (None, name)]):
        raise WackError(
            f"{run} has no steering for {setting or 'any setting'}: there, its model misses too little of "
            f"what it knows. The settings that can have one are: {', '.join(file.settings) or 'none'}."
        )
    grader, workers = read_grader(run), hold(model, file.model, f"The run {run}")
    for name in settings:
        path = run / f"steering-{name}.safetensors"
        with locked(path):
            directions, info = choose_steering(run, Detector(workers, file, name), grader)
            with stamps.making(path.stem, [path.name], **inputs):
                save_tensors(path, _KIND, directions, info)
