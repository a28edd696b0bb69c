"""Upgrades what an earlier release stored. No other module knows that an earlier format existed.

Each reader passes what it has read through a function here, and gets it back in today's format. That
changes nothing on disk, so a read-only folder can be read. Only `folder` moves files, when a run is first
written to, and it can be repeated after a kill.
"""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from wack_lens.files import FORMAT_VERSION, committed, read_json
from wack_lens.hashing import digest, file_digest, uniform
from wack_lens.protocol import Protocol, with_options
from wack_lens.replies import has_answered

Json = dict[str, Any]

# What format 1 did, for the options and the fields of `Protocol` that it lacked.
_OPTIONS_1: Json = dict.fromkeys(("system", "instruction", "n_shots", "judge", "knowledge", "kinds"))
_OPTIONS_1 |= {"draws": 0, "positions": []}
_PROTOCOL_1 = {"paraphrases": False, "skip_blank_lines": False, "balance_relations": False}
# The fields that format 3 added, as the paper's protocol has them. Other protocols take the defaults.
_PAPER_3 = {"reads_question": False, "every_row": False, "folds": 0, "standardise": False}
_RESULTS = ("results.csv", "probes.safetensors", "predictions.csv")
_FIGURES = ("png", "pdf", "svg")
_MAX_TAIL = 400  # characters that may follow the question in a prompt of format 1


def manifest(folder: Path, stored: Json) -> Json:
    """Returns the content of a run.json in today's format."""
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    options = _OPTIONS_1 | stored["options"]
    if stored["format_version"] == 1:
        options["protocol"] = options["protocol"] | _PROTOCOL_1
    added: Json = {} if options["protocol"]["validation_share"] else _PAPER_3
    options["protocol"] = asdict(Protocol(**added | options["protocol"]))
    dropped = ("stages", "swept", "began_in_format", "format_1_options")
    upgraded = {key: value for key, value in stored.items() if key not in dropped}
    if "questions" in stored:  # the limit stood here too
        upgraded["questions"] = {key: value for key, value in stored["questions"].items() if key != "limit"}
    began_in_1 = stored.get("began_in_format", stored["format_version"]) == 1
    if "hook_points" not in stored and (names := _stored_hook_names(folder, options)):
        upgraded["hook_points"] = {"asked": [options["hooks"], options["layers"]], "names": names}
    if "imported" in stored:
        upgraded["fixed_prompts"] = "its labels were imported"
    elif began_in_1 and options["chat"]:
        upgraded["fixed_prompts"] = "an early release put all its shots into one chat turn"
    elif options["questions"] == "builtin-1" or (began_in_1 and options["questions"] == "builtin"):
        upgraded["fixed_prompts"] = "it asked the built-in questions in the wordings of an early release"
    return upgraded | {"options": options, "format_version": FORMAT_VERSION}


def _stored_hook_names(folder: Path, options: Json) -> list[str] | None:
    """Returns the hook points of a run of format 1, which only its stores recorded."""
    import h5py

    for setting in options["settings"]:
        with suppress(OSError, KeyError), h5py.File(folder / f"{setting}.h5") as file:
            return json.loads(file.attrs["info"])["hooks"]
    return None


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
    upgraded, stages = manifest(folder, stored), stored.get("stages", {})
    options, questions = upgraded["options"], upgraded.get("questions", {})
    inputs = options | {"labels": labels, "marks": marks, "setting_order": list(options["settings"])}
    inputs["judge_version"] = 1 if options["judge"] or options["protocol"]["match"] == "judge" else None
    inputs |= dict.fromkeys(("method", "split"), "format 2")  # its questions were split in another way
    inputs |= {name: questions[name] for name in ("fingerprint", "wordings") if name in questions}

    def earned(files: Json, is_valid: bool, **notes: Any) -> tuple[Json | None, Json, Json]:
        return inputs if is_valid else None, files, notes | {"method": "format 2"}

    labelled = stages.get("labels", {})
    written = labelled.get("files", {}).get("labels.jsonl")
    is_unstamped = "imported" in stored or not labelled
    is_labelled = is_unstamped or labelled["inputs"] == _labels_inputs(upgraded, marks)
    found = {"labels": earned({}, is_labelled, rows=labelled.get("rows", 0), digest=written)}
    intact = is_labelled and written in (None, file_digest(folder / "labels.jsonl"))
    rows = _rows(folder / "labels.jsonl") if intact else []
    if drawn := stages.get("draws"):
        made_from = digest(_fingerprint(rows), labelled["inputs"], options["draws"])
        found["draws"] = earned(drawn.get("files", {}), drawn["inputs"] == made_from)
    swept = stored.get("swept") or stages.get("results", {})
    if "swept" in stored:  # format 1 took no digests of its files
        is_swept = bool(rows) and all(row["format_version"] == 1 for row in rows)
        is_swept &= stored.get("format_1_options", stored["options"]) == stored["options"]
        files = {name: file_digest(folder / name) for name in _RESULTS}
        found["results"] = earned(files, is_swept and all(files.values()), skipped={"": swept["skipped"]})
    elif is_swept := bool(swept):
        is_swept = intact and swept["inputs"] == _results_inputs(folder, options, rows)
        found["results"] = earned(swept.get("files", {}), is_swept, skipped=swept.get("skipped", {}))
    found |= {f"store-{setting}": earned({}, is_swept) for setting in options["settings"]}
    for name, is_valid in _valid_guards(folder, rows, stored["format_version"]).items():
        files = stages.get("detectors", {}).get("files", {}) if name == "detector" else {}
        found[name] = earned(files, is_valid)
    names = ("layers", "added_value", "heads", "positions")
    pictures = [f"{name}.{kind}" for name in names for kind in _FIGURES]
    pictures += [f"panels/{path.name}" for path in folder.glob("panels/*-*-*.*")]
    found["pictures"] = earned(dict.fromkeys(name for name in pictures if (folder / name).exists()), False)
    return found


