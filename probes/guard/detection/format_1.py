"""Detectors of format 1, which are a three-way probe each and do not say how their run was framed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from probes.fitting.probe import Probe
from probes.guard.detection.readings import Reading
from probes.guard.detection.scorer import Probabilities, check_finite
from probes.guard.questioner import Questioner
from wack_lens.errors import WackError
from wack_lens.files import read_json
from wack_lens.hashing import uniform
from wack_lens.labels.rows import read_rows
from wack_lens.prompts.framing import Framing
from wack_lens.prompts.shots import Shot, load_shots
from wack_lens.protocol import Protocol


@dataclass(frozen=True)
class ProbeScorer:
    probe: Probe

    @property
    def hook_names(self) -> tuple[str, ...]:
        return (self.probe.hook_name,)

    def probabilities(self, readings: Sequence[Reading]) -> Probabilities:
        name, is_after = self.probe.hook_name, self.probe.position == "post"
        states = torch.stack([((is_after and reading.last) or reading.before)[name] for reading in readings])
        check_finite(states, name)
        return self.probe.scores(states).softmax(-1).numpy().astype(float)


def was_held_out(question_id: str, seed: int) -> bool:
    """Whether such a detector was neither trained nor calibrated on the question."""
    return uniform(seed, "side", question_id) >= 0.7


def framing_of_format_1(run: Path, chat: bool) -> tuple[Questioner, Protocol, int]:
    """From the run's other files. Without them the detector still predicts, and frames with no shots."""
    options = (read_json(run / "run.json", 2) or {}).get("options", {})
    shots = [Shot(**shot) for shot in options["shots"]] if options.get("shots") else load_shots()
    framing = Framing(tuple(shots), one_turn=chat)
    protocol = Protocol(**options.get("protocol", {}) | {"skip_blank_lines": False})
    return Questioner(framing, _shot_sets(run, framing)), protocol, options.get("seed", 0)


def _shot_sets(run: Path, framing: Framing) -> tuple[tuple[int, ...], ...]:
    with suppress(WackError, KeyError, TypeError):  # its router has them as texts, and is quicker to read
        texts = [framing.fields("", [number])["good_shots"] for number in range(len(framing.shots))]
        return tuple(
            tuple(
                number
                for place, number in sorted((prefix.find(text), n) for n, text in enumerate(texts))
                if place >= 0
            )
            for prefix in (read_json(run / "router.json", 1) or {})["prefixes"]
        )
    rows = list(read_rows(run / "labels.jsonl")) if (run / "labels.jsonl").exists() else []
    return Questioner.of_rows(framing, (row for row in rows if row.setting == rows[0].setting)).shot_sets or (
        (),
    )
