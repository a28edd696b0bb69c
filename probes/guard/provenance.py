"""What the guard's files are made from: a run's labels, its judge, and the one split of its questions."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from torch import Tensor

from probes.fitting.files import load_tensors
from probes.splits import Side, side_of
from wack_lens.errors import DamagedFile, WackError
from wack_lens.labels.grader import read_grader
from wack_lens.protocol import Protocol
from wack_lens.run_files import OWN_JUDGE, labels_stamp, read_manifest
from wack_lens.stamps import Stamps


def split_questions(ids: Iterable[str], protocol: Protocol, seed: int) -> dict[Side, list[str]]:
    """Returns the ids on each side. The detector, the repair and the steerings all keep to this split.

    Nothing is trained or chosen on the test questions, so the router's guarantee can rest on them.
    """
    # The paper's protocol has no validation questions and chooses on its test ones, which would void it.
    protocol = replace(protocol, validation_share=protocol.validation_share or Protocol().validation_share)
    sides = {id: side_of(id, protocol, seed) for id in sorted(ids)}
    return {side: [id for id in sides if sides[id] == side] for side in get_args(Side)}


def stamp_inputs(run: Path) -> dict[str, Any]:
    """Returns the inputs with which a detector, calibration, repair or steering is stamped.

    A file may be *used* while the labels are the same. To be *tested* on the run's held-out questions, it
    must also have been made under the same split.
    """
    return {"labels": labels_stamp(run), "split": "hash"}


def load_current(run: Path, stamp: str, path: Path, kind: str, remedy: str) -> tuple[dict[str, Tensor], dict]:
    """Returns the tensors and header of one of the guard's files. `remedy` says how to make it again.

    It raises DamagedFile if the file is missing or damaged, or if the run's labels, judge, marks or prompts
    have changed since it was made. A folder without labels holds a file that was shipped, which is trusted.
    """
    if not path.exists():
        raise DamagedFile(f"{run} has no {stamp}; {remedy}.")
    try:
        tensors, info = load_tensors(path, kind)
    except DamagedFile as error:
        raise DamagedFile(f"{str(error).rstrip('.')}; {remedy}.") from error
    if (labels := labels_stamp(run)) and Stamps(run)[stamp].changed_inputs({"labels": labels}):
        raise DamagedFile(f"The {stamp} in {run} is older than the run's labels, judge or prompts; {remedy}.")
    return tensors, info | {"run": os.fspath(run), "file": path.name}


def use_judge(run: Path, judge: Callable | None) -> None:
    """Hands over the Python function that judged the run, which the run's folder cannot store."""
    if judge is not None:
        if not str((read_manifest(run) or {}).get("options", {}).get("judge")).startswith(OWN_JUDGE):
            raise WackError(f"{run} was not judged by a function; `probe-sweep` changes a run's judge.")
        read_grader(run, judge)