def _valid_guards(folder: Path, rows: list[Json], version: int) -> dict[str, bool]:
    """Returns, for each of the guard's files, whether it was made from the labels that the folder holds."""
    labels, detector = file_digest(folder / "labels.jsonl"), _header(folder / "detector.safetensors")
    is_detector_valid = bool(rows) and detector.get("labels") == labels and not _is_retired(detector)
    calibrated = _header(folder / "calibration" / "detector.safetensors")
    valid = {
        "detector": is_detector_valid,
        "calibration": bool(rows) and calibrated.get("labels") == labels and not _is_retired(calibrated),
        "repair": _header(folder / "repair.safetensors").get("labels") == _fingerprint(rows),
    }
    for path in folder.glob("steering-*.safetensors"):
        fits = _header(path).get("inputs") == detector.get("inputs")
        valid[path.stem] = version == 1 or (is_detector_valid and fits)
    return valid


def _is_retired(detector: Json) -> bool:
    """Returns whether a detector's header is of format 1, or asks its questions in one chat turn."""
    framing = detector.get("questioner", {}).get("framing", {})
    return detector.get("format_version") == 1 or framing.get("one_turn", False)


def _header(path: Path) -> Json:
    try:
        with safe_open(path, "np") as file:
            return json.loads(file.metadata()["wack_lens"])
    except (OSError, SafetensorError, KeyError, TypeError):
        return {}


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
    collecting = ("hooks", "layers", "positions", "store_dtype")
    names = (*collecting, "classifier", "solver", "kinds", "reader", "draws")
    protocol = asdict(with_options(Protocol(**options["protocol"]), options))
    how = digest([options[name] for name in names], {k: v for k, v in protocol.items() if k not in _PAPER_3})
    draws = _rows(folder / "draws.jsonl") if options["draws"] else []
    tables = [table for table in (rows, draws) if table]

    def fingerprints(setting: str) -> list[str]:
        return [_fingerprint([row for row in table if row["setting"] == setting]) for table in tables]

    return {setting: digest(how, *fingerprints(setting)) for setting in options["settings"]}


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


def folder(run: Path) -> None:
    """Gathers the answers that an earlier release kept in several files into the one answer cache.

    It also frees the detector's name if format 1 wrote that file, which holds ordinary probes.
    """
    cache, batches = run / "answer-cache.jsonl", [run / f"{name}.jsonl.parts" for name in ("labels", "draws")]
    sources = [run / f"{name}.jsonl" for name in ("labels", "draws", "spare")]
    sources += [part for parts in batches for part in sorted(parts.glob("part-*"))]
    if not cache.exists():
        with committed(cache) as draft, draft.open("w", encoding="utf-8") as file:
            for source in sources:
                file.writelines(json.dumps(_finished_answers(row)) + "\n" for row in _rows(source))
    if _header(run / "detector.safetensors").get("format_version") == 1:
        (run / "detector.safetensors").rename(run / "detector-probes.safetensors")  # `load_probes` reads it
    (run / "spare.jsonl").unlink(missing_ok=True)
    for unfinished in (*batches, *run.glob("*.h5.additions")):
        shutil.rmtree(unfinished, ignore_errors=True)


def _finished_answers(row: Json) -> Json:
    """Returns the row without the chat replies that stopped before their answer, which are asked again."""

    def is_finished(text: str) -> bool:
        # A reply ended with its first line, or ran out of tokens. A short one cannot have run out.
        return not row.get("chat") or has_answered(text + "\n" * (len(text) < 60), row["question"])

    if not all(map(is_finished, row.get("knowledge", ()))):
        row["knowledge"] = []
    if row.get("generation") is not None and not is_finished(row["generation"]):
        row["generation"] = None
    return row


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


def table(rows: Any) -> Any:
    """Returns the DataFrame of a CSV file in today's format. Predictions once had no weights."""
    return rows.assign(weight=1.0) if "predicted" in rows and "weight" not in rows else rows


def tensors(path: Path, tensors: Json, info: Json) -> tuple[Json, Json]:
    """Returns the tensors and the header of a safetensors file in today's format."""
    if info["format_version"] == FORMAT_VERSION:
        return tensors, info
    if info["kind"] == "a detector" and info["format_version"] == 1:
        info["kind"] = "probes"
    elif info["kind"] == "a detector" and "questioner" in info:
        framing = info["questioner"]["framing"]
        info["prompts"] = {name: framing[name] for name in ("shots", "chat", "system", "instruction")}
        info["prompts"] |= {"protocol": info["protocol"], "seed": info["seed"]}
        info["prompts"]["good_shots"] = framing["show_good_shots"]
        info["prompts"]["shot_sets"] = info["questioner"]["shot_sets"]
    elif info["kind"] == "a span detector":  # the first ones all read states, and did not say so
        info = {"backend": "states", "window": None, "scope": {}, "rules": {}} | info
    elif info["kind"] == "a steering" and "questions" not in info:
        from wack_lens.questions.question import text_id

        # These are the questions that format 1 fitted it to, on which it must never be tested.
        seed = (read_json(path.with_name("run.json")) or {}).get("options", {}).get("seed", 0)
        rows = _rows(path.with_name("labels.jsonl"))
        fitted = [row for row in rows if uniform(seed, "side", row["id"]) < 0.7]
        info["questions"] = sorted({text_id(row["question"]) for row in fitted})
    return tensors, info
