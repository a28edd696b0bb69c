"""The stages that generate: labels, further draws and knowledge scores. No answer is generated twice."""

import warnings
from collections.abc import Sequence
from typing import Any

from experiments.runs.context import RunContext
from experiments.runs.edits import record_edits, with_edits
from experiments.runs.manifest import IMPORTED
from probes.sweeps.results import write_csv
from wack_lens import LabelRow, Labels, WackError
from wack_lens.files import set_aside
from wack_lens.hashing import file_digest
from wack_lens.judge import JUDGE_VERSION
from wack_lens.knowledge.scores import score_questions
from wack_lens.labels.labeller import Labeller, chat_format
from wack_lens.labels.twins import ask_draws
from wack_lens.prompts.settings import with_floors
from wack_lens.run_files import DRAWS, LABELS, labels_stamp, read_marks

SCORES = "knowledge.csv"
# The options that can change the labels of a run that has answers. The others are fixed, or only move it.
_OPTIONS = ("limit", "settings", "protocol", "judge", "knowledge", "question_column", "answer_column")


def labels_are_current(run: RunContext) -> bool:
    """Returns whether labels.jsonl follows from the run's options, questions and marks."""
    has_labels = (run.folder / LABELS).exists()
    inputs = _inputs(run)
    if not run.wants_todays_judge:
        del inputs["judge_version"]
    # A judge that is a function may have changed while its name has not.
    return has_labels and run.own_judge is None and run.stamps.is_current("labels", **inputs)


def make_labels(run: RunContext, answered: bool = False) -> Labels:
    """Returns the labels, after making them if they are missing or stale.

    Imported labels come without answers. They are returned as they are unless `answered` is asked for.
    """
    path, is_fixed = run.folder / LABELS, "fixed_prompts" in run.manifest.data
    if not path.exists() and (run.folder / IMPORTED).exists() and not answered:
        return Labels.load(run.folder / IMPORTED)
    old = Labels.load(path) if path.exists() else None
    if old and not run.is_read_only:
        record_edits(run.folder, old)
    if old and labels_are_current(run):
        _check_edited_file(run, old)
        run.manifest.keep("label")
        return old
    grader, questions = run.grader(), None if is_fixed else run.questions
    if questions and not old:
        chat_format(run.workers(), run.options["chat"])  # notes a chat template that goes unused
    with run.answer_cache() as cache:
        labeller = Labeller(run.builder(questions.suggestible if questions else ()), cache, grader)
        if questions:
            labels = labeller.label(questions.asked, with_floors(run.settings()))
        else:
            labels = _judged_again(run, labeller, old)
        labels = Labels(with_edits(run.folder, labeller, labels))
    if questions:
        run.manifest.data["questions"] = questions.summary
    _save(run, labels, old)
    return labels


def make_draws(run: RunContext, labels: Labels) -> Labels | None:
    """Returns each known question under further draws of each setting, or None if there are none."""
    count = run.options["draws"]
    if not count or not any(row.known for row in labels):
        return None
    inputs = {"labels": labels_stamp(run.folder), "draws": count}
    if run.stamps.is_current("draws", **inputs):
        return Labels.load(run.folder / DRAWS)
    with run.answer_cache() as cache:
        labeller = Labeller(run.builder(run.questions.suggestible), cache, run.grader())
        draws = ask_draws(labeller, labels, run.settings(), count)
    with run.stamps.making("draws", [DRAWS], **inputs):
        draws.save(run.folder / DRAWS)
    return draws


def make_scores(run: RunContext) -> None:
    """Writes each question's knowledge score, under the run's shots, chat options and judge."""
    labels, path = labels_stamp(run.folder), run.folder / SCORES
    if not run.stamps.is_current("scores", labels=labels):
        kept: dict[str, Any] = {"folder": run.folder / "kept" / "knowledge", "progress": run.compute.progress}
        table = score_questions(run.workers(), run.builder(), run.grader(), run.questions.asked, **kept)
        with run.stamps.making("scores", [SCORES], labels=labels):
            write_csv(table, path)


def _inputs(run: RunContext) -> dict[str, Any]:
    """Returns what the labels are made from. The questions count as recorded, unless they have been read."""
    inputs = {name: run.options[name] for name in _OPTIONS}
    inputs["judge_version"] = JUDGE_VERSION if run.protocol.match == "judge" else None
    inputs["setting_order"] = list(run.options["settings"])
    inputs["marks"] = sorted(read_marks(run.folder).items())
    were_read = "questions" in vars(run)
    return inputs | (run.questions.summary if were_read else run.manifest.data.get("questions", {}))


def _judged_again(run: RunContext, labeller: Labeller, old: Labels | None) -> Labels:
    """Returns the labels of a run whose prompts cannot be made again, from the prompts that its rows hold."""
    if old:
        return labeller.complete([labeller.grader.regraded(row) for row in old])
    if not (run.folder / IMPORTED).exists():
        reason = run.manifest.data["fixed_prompts"]
        raise WackError(
            f"{run.folder} has no labels and cannot make them, because {reason}; choose another --out."
        )
    imported = Labels.load(run.folder / IMPORTED)
    labels = labeller.complete(imported)
    if changed := sum(was.label != now.label for was, now in zip(imported, labels, strict=True)):
        warnings.warn(f"The model's own answers changed {changed:,} imported labels.", stacklevel=2)
    return labels


def _save(run: RunContext, labels: Labels, old: Sequence[LabelRow] | None) -> None:
    """Writes the labels. A person may edit this file, so its stamp only notes its digest."""
    path, written = run.folder / LABELS, run.stamps["labels"].notes.get("digest")
    is_new = old is None or list(map(_compared, old)) != list(map(_compared, labels))
    if is_new and old and written not in (None, file_digest(path)):
        set_aside(path, "was edited. Its changed labels stay, and the rest is made again", copy=True)
    with run.stamps.making("labels", [], **_inputs(run)) as notes:
        if is_new:
            labels.save(path)
        notes |= {"rows": len(labels), "digest": file_digest(path)}
        run.manifest.keep("label")


def _compared(row: LabelRow) -> tuple[LabelRow, str]:
    return row, row.judged or row.label


def _check_edited_file(run: RunContext, labels: Labels) -> None:
    """Raises for a setting that the run lacks, and warns of missing rows."""
    path, settings = run.folder / LABELS, run.options["settings"]
    if stray := set(labels.settings) - set(settings):
        raise WackError(
            f"{path} has rows under the setting {min(stray)!r}; the run has {', '.join(settings)}."
        )
    if len(labels) < (written := run.stamps["labels"].notes.get("rows", 0)):
        warnings.warn(
            f"{path} has {len(labels):,} of the {written:,} rows that were written. If it was cut by "
            "mistake, remove it to have it made again.",
            stacklevel=2,
        )
