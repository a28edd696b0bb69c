"""router.json: the validation rows from which `ask` sets its thresholds, and its shots."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.answering.trials import PLAIN, Trials
from probes.acting.detector import read_detectors
from wack_lens.errors import WackError
from wack_lens.files import read_json, write_text
from wack_lens.prompts.framing import Fields

FILE = "router.json"
FORMAT_VERSION = 1
MAX_SHOT_SETS = 12


def mixed_rows(trials: Trials, tested: bool = False) -> pd.DataFrame:
    """Plain questions, and the same questions as each setting's users would type them."""
    return pd.concat(
        [
            trials.natural(name, "test" if tested else "validation", tested and name != PLAIN)
            for name in (PLAIN, *trials.typed_settings)
        ]
    )


def save_router(trials: Trials) -> None:
    run = trials.run
    if not trials.settings:
        raise WackError(f"{run.folder} has no detector: no setting had enough rows of all three classes.")
    rows, shots = mixed_rows(trials), run.prompter().framing.shots
    sets = Counter(sorted(row.shots for row in run.labels.under(trials.settings[0]).values()))
    record = {
        "format_version": FORMAT_VERSION,
        "inputs": read_detectors(run.folder)[1]["inputs"],
        "protocol": asdict(run.protocol),
        "prefixes": [
            Fields("", [shots[n] for n in own], [])["good_shots"]
            for own, _ in sets.most_common(MAX_SHOT_SETS)
        ],
        "steering": trials.best_steering.info["setting"],
        "chances": rows["pooled"].tolist(),
        "wrong": [own[:2] for own in rows["wrong"]],
    }
    write_text(run.folder / FILE, json.dumps(record))


def read_router(folder: Path, inputs: str) -> dict[str, Any] | None:
    """None if there is none for these labels yet."""
    record = read_json(folder / FILE, FORMAT_VERSION)
    return record if record and record["inputs"] == inputs else None
