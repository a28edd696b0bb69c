"""Reads the logs of Inspect, through Inspect's own reader."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from wack_lens.diagnosis.logs.records import RecordReader, read_grade
from wack_lens.diagnosis.logs.row import LogRow
from wack_lens.errors import WackError, first_sentence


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
