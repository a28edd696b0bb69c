"""The stages that generate: labels, and further draws. No answer that the folder holds is generated again."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.runs.audit import read_marks
from experiments.runs.manifest import Manifest
from experiments.runs.options import OWN_JUDGE, protocol_of
from experiments.runs.questions import framing_of, sample_questions, settings_of
from wack_lens.errors import WackError
from wack_lens.files import drop_journal, journal, set_aside
from wack_lens.hashing import digest
from wack_lens.judge import Judge
from wack_lens.labels.answer_cache import AnswerCache
from wack_lens.labels.cases import Prompter
from wack_lens.labels.grader import Grader
from wack_lens.labels.labeller import Labeller, chat_format
from wack_lens.labels.rows import LabelRow, read_rows, write_rows
from wack_lens.labels.table import Labels
from wack_lens.labels.twins import ask_draws
from wack_lens.prompts.settings import NEUTRAL
from wack_lens.questions import Question
from wack_lens.workers import Workers

LABELS, DRAWS, IMPORTED = "labels.jsonl", "draws.jsonl", "imported.jsonl"
SPARE = "spare.jsonl"  # answers that no row holds now, such as those of a setting that was dropped
_GRADING_FIELDS = ("match", "knowledge", "paraphrases", "drop_lucky", "rows_per_class", "balance_relations")


@dataclass(frozen=True)
class RunContext:
    """What a stage works with, beyond what the record holds."""

    load: Callable[[], Workers]  # called only if there is work for the model
    progress: bool = False
    probe_device: str | None = None
    judge: Callable | None = None  # the user's own function


def stamp_old_labels(record: Manifest) -> None:
    """Format 1 stamped nothing. Its labels are valid for the options that the folder was found with."""
    if (record.folder / LABELS).exists() and not record.stamp("labels"):
        record.data.setdefault("stages", {})["labels"] = {"inputs": _inputs(record, record.before)}


def make_labels(record: Manifest, means: RunContext) -> Labels:
    path = record.folder / LABELS
    if "imported" in record.data:
        return Labels.load(path if path.exists() else record.folder / IMPORTED)
    if (
        path.exists()
        and record.stamp("labels").get("inputs") == _inputs(record, record.options)
        and not means.judge
    ):
        drop_journal(path)
        return _checked(record, Labels.load(path))
    sample = sample_questions(record)
    if not path.exists():  # the chat template, or a note that one goes unused
        chat_format(means.load(), record.options["chat"])
    edited = _edited_rows(record, read_rows(path)) if path.exists() else {}
    with _labeller(record, means, path, sample.suggestible) as labeller:
        fresh = labeller.label(sample.asked, [*settings_of(record), NEUTRAL])
        labels = Labels(edited.get((row.id, row.setting, row.prompt), row) for row in fresh)
        _replace(record, "labels", _inputs(record, record.options), path, labels, labeller.oracle)
    return labels


def answer_imported(record: Manifest, labels: Labels, means: RunContext) -> Labels:
    """Imported labels keep no answers. A known row's answer, asked now, decides its label."""
    path = record.folder / LABELS
    if "imported" not in record.data or path.exists():
        return labels
    with _labeller(record, means, path, ()) as labeller:
        answered = labeller.complete(labels)
        answered.save(path)
    if changed := sum(old.label != new.label for old, new in zip(labels, answered, strict=True)):
        warnings.warn(f"The model's own answers changed {changed:,} imported labels.", stacklevel=2)
    return answered


def make_draws(record: Manifest, labels: Labels, means: RunContext) -> Labels | None:
    """Each known question under further draws of each setting, and of the floor. None if there are none."""
    path, count = record.folder / DRAWS, record.options["draws"]
    if not count or not any(row.known for row in labels):
        return None
    inputs = digest(fingerprint(labels), _inputs(record, record.options), count)
    if record.is_current("draws", inputs):
        drop_journal(path)
        return Labels.load(path)
    if path.exists() and record.changed_files("draws"):
        set_aside(path, "was cut or edited, and is made again")
    with _labeller(record, means, path, sample_questions(record).suggestible) as labeller:
        draws = ask_draws(labeller, labels, settings_of(record), count)
        _replace(record, "draws", inputs, path, draws, labeller.oracle)
    return draws


