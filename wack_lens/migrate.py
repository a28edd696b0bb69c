"""Upgrades what an earlier release stored. No other module knows that an earlier format existed.

Each reader passes what it has read through a function here, and gets it back in today's format. That
changes nothing on disk, so a read-only folder can be read and a kill can lose nothing.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wack_lens.files import FORMAT_VERSION, parts_folder, read_json
from wack_lens.hashing import digest, file_digest
from wack_lens.protocol import Protocol, with_options

Json = dict[str, Any]

# What format 1 did, for the options and the fields of `Protocol` that it lacked.
_OPTIONS_1: Json = dict.fromkeys(("system", "instruction", "n_shots", "judge", "knowledge", "kinds"))
_OPTIONS_1 |= {"draws": 0, "positions": []}
_PROTOCOL_1 = {"paraphrases": False, "skip_blank_lines": False, "balance_relations": False}
_RESULTS = ("results.csv", "probes.safetensors", "predictions.csv")
_FIGURES = ("png", "pdf", "svg")
_MAX_TAIL = 400  # characters that may follow the question in a prompt of format 1


def manifest(stored: Json) -> Json:
    """Returns the content of a run.json in today's format."""
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    options = _OPTIONS_1 | stored["options"]
    if stored["format_version"] == 1:
        options["protocol"] = options["protocol"] | _PROTOCOL_1
    options["protocol"] = asdict(Protocol(**options["protocol"]))
    dropped = ("stages", "swept", "began_in_format", "format_1_options")
    upgraded = {key: value for key, value in stored.items() if key not in dropped}
    began_in_1 = stored.get("began_in_format", stored["format_version"]) == 1
    if "imported" in stored:
        upgraded["fixed_prompts"] = "its labels were imported"
    elif began_in_1 and options["chat"]:
        upgraded["fixed_prompts"] = "an early release put all its shots into one chat turn"
    elif options["questions"] == "builtin-1" or (began_in_1 and options["questions"] == "builtin"):
        upgraded["fixed_prompts"] = "it asked the built-in questions in the wordings of an early release"
    return upgraded | {"options": options, "format_version": FORMAT_VERSION}


def stamps(
    folder: Path, labels: str | None, marks: Sequence[Any]
) -> dict[str, tuple[Json | None, Json, Json]]:
    """Returns the inputs, files and notes of the stamps that a run of an earlier release has earned.

    `labels` is the folder's labels stamp, and `marks` are its marks. A file that its release would have
    made again gets no inputs, and so is stale.
    """
    stored = read_json(folder / "run.json")
    if stored is None or stored["format_version"] == FORMAT_VERSION or labels is None:
        return {}
    upgraded, stages = manifest(stored), stored.get("stages", {})
    options, questions = upgraded["options"], upgraded.get("questions", {})
    inputs = options | {"labels": labels, "marks": marks}
    inputs |= {name: questions[name] for name in ("fingerprint", "wordings") if name in questions}

    def earned(files: Json, is_valid: bool, **notes: Any) -> tuple[Json | None, Json, Json]:
        return inputs if is_valid else None, files, notes

    labelled = stages.get("labels", {})
    is_labelled = (
        "imported" in stored or not labelled or labelled["inputs"] == _labels_inputs(upgraded, marks)
    )
    found = {"labels": earned({}, is_labelled, rows=labelled.get("rows", 0))}
    intact = is_labelled and all(
        file_digest(folder / n) == was for n, was in labelled.get("files", {}).items()
    )
    rows = _rows(folder / "labels.jsonl") if intact else []
    if drawn := stages.get("draws"):
        made_from = digest(_fingerprint(rows), labelled["inputs"], options["draws"])
        found["draws"] = earned(drawn.get("files", {}), drawn["inputs"] == made_from)
    if (swept := stages.get("results")) and "swept" not in stored:
        is_valid = intact and swept["inputs"] == _results_inputs(folder, options, rows)
        found["results"] = earned(swept.get("files", {}), is_valid, skipped=swept.get("skipped", {}))
    elif "swept" in stored:  # these scores have no verdict, so they are set aside and made again
        found["results"] = earned(dict.fromkeys(_RESULTS, "format 1"), False)
    pictures = [
        f"{name}.{kind}" for name in ("layers", "added_value", "heads", "positions") for kind in _FIGURES
    ]
    pictures += [f"panels/{path.name}" for path in folder.glob("panels/*-*-*.*")]
    found["pictures"] = earned(dict.fromkeys(name for name in pictures if (folder / name).exists()), False)
    return found


def _labels_inputs(upgraded: Json, marks: Sequence[Any]) -> str:
    """Returns the digest with which format 2 stamped its labels."""
    options, questions = upgraded["options"], upgraded.get("questions", {})
    protocol = with_options(Protocol(**options["protocol"]), options)
    grading = ("match", "knowledge", "paraphrases", "drop_lucky", "rows_per_class", "balance_relations")
    return digest(
        [options["limit"], options["judge"]],
        list(options["settings"].items()),
        [getattr(protocol, name) for name in grading],
        [questions.get("fingerprint"), questions.get("wordings")],
        marks,
    )


