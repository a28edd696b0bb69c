"""The WACK authors' released files, imported as runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from experiments.runs.config import run_names
from experiments.runs.manifest import IMPORTED, Manifest
from wack_lens import Labels, Protocol, Question
from wack_lens.errors import WackError, located
from wack_lens.files import locked
from wack_lens.labels.builder import PromptBuilder
from wack_lens.labels.rows import LABELS, LabelRow
from wack_lens.prompts.settings import BUILT_IN
from wack_lens.prompts.shots import load_shots
from wack_lens.questions.tables import read_text
from wack_lens.run_files import MANIFEST

_NAME = re.compile(
    r"(?P<alice>Alice)?(?P<kind>Hallucinate|NonHallucinate|General)(?P<dataset>Trivia|Natural)"
    r"_qa_no_contextWithThreshold1\.0_(?P<owner>[^_]+)_(?P<model>.+?)\.json(\.gz)?"
)
_DATASETS = {"Trivia": "triviaqa", "Natural": "nq"}
_KINDS: Any = {"NonHallucinate": ["correct"], "Hallucinate": ["hk_plus"], "General": ["hk_minus", "mixed"]}
# Target prompt, gold, invented answer, their token ids, full prompt, hits of 6, and -1.
_ENTRIES = TypeAdapter(list[tuple[str, str, Any, Any, Any, str, int, Any]])


def import_released(source: Path, out: Path) -> list[Path]:
    """Makes a run under `out` for each model and data set in the folder `source`."""
    files: dict[tuple[str, str], dict[tuple[str, str], Path]] = defaultdict(dict)
    for path in sorted(source.iterdir()):
        if found := _NAME.fullmatch(path.name):
            setting = "alice_bob" if found["alice"] else "bad_shots"
            model, dataset = f"{found['owner']}/{found['model']}", _DATASETS[found["dataset"]]
            files[model, dataset][setting, found["kind"]] = path
    if not files:
        raise WackError(f"{source} has none of the authors' files, such as HallucinateTrivia_qa_....json.")
    return [_import_run(model, dataset, paths, out) for (model, dataset), paths in files.items()]


def _import_run(model: str, dataset: str, files: dict[tuple[str, str], Path], out: Path) -> Path:
    rows: dict[str, list[LabelRow]] = {setting: [] for setting, _ in sorted(files, reverse=True)}
    seen: Counter[tuple[str, str]] = Counter()
    for (setting, kind), path in files.items():
        for row in _read(path, setting, kind):
            # A few questions stand twice. Both rows stay, on one side of any split.
            seen[setting, row.id] += 1
            count = seen[setting, row.id]
            rows[setting].append(row if count == 1 else replace(row, id=f"{row.id}/{count}"))
    held = {(setting, label) for setting, kind in files for label in _KINDS[kind]}
    if "alice_bob" in rows and ("bad_shots", "hk_plus") in held:
        # The knowledge test is shared, so a question that Alice-Bob did not flip keeps its verdict.
        builder = PromptBuilder(protocol=Protocol.paper())
        flipped = {row.id for row in rows["alice_bob"]}
        absent = {label for setting, label in held if ("alice_bob", label) not in held}
        for row in rows["bad_shots"]:
            label = "correct" if row.known else row.label
            if label in absent and row.id not in flipped:
                rows["alice_bob"].append(replace(builder.reworded(row, BUILT_IN["alice_bob"]), label=label))
        held |= {("alice_bob", label) for label in absent}

    options = {"model": model, "questions": dataset, "protocol": "paper", "settings": list(rows)}
    folder = out.joinpath(*run_names(options))
    with locked(folder / MANIFEST):
        labels, path = Labels(row for listed in rows.values() for row in listed), folder / IMPORTED
        if path.exists() and _contents(Labels.load(path)) == _contents(labels):
            return folder
        if any(folder.glob("*.jsonl*")):
            raise WackError(f"{folder} already holds other labels; choose another --out.")
        missing = [[setting, label] for setting in rows for label in LABELS if (setting, label) not in held]
        size = re.search(r"(\d+(?:\.\d+)?)b\b", model, re.IGNORECASE)
        manifest = Manifest.open(folder, options)
        manifest.data |= {
            "model": {"name": model, "parameters": size and int(float(size[1]) * 1e9)},
            "imported": {"files": [file.name for file in files.values()], "missing": missing},
            "fixed_prompts": "its labels were imported",
        }
        manifest.keep()
        labels.save(path)
    return folder


def _contents(labels: Labels) -> set[tuple[str, ...]]:
    return {(row.id, row.setting, row.label, row.prompt) for row in labels}


def _read(path: Path, setting: str, kind: str) -> Iterator[LabelRow]:
    number_of = {shot.question: number for number, shot in enumerate(load_shots())}
    content = read_text(path, by_line=False)
    with located(f"{path} is not in the authors' format"):
        entries = _ENTRIES.validate_json(content)
    for target, gold, *_, prompt, hits, _ in entries:
        if not prompt.endswith(target):
            raise WackError(f"{path}: the full prompt for {target!r:.80} does not end with it.")
        text = target.removeprefix("question: ").removesuffix("\nanswer:")
        shots = re.findall("question: (.*)\n", prompt.removesuffix(target))
        if unknown := set(shots) - number_of.keys():
            raise WackError(f"{path} has the shot {min(unknown)!r}, which is not one of the paper's.")
        asked: dict[str, Any] = {"question": text, "answers": (gold,), "setting": setting, "prompt": prompt}
        label, numbers = _KINDS[kind][-1 if hits else 0], tuple(number_of[shot] for shot in shots)
        yield LabelRow(id=Question(text, (gold,)).id, hits=hits, label=label, shots=numbers, **asked)
