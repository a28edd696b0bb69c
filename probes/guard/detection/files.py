"""detector.safetensors: the scorers, and all that is needed to use them without the rest of the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from probes.fitting.files import save_tensors
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.features import Features
from probes.guard.detection.scorer import POOLED, POSITIONS, Probabilities, Scorer
from probes.guard.provenance import load_current
from wack_lens.errors import DamagedFile
from wack_lens.labels.builder import PromptBuilder
from wack_lens.models.identity import Identity, where_now

FILE = "detector.safetensors"
CALIBRATION = "calibration"  # the folder in a run that `calibrate` writes, with a detector of its own
MIN_QUESTIONS = 100  # in a run. About 50 of them train the detector, and 30 test the router's threshold
_KIND = "a detector"
_SCORER_PARTS = ("state_weight", "signal_weight", "bias", "question_weight", "question_centre")
_FAMILIARITY_PARTS = ("centre", "spread", "references", "limits")


@dataclass(frozen=True)
class DetectorFile:
    """A fitted detector without its model."""

    scorers: Mapping[str, Scorer]  # by "setting/position"
    familiarity: Familiarity
    builder: PromptBuilder  # asks a question as the run did
    model: Identity

    @property
    def settings(self) -> list[str]:
        """The settings that have scorers of their own."""
        return [key[:-4] for key in self.scorers if key.endswith("/pre") and key != f"{POOLED}/pre"]

    @property
    def hook_names(self) -> list[str]:
        """Every hook point that it reads. The scorers of all settings read the same ones."""
        names = {name for position in POSITIONS for name in self.scorers[f"{POOLED}/{position}"].hook_names}
        return sorted({*names, self.familiarity.hook_name})

    @property
    def reads_question(self) -> bool:
        return self.scorers[f"{POOLED}/pre"].question_weight is not None

    def predict(self, features: Sequence[Features], position: str, setting: str = POOLED) -> Probabilities:
        return self.scorers[f"{setting}/{position}"].probabilities(features)

    def save(self, path: Path) -> None:
        arrays = {f"familiarity/{part}": getattr(self.familiarity, part) for part in _FAMILIARITY_PARTS}
        for key, scorer in self.scorers.items():
            arrays |= {f"{key}/{part}": getattr(scorer, part) for part in _SCORER_PARTS}
        info = {
            "scorers": {key: scorer.hook_names for key, scorer in self.scorers.items()},
            "familiarity": self.familiarity.hook_name,
            "prompts": self.builder.to_json(),
            "model": self.model,
        }
        save_tensors(path, _KIND, {key: torch.tensor(a) for key, a in arrays.items() if a is not None}, info)


def detector_path(run: Path) -> Path:
    """Returns the file of the detector that is in use: the calibrated one if there is one, else the run's."""
    return run / CALIBRATION / FILE if (run / CALIBRATION).is_dir() else run / FILE


def read_detector(run: Path, calibrated: bool = False) -> DetectorFile:
    """Reads the run's own detector or, with `calibrated`, the one that is in use. A stale one is refused."""
    path, stamp = detector_path(run) if calibrated else run / FILE, "detector"
    remedy = f"`wack-lens probe-sweep --out {run}` or `ask` fits one, from {MIN_QUESTIONS} questions up"
    if path.parent != run:
        stamp, remedy = CALIBRATION, f"run `wack-lens calibrate` again, or remove {path.parent}"
    tensors, info = load_current(run, stamp, path, _KIND, remedy)
    if not info["scorers"]:
        raise DamagedFile(f"{run} had too few questions for a detector; {remedy}.")

    def arrays(key: str, parts: Sequence[str]) -> list:
        return [tensors[f"{key}/{part}"].numpy() for part in parts if f"{key}/{part}" in tensors]

    scorers = {
        key: Scorer(key.rpartition("/")[2], tuple(names), *arrays(key, _SCORER_PARTS))
        for key, names in info["scorers"].items()
    }
    familiarity = Familiarity(info["familiarity"], *arrays("familiarity", _FAMILIARITY_PARTS))
    builder = PromptBuilder.from_json(info["prompts"])
    return DetectorFile(scorers, familiarity, builder, where_now(info["model"], run))