def _results_inputs(folder: Path, options: Json, rows: list[Json]) -> Json:
    """Returns the digests with which format 2 stamped each setting's results."""
    names = (
        "hooks",
        "layers",
        "positions",
        "store_dtype",
        "classifier",
        "solver",
        "kinds",
        "reader",
        "draws",
    )
    protocol = asdict(with_options(Protocol(**options["protocol"]), options))
    how = digest([options[name] for name in names], protocol)
    draws = _rows(folder / "draws.jsonl") if options["draws"] else []
    return {
        setting: digest(
            how, *(_fingerprint([r for r in t if r["setting"] == setting]) for t in (rows, draws) if t)
        )
        for setting in options["settings"]
    }


def _fingerprint(rows: list[Json]) -> str:
    """Returns the digest by which format 2 knew a list of rows."""
    later = ("relation", "subject", "verdict", "kind")
    contents = [
        (r["id"], r["setting"], r["label"], r["prompt"], r["generation"] or "")
        + (tuple(r[name] for name in later) if r["format_version"] > 1 else ())
        for r in rows
    ]
    return digest(sorted(contents, key=lambda content: content[:2]))


def _rows(path: Path) -> list[Json]:
    """Returns the lines of a labels file. A damaged one has none; its own reader names the fault."""
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except (OSError, ValueError):
        return []


def move_answers(folder: Path) -> None:
    """Moves the answers that an earlier release kept beside its labels into the answer cache."""
    cache, spare = folder / "answers.jsonl", folder / "spare.jsonl"
    if spare.exists() and not cache.exists():
        spare.rename(cache)
    for name in ("labels", "draws"):
        batches = parts_folder(folder / f"{name}.jsonl")
        for part in sorted(batches.glob("part-*")):
            parts_folder(cache).mkdir(exist_ok=True)
            part.rename(parts_folder(cache) / f"{part.stem}-{name}.jsonl")


def label_row(row: Json) -> Json:
    """Returns a line of a labels file in today's format."""
    if row["format_version"] == 1:
        if row.get("generation") is not None:
            row["verdict"] = "wrong" if row.get("matched") is None else "right"
        row["question_span"] = _question_span(row["prompt"], row["question"])
    if row.get("chat") and not row.get("messages"):  # the whole text was sent as one user turn
        row |= {"messages": [{"role": "user", "content": row["prompt"]}], "question_span": None}
    return row | {"format_version": FORMAT_VERSION, "judged": _judged_label(row)}


def _question_span(prompt: str, question: str) -> tuple[int, int] | None:
    """Returns the last stretch of the prompt that has the question's letters, with typos or without."""
    size, letters = len(question), sorted(question)
    last = len(prompt) - size
    for start in range(last, max(-1, last - _MAX_TAIL), -1):
        stretch = prompt[start : start + size]
        if stretch[:1] + stretch[-1:] == question[:1] + question[-1:] and sorted(stretch) == letters:
            return start, start + size
    start = prompt.rfind(question)
    return (start, start + size) if start >= 0 else None


def _judged_label(row: Json) -> str:
    """Returns the label that follows from a row's answers. If the row has another, a person edited it."""
    label, hits, tested = row["label"], row["hits"], len(row.get("knowledge", ()))
    verdict = row.get("verdict") or ("right" if row.get("matched") else None)
    if not tested:  # an imported row keeps no answers
        return label
    if hits and verdict and (hits == tested or label in ("correct", "hk_plus")):
        return {"right": "correct", "wrong": "hk_plus", "unsure": "unsure"}[verdict]
    if label == "unsure" or (label == "mixed" and row.get("rephrased")):
        return label
    return "mixed" if hits else "hk_minus"


def store_info(version: int, info: Json) -> Json:
    """Returns a store's `info` in today's format. Format 1 made the digest of its content in another way."""
    return {key: value for key, value in info.items() if version > 1 or key != "content"}


def store_columns(version: int, path: Path, columns: Json, wanted: Sequence[str]) -> Json:
    """Returns the `wanted` columns of a store's rows in today's format, as far as they can be known."""
    if version == 1 and "label" in wanted:  # it wrote a missing label as "None", and 1.0 apart from 1
        columns["label"] = [re.sub(r"^(?:None|nan|<NA>)$|^(-?\d+)\.0$", r"\1", t) for t in columns["label"]]
    if version == 1 and "prompt_text" in wanted:  # it kept no text, but a run's labels of that time have it
        texts = {
            row["id"]: row["prompt"] + (row["generation"] or "")
            for row in _rows(path.with_name("labels.jsonl"))
            if row["setting"] == path.stem and row["format_version"] == 1
        }
        if texts.keys() >= set(columns["id"]):
            columns["prompt_text"] = [texts[id] for id in columns["id"]]
    return columns


def header(info: Json) -> Json:
    """Returns the header of a safetensors file in today's format."""
    return info
