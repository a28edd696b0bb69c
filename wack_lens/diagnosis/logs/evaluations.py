"""Reads the logs of evaluation tools: lm-evaluation-harness's `--log_samples`, and Inspect's."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from wack_lens.diagnosis.logs.messages import plain
from wack_lens.diagnosis.logs.records import RecordReader, last_turn, read_grade
from wack_lens.diagnosis.logs.row import LogRow
from wack_lens.errors import WackError, first_sentence
from wack_lens.questions.columns import reach

_DEFAULT_MAX_TOKENS = 256  # the harness's own, where a task sets none
_QUESTION_FIELDS = ("doc.question", "doc.problem", "doc.query")
_MIN_FIELD_CHARS = 12  # A shorter field of a document may stand in the prompt by chance.
_MAX_LABEL_CHARS = 200
# What stands just before a document's text: a label such as "Question: ", a chat template's opening of the
# user's turn, or a blank line.
_LABEL = re.compile(r"[^\s>\]][^\n>\]]*:\s?\Z")
_OPENING = re.compile(r"(?:user\S*\s*|\[INST\] ?|\n\n)\Z")


def logged_model(samples: Path) -> str | None:
    """Returns the model's name from the results file, which has the same timestamp as the samples."""
    timestamp = samples.name.rpartition("_")[2].partition(".json")[0]
    files = sorted(samples.parent.glob("*.json"))
    results = [file for file in files if file.stem.endswith(f"_{timestamp}")]
    if not results and not samples.name.startswith("samples_"):  # The samples were renamed.
        results = [file for file in files if file.name.startswith("results")]
    try:
        (file,) = results
        return str(json.loads(file.read_text(encoding="utf-8"))["model_name"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


class HarnessReader:
    """Reads the samples of one file in order. The harness repeats each for every filter of its task."""

    def __init__(self, reader: RecordReader, model: str | None) -> None:
        self.reader, self.model = reader, model
        self.first_filters: dict[tuple[str, str], Any] = {}

    def row(self, sample: Mapping[str, Any], id: str) -> LogRow:
        """Returns the sample as a row, with the model's whole answer and not what a filter made of it."""
        prompt, options = _request(plain(sample.get("arguments")))
        first_filter = self.first_filters.setdefault((id, str(prompt)), sample.get("filter"))
        if first_filter != sample.get("filter"):
            raise WackError(f"The row repeats an earlier answer under the filter {sample.get('filter')!r}.")

        prompt = _first(prompt)  # A conversation for an API is logged as a list of one JSON text.
        questions = (reach(sample, name) for name in _QUESTION_FIELDS)
        record = {
            "prompt": prompt,
            "response": _first(sample.get("resps")),
            "gold": sample.get("target"),
            "question": next((q for q in questions if isinstance(q, str) and q in str(prompt)), None),
        }
        row = self.reader.row({**sample, **record}, id)
        stop = options.get("until", [])
        max_tokens = str(options.get("max_gen_toks", options.get("max_new_tokens")))
        grade = sample.get(str(_first(sample.get("metrics", "exact_match"))))
        stops = tuple(filter(None, map(str, stop if isinstance(stop, list) else [stop])))
        limit = int(max_tokens) if max_tokens.isdecimal() else _DEFAULT_MAX_TOKENS
        row = replace(row, stop=stops, max_tokens=limit, model=self.model, graded_right=read_grade(grade))
        return replace(row, shots=_shots(last_turn(row.prompt), sample.get("doc")))


def _request(arguments: Any) -> tuple[Any, dict[str, Any]]:
    """Returns the prompt and the options of generation. Older files and the Python API list them."""
    match arguments:
        case {"gen_args_0": {"arg_0": prompt, "arg_1": dict(options)}} | [[prompt, dict(options), *_], *_]:
            return prompt, options
        case {"gen_args_0": {"arg_0": _}} | [[_, *_], *_]:
            raise WackError("The harness scored this row by likelihood, so the model wrote no answer.")
    raise WackError("The row's `arguments` are not as the harness writes them.")


def _first(value: Any) -> Any:
    while isinstance(value, list):
        value = value[0] if value else None
    return value


def _shots(prompt: str, doc: Any) -> tuple[str, ...]:
    """Returns the shots, which the log does not list. Each begins as the document's own text does.

    A shot runs up to the beginning of the next, so removing one leaves a chat template whole.
    """
    fields = doc.values() if isinstance(doc, dict) else ()
    texts = [field.strip() for field in fields if isinstance(field, str) and field.strip()]
    places = [(found.start(), text) for text in texts for found in re.finditer(re.escape(text), prompt)]
    for position, text in sorted(places):
        before, near = prompt[:position], max(0, position - _MAX_LABEL_CHARS)
        label, opening = _LABEL.search(before, near), _OPENING.search(before, near)
        if label and label[0].rstrip() not in prompt[position:]:  # or else the text stands in a shot
            pattern = rf"(?:^|[\n>\]]) ?(?={re.escape(label[0])})"
        elif opening and len(text) >= _MIN_FIELD_CHARS and position == prompt.rfind(text):
            pattern = "^|\n\n" if opening[0].isspace() else re.escape(opening[0])
        else:
            continue
        starts = [found.end() for found in re.finditer(pattern, before)]
        if len(starts) > 1:
            return tuple(prompt[start:end].rstrip() for start, end in pairwise(starts))
    return ()


def inspect_records(path: Path) -> list[dict[str, Any]]:
    """Returns each sample of a `.eval` or `.json` log as a record for `inspect_row`."""
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise WackError(f"{path} is an Inspect log. In the clone, run: pip install '.[inspect]'") from None
    try:
        log = read_eval_log(str(path.resolve()), resolve_attachments=True)
    except Exception as error:  # The reader lets through the errors of zipfile, zstd, ijson and pydantic.
        raise WackError(f"Inspect cannot read {path}: {first_sentence(error)}.") from error
    model = log.eval.model_args.get("model_path") or log.eval.model.partition("/")[2]  # without its provider
    has_epochs = (log.eval.config.epochs or 1) > 1
    return [_record(sample, has_epochs) | {"model": model} for sample in log.samples or []]


def _record(sample: Any, has_epochs: bool) -> dict[str, Any]:
    # Later calls may be a grader's. The first is the solver's, and has its tools and limits.
    call = next((event for event in sample.events if event.event == "model"), None)
    offered = call.tools if call else []
    tools = [tool.model_dump(include={"name", "description", "parameters"}) for tool in offered]
    return {
        "id": f"{sample.id}/{sample.epoch}" if has_epochs else sample.id,
        "messages": [_message(message) for message in sample.messages],
        "golds": [sample.target] if isinstance(sample.target, str) else sample.target,
        "tools": [{"type": "function", "function": tool} for tool in tools],
        "input": sample.input if isinstance(sample.input, str) else None,
        "metadata": sample.metadata,
        "stop": call and call.config.stop_seqs,
        "max_tokens": call and call.config.max_tokens,
        "grade": next((score.value for score in (sample.scores or {}).values()), None),
        "error": sample.error and sample.error.message,
    }


def _message(message: Any) -> dict[str, Any]:
    turn = message.model_dump(include={"role", "content"})
    if message.role == "tool":
        turn |= {"tool_call_id": message.tool_call_id, "name": message.function}
        if message.error:
            turn["content"] = f"Error: {message.error.message}"
    elif message.role == "assistant":
        turn["tool_calls"] = []
        for call in message.tool_calls or []:
            function = {"name": call.function, "arguments": call.arguments}
            turn["tool_calls"].append({"id": call.id, "type": "function", "function": function})
    return turn


def inspect_row(reader: RecordReader, record: Mapping[str, Any], id: str) -> LogRow:
    """Returns one of `inspect_records` as a row."""
    if record["error"]:
        raise WackError(f"The sample failed in Inspect: {record['error']:.200}")
    row, stop = reader.row(record, id), tuple(record["stop"] or ())
    return replace(row, stop=stop, max_tokens=record["max_tokens"], graded_right=read_grade(record["grade"]))