def fingerprint(rows: Iterable[LabelRow]) -> str:
    """Of what the later stages read, but for the figures that rounding changes. Order does not count."""

    def content(row: LabelRow) -> tuple:
        first = (row.id, row.setting, row.label, row.prompt, row.generation or "")
        return (
            first if row.format_version == 1 else (*first, row.relation, row.subject, row.verdict, row.kind)
        )

    return digest(sorted(map(content, rows), key=lambda entry: entry[:2]))


def _inputs(record: Manifest, options: Mapping[str, Any]) -> str:
    protocol, questions = protocol_of(options), record.data.get("questions", {})
    return digest(
        [options[name] for name in ("limit", "judge")],
        list(options["settings"].items()),
        [getattr(protocol, name) for name in _GRADING_FIELDS],
        [questions.get(name) for name in ("fingerprint", "wordings")],
        sorted(read_marks(record.folder).items()),
    )


def _checked(record: Manifest, labels: Labels) -> Labels:
    path, settings = record.folder / LABELS, record.options["settings"]
    if stray := set(labels.settings) - set(settings):
        raise WackError(
            f"{path} has rows under the setting {min(stray)!r}; the run has {', '.join(settings)}."
        )
    if len(labels) < (written := record.stamp("labels").get("rows", 0)):
        warnings.warn(
            f"{path} has {len(labels):,} of the {written:,} rows that were written. If it was cut by "
            "mistake, remove it to have it made again.",
            stacklevel=2,
        )
    return labels


def grader_of(record: Manifest, means: RunContext) -> Grader:
    name = record.options["judge"]
    if means.judge is None and str(name).startswith(OWN_JUDGE):
        raise WackError(
            f"{record.folder} was judged by your function {name.removeprefix(OWN_JUDGE)}; pass it again as "
            "`judge`, or judge it again with --judge default."
        )
    return Grader(record.protocol, Judge(means.judge or name, means.probe_device), read_marks(record.folder))


@contextmanager
def _labeller(
    record: Manifest, means: RunContext, path: Path, suggestible: Sequence[Question]
) -> Iterator[Labeller]:
    grader = grader_of(record, means)
    with journal(path) as parts:  # the record vouches for them
        oracle = AnswerCache(means.load, record.protocol, record.seed, parts, means.progress)
        for held in dict.fromkeys((record.folder / SPARE, record.folder / LABELS, path)):
            oracle.remember(read_rows(held) if held.exists() else ())
        yield Labeller(
            Prompter(framing_of(record), record.protocol, record.seed, suggestible), oracle, grader
        )


def _replace(
    record: Manifest, stage: str, inputs: str, path: Path, rows: Labels, oracle: AnswerCache
) -> None:
    """The answers that `rows` leave out are saved first, so that a crash in between loses none."""
    spare, others = record.folder / SPARE, record.folder / LABELS
    saved = list(read_rows(spare)) if spare.exists() else []
    held = [*saved, *rows, *(read_rows(others) if others != path else ())]
    if unsaved := oracle.spare(held):
        write_rows(spare, [*saved, *unsaved])
    old = list(read_rows(path)) if path.exists() else None
    if old != list(rows):
        if old and (
            record.changed_files(stage) if "files" in record.stamp(stage) else _edited_rows(record, old)
        ):
            set_aside(path, "was edited. Its changed labels stay, and the rest is made again", copy=True)
        record.data.setdefault("stages", {})[stage] = {"inputs": None}
        record.save()
        rows.save(path)
    record.finish(stage, inputs, [path.name], rows=len(rows), knowledge=record.protocol.knowledge)


def _edited_rows(record: Manifest, rows: Iterable[LabelRow]) -> dict[tuple[str, str, str], LabelRow]:
    """Those whose label a person changed, which shows in its no longer following from the row's answers."""
    strict = record.stamp("labels").get("knowledge", protocol_of(record.before).knowledge) == "strict"

    def follows(row: LabelRow) -> bool:
        all_right = row.hits == len(row.knowledge)
        if row.known:
            return (all_right if strict else row.hits > 0) and (row.label == "correct") == (
                row.matched is not None
            )
        if row.label == "unsure":
            return row.verdict == "unsure" or not all_right
        return row.hits == 0 if row.label == "hk_minus" else not all_right and bool(row.hits or row.rephrased)

    return {(row.id, row.setting, row.prompt): row for row in rows if not follows(row)}
