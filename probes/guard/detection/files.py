"""detector.safetensors: the scorers, and all that is needed to use them without the rest of the run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from probes.fitting.files import load_tensors, read_probes, save_tensors
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.format_1 import ProbeScorer, framing_of_format_1
from probes.guard.detection.scorer import Scorer
from probes.guard.detection.training import POOLED
from probes.guard.questioner import Questioner
from wack_lens.errors import DamagedFile, WackError
from wack_lens.hashing import file_digest
from wack_lens.models.hook_names import split_name
from wack_lens.models.identity import Identity, where_now
from wack_lens.prompts.framing import Framing
from wack_lens.prompts.prompt import ChatFormat
from wack_lens.prompts.shots import Shot
from wack_lens.protocol import Protocol

FILE = "detector.safetensors"
CALIBRATION = "calibration"  # the folder in a run that `calibrate` writes, with a detector of its own
LABELS = "labels.jsonl"
_KIND = "a detector"
_WEIGHTS = ("state_weight", "signal_weight", "bias")
_REFERENCES = [field.name for field in fields(Familiarity)[1:]]


@dataclass(frozen=True)
class DetectorFile:
    scorers: Mapping[str, Scorer | ProbeScorer]  # by "setting/position"
    familiarity: Familiarity | None  # format 1 has none
    questioner: Questioner
    protocol: Protocol
    seed: int
    model: Identity
    inputs: str  # a digest of what it was fitted to
    labels: str | None = None  # the digest of the run's labels file at that time

    @property
    def settings(self) -> list[str]:
        names = [key.removesuffix("/pre") for key in self.scorers if key.endswith("/pre")]
        return [name for name in names if name != POOLED]

    @property
    def is_format_1(self) -> bool:
        return self.labels is None

    def hook_names(self, setting: str = POOLED) -> list[str]:
        """All that the scorers before and after the answer, and the familiarity, read, by layer."""
        names = [name for at in ("pre", "post") for name in self.scorers[f"{setting}/{at}"].hook_names]
        names += [self.familiarity.hook_name] if self.familiarity else []
        return sorted(set(names), key=lambda name: (split_name(name)[1] or 0, name))

    def is_stale(self, run: Path) -> bool:
        """Whether the run has other labels by now. A folder that holds only the detector has none."""
        return not self.is_format_1 and file_digest(run / LABELS) not in (None, self.labels)


def save_detector(folder: Path, detector: DetectorFile) -> None:
    arrays = {f"{key}/{part}": getattr(s, part) for key, s in detector.scorers.items() for part in _WEIGHTS}
    if detector.familiarity:
        arrays |= {f"familiarity/{part}": getattr(detector.familiarity, part) for part in _REFERENCES}
    info = {
        "scorers": {key: scorer.hook_names for key, scorer in detector.scorers.items()},
        "familiarity": detector.familiarity and detector.familiarity.hook_name,
        "questioner": asdict(detector.questioner),
        "protocol": asdict(detector.protocol),
        **{name: getattr(detector, name) for name in ("seed", "model", "inputs", "labels")},
    }
    save_tensors(
        folder / FILE, _KIND, {key: torch.from_numpy(np.array(a)) for key, a in arrays.items()}, info
    )


def read_detector(run: Path, calibrated: bool = False) -> DetectorFile:
    """The run's own, or the one that `calibrate` left in it."""
    path = (run / CALIBRATION if calibrated else run) / FILE
    remedy = f"`wack-lens probe-sweep --out {run}` makes it"
    if calibrated:
        remedy = f"run `wack-lens calibrate` again, or remove {path.parent} to use the run's own detector"
    if not path.exists():
        raise DamagedFile(f"{path.parent} has no {FILE}; {remedy}.")
    try:
        tensors, info = load_tensors(path, _KIND)
        return _format_1(run) if info["format_version"] == 1 else _format_2(run, tensors, info)
    except DamagedFile as error:
        raise DamagedFile(f"{str(error).rstrip('.')}; {remedy}.") from error
    except (KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged, since it lacks {error}; {remedy}.") from error


def read_usable_detector(run: Path, calibrated: bool = False, setting: str | None = None) -> DetectorFile:
    detector = read_detector(run, calibrated)
    if not detector.scorers:
        raise WackError(f"{run} has too few questions for a detector; grow it with a larger --limit.")
    if setting is not None and setting not in detector.settings:
        raise WackError(
            f"{run} has no detector for {setting}; it has {', '.join(detector.settings) or 'no setting'} "
            "and, with no setting named, one for all prompts."
        )
    return detector


def is_calibrated(run: Path) -> bool:
    return (run / CALIBRATION).is_dir()


def _format_2(run: Path, tensors: Mapping[str, torch.Tensor], info: Mapping[str, Any]) -> DetectorFile:
    arrays = {key: tensor.numpy() for key, tensor in tensors.items()}
    scorers = {
        key: Scorer(key.rpartition("/")[2], tuple(names), *(arrays[f"{key}/{part}"] for part in _WEIGHTS))
        for key, names in info["scorers"].items()
    }
    familiarity = info["familiarity"] and Familiarity(
        info["familiarity"], *(arrays[f"familiarity/{part}"] for part in _REFERENCES)
    )
    framing = info["questioner"]["framing"]
    framing |= {
        "shots": tuple(Shot(**shot) for shot in framing["shots"]),
        "chat": framing["chat"] and ChatFormat(**framing["chat"]),
    }
    return DetectorFile(
        scorers,
        familiarity,
        Questioner(Framing(**framing), tuple(map(tuple, info["questioner"]["shot_sets"]))),
        Protocol(**info["protocol"]),
        info["seed"],
        where_now(info["model"], run),
        info["inputs"],
        info["labels"],
    )


def _format_1(run: Path) -> DetectorFile:
    probes, info = read_probes(run / FILE, _KIND)
    scorers = {key: ProbeScorer(probe) for key, probe in probes.items()}
    return DetectorFile(
        scorers, None, *framing_of_format_1(run, info["chat"]), where_now(info["model"], run), info["inputs"]
    )
