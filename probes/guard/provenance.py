"""What the guard's files are made from: a run's labels, and the one split of its questions."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from probes.splits import Side, side_of
from wack_lens.errors import DamagedFile, WackError
from wack_lens.labels.grader import read_grader
from wack_lens.protocol import Protocol
from wack_lens.run_files import OWN_JUDGE, labels_stamp, read_manifest
from wack_lens.stamps import Stamps


class StaleFile(DamagedFile):
    """A file was made from other labels than the run has now."""


def split_questions(ids: Iterable[str], protocol: Protocol, seed: int) -> dict[Side, list[str]]:
    """Returns the ids on each side. The detector, the repair and the steerings all keep to this split.

    Nothing is trained or chosen on the test questions, so the router's guarantee can rest on them.
    """
    # The paper's protocol has no validation questions and chooses on its test ones, which would void it.
    protocol = replace(protocol, validation_share=protocol.validation_share or Protocol().validation_share)
    sides: dict[Side, list[str]] = {side: [] for side in get_args(Side)}
    for id in sorted(ids):
        sides[side_of(id, protocol, seed)].append(id)
    return sides


def stamp_inputs(run: Path) -> dict[str, Any]:
    """Returns the inputs with which a detector, calibration, repair or steering is stamped.

    A file is fit to be *used* while the labels are the same. To be *tested* on the run's held-out questions,
    it must also have been made under the same split.
    """
    return {"labels": labels_stamp(run), "split": "hash"}


def check_current(run: Path, name: str, remedy: str) -> None:
    """Raises if the run's labels, judge, marks or prompts have changed since the file `name` was made.

    A folder without labels holds a file that was shipped on its own, and that file is trusted.
    """
    labels = labels_stamp(run)
    if labels is not None and Stamps(run).changed_inputs(name, labels=labels):
        raise StaleFile(f"{run} has no {name} for its present labels, judge and prompts; {remedy}.")


def use_judge(run: Path, judge: Callable | None) -> None:
    """Hands over the Python function that judged the run, which the run's folder cannot store."""
    if judge is not None:
        if not str((read_manifest(run) or {}).get("options", {}).get("judge")).startswith(OWN_JUDGE):
            raise WackError(f"{run} was not judged by a function; `probe-sweep` changes a run's judge.")
        read_grader(run, judge)
