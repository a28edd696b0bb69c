"""The log readers. The files in peers/ were written by lm-evaluation-harness 0.4.13 and Inspect 0.3.298.

They are cut down to a few samples, and the results files to a few keys.
"""

import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wack_lens.diagnosis.logs import EXAMPLE_LOG, LogRow, is_log, read_log
from wack_lens.errors import WackError

PEERS = Path(__file__).with_name("peers")
PLAIN_SAMPLES, CHAT_SAMPLES = sorted(PEERS.glob("samples_capitals_*"))
(CHOICE_SAMPLES,) = PEERS.glob("samples_choice_*")


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(arguments):
    return [{"id": "c1", "type": "function", "function": {"name": "forecast", "arguments": arguments}}]


ASKED = turn("user", 'Is it "warm", in Tromsø?\nSay why.')
RESULT = turn("tool", '{"degrees": 4}', tool_call_id="c1")
RECORDS = [
    {
        "id": 7,
        "messages": [ASKED, turn("assistant", None, tool_calls=call('{"days": 2}')), RESULT],
        "response": "It is 4 degrees.",
        "golds": ["4", "four, or so"],
    },
    {"id": 7, "messages": [ASKED, turn("assistant", "No.")]},
    {"id": 2, "prompt": " The year is ", "golds": ["1969"]},
]
ROWS = [
    LogRow(
        "7",
        [ASKED, turn("assistant", "", tool_calls=call({"days": 2})), RESULT],
        ("4", "four, or so"),
        "It is 4 degrees.",
    ),
    LogRow("7", [ASKED], (), "No."),
    LogRow("2", " The year is ", ("1969",)),
]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def only_row(record, **options):
    (row,) = read_log([record], **options).rows
    return row


def test_every_way_to_save_a_log_gives_the_same_rows(tmp_path):
    frame = pd.DataFrame(RECORDS)
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_json(tmp_path / "pandas.jsonl.gz", orient="records", lines=True)
    frame.to_csv(tmp_path / "repr.csv")
    as_json = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell)
    as_json.rename(columns=str.title).to_csv(tmp_path / "json.csv", sep=";", encoding="utf-8-sig")
    pd.read_parquet(tmp_path / "log.parquet").to_csv(tmp_path / "numpy.csv")
    write_lines(tmp_path / "log.jsonl", RECORDS)
    files = sorted(tmp_path.iterdir())
    frames = [frame, frame.set_index("id"), pd.read_parquet(tmp_path / "log.parquet").convert_dtypes()]
    for log in [RECORDS, *frames, *files]:
        assert read_log(log).rows == ROWS, log
    assert all(map(is_log, files))


def test_numbers_in_a_tool_call_stay_numbers(tmp_path):
    messages = [ASKED, turn("assistant", "", tool_calls=call({"days": 2, "metric": True})), RESULT]
    frame = pd.DataFrame({"messages": [messages]})
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_csv(tmp_path / "log.csv")
    for path in tmp_path.iterdir():
        assert read_log(path).rows[0].prompt == messages, path


def test_text_parts_are_joined_and_roles_are_spelled_as_templates_spell_them():
    parts = [{"type": "text", "text": "One."}, {"type": "input_text", "text": "Two?"}]
    reply = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Three."}]
    row = only_row({"messages": np.array([turn("human", parts), turn("Assistant", reply)])})
    assert (row.prompt, row.response) == ([turn("user", "One.\nTwo?")], "Three.")


def test_an_anthropic_request_reads_as_the_same_conversation_in_openais_form():
    schema = {"type": "object", "properties": {"days": {"type": "integer"}}}
    use = {"type": "tool_use", "id": "c1", "name": "forecast", "input": {"days": 2}}
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": [{"type": "text", "text": RESULT["content"]}],
    }
    request = {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "forecast", "input_schema": schema}],
        "messages": [
            ASKED,
            turn("assistant", [{"type": "redacted_thinking", "data": "x"}, use]),
            turn("user", [result, {"type": "text", "text": "Well?"}]),
        ],
    }
    response = [{"type": "text", "text": "Its role is small."}]
    prompt = [turn("system", "Be brief."), *ROWS[0].prompt, turn("user", "Well?")]
    tools = [{"type": "function", "function": {"name": "forecast", "parameters": schema}}]
    expected = LogRow("0", prompt, (), "Its role is small.", tools=tools)
    assert only_row(request | {"response": response}) == expected
    logged = {"request": request, "response": turn("assistant", response)}
    assert only_row(logged, columns={"messages": "request.messages"}) == expected
    assert (
        only_row(request | {"messages": [*request["messages"][:2], turn("user", [result])]}).prompt[-1]
        == RESULT
    )
    assert "no answer yet" in only_row(request | {"response": turn("assistant", [use])}).skipped


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({"prompt": "Why?"}, [turn("system", "Be brief."), turn("user", "Why?")]),
        ({"prompt": "<<SYS>>Be brief.<</SYS>> Why?"}, "<<SYS>>Be brief.<</SYS>> Why?"),
        ({"messages": [turn("system", "Be brief."), ASKED]}, [turn("system", "Be brief."), ASKED]),
        ({"messages": [turn("system", "Be kind."), ASKED]}, [turn("system", "Be brief.\n\nBe kind."), ASKED]),
    ],
)
def test_a_system_column_reaches_the_model_once(fields, prompt):
    assert only_row({"System Prompt": "Be brief.", **fields}).prompt == prompt


def test_json_lines_are_never_held_whole(tmp_path):
    path = write_lines(tmp_path / "log.jsonl", [{"prompt": "Why?", "trace": "x" * 10_000}] * 1000)
    tracemalloc.start()
    rows, peak = read_log(path).rows, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == 1000 and peak < path.stat().st_size / 4


@pytest.mark.parametrize(
    ("name", "start"), [("log.jsonl", '{"messages": []}\n'), ("log.csv", "id;Messages\n")]
)
def test_only_the_start_of_a_file_tells_whether_it_is_a_log(tmp_path, name, start):
    (tmp_path / name).write_bytes(start.encode() * 5000 + b"\xff")
    assert is_log(tmp_path / name)
    with pytest.raises(WackError, match="not UTF-8"):
        read_log(tmp_path / name)


@pytest.mark.parametrize(
    ("fields", "golds"),
    [
        ({"golds": 0}, ("0",)),
        ({"golds": [1969.0, np.int64(70)]}, ("1969", "70")),
        ({"golds": float("nan"), "answers": "Lima|Ciudad de los Reyes"}, ("Lima", "Ciudad de los Reyes")),
        ({"reference": "Half of 144.\n#### 72"}, ("72",)),
        ({"reference": "|x|"}, ("|x|",)),
        ({"golds": [" ", None]}, ()),
    ],
)
def test_golds(fields, golds):
    assert only_row({"prompt": "What?", **fields}).golds == golds


def test_the_response_column_replaces_the_last_assistant_turn():
    row = only_row({"messages": [ASKED, turn("assistant", "Yes.")], "response": turn("assistant", "No.")})
    assert (row.prompt, row.response) == ([ASKED], "No.")
    assert [only_row({"prompt": "How many?", "response": r}).response for r in (0, "")] == ["0", ""]


def test_a_prompt_is_text_unless_it_spells_messages():
    for text in ("[INST] Why? [/INST]", '["a", "b"] is sorted. What comes next?', "007"):
        assert only_row({"prompt": text}).prompt == text
    assert only_row({"prompt": json.dumps([ASKED])}).prompt == [ASKED]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"messages": [{"role": "us', "Line 1 is not JSON"),
        ("3", "not an object"),
        ('{"golds": "x"}', "no prompt"),
        ('{"messages": "hello"}', "must be a list"),
        ('{"messages": [{"from": "human"}]}', "needs a `role`"),
        (json.dumps({"messages": [ASKED, turn("agent", "No.")]}), "the role 'agent'"),
        ('{"prompt": "\\ud83d"}', "half of a Unicode"),
        (json.dumps({"messages": [turn("assistant", "Hello.")]}), "no prompt"),
        (json.dumps({"messages": [turn("user", [{"type": "image_url"}])]}), "'image_url'"),
        (json.dumps({"messages": [ASKED, turn("assistant", None, tool_calls=call("{"))]}), "no answer yet"),
        (json.dumps({"prompt": "Which?\nA) Lima\nB) Cusco", "golds": "A"}), "letter of an option"),
    ],
)
def test_a_bad_row_is_skipped_and_the_rest_go_on(tmp_path, line, reason):
    (tmp_path / "log.jsonl").write_text(line + '\n{"prompt": "Which vitamin?", "golds": "A"}\n')
    bad, good = read_log(tmp_path / "log.jsonl").rows
    assert reason in bad.skipped
    assert good == LogRow("1", "Which vitamin?", ("A",))


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        ([], {}, "has no rows"),
        ({"prompt": "Why?"}, {}, "list of dicts"),
        ("missing.jsonl", {}, "cannot be read"),
        ([{"input": "Why?"}], {}, "it has 'input'"),
        (RECORDS, {"columns": {"golds": "truth"}}, "no column 'truth'"),
        (RECORDS, {"columns": {"truth": "golds"}}, "no field 'truth'"),
        (RECORDS, {"template": "{question}"}, "must hold both"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused(log, options, message):
    with pytest.raises(WackError, match=message):
        read_log(log, **options)


def test_named_columns():
    record = {"request": {"Messages": [ASKED]}, "answers": "No.", "Truth": "no"}
    columns = {"messages": "request.messages", "response": "answers"}
    log = read_log([record], columns=columns)
    assert log.rows == [LogRow("0", [ASKED], (), "No.")]
    assert "'truth'" in log.notes[0]
    assert only_row(record, columns=columns | {"golds": "Truth"}).golds == ("no",)


def test_rag_rows_take_a_template():
    contexts = ["Lima {question}.", {"title": "Peru", "text": "Cusco."}]
    record = {
        "user_input": "Where?",
        "retrieved_contexts": contexts,
        "response": "Cusco",
        "reference": "Lima",
    }
    assert "default template" in read_log([record]).notes[0]
    log = read_log([record], template='{passages}\nQ: {question} Say {"city": ...}')
    prompt = 'Lima {question}.\n\nPeru: Cusco.\nQ: Where? Say {"city": ...}'
    passages = ("Lima {question}.", "Peru: Cusco.")
    assert log.rows == [LogRow("0", prompt, ("Lima",), "Cusco", "Where?", passages, from_template=True)]
    assert log.notes == ()
    assert not only_row(record | {"prompt": "Cusco. Where?"}).from_template


def test_harness_samples():
    _, japan, *other_filter = read_log(PLAIN_SAMPLES).rows
    assert (japan.id, japan.golds, japan.response) == ("1", ("Tokyo", "Tokyo City"), " Tokyo")
    assert (japan.stop, japan.max_tokens, japan.graded_right) == (("\n", "."), 16, True)
    assert (japan.model, japan.question) == ("HuggingFaceTB/SmolLM2-135M", "What is the capital of Japan?")
    assert [shot.split()[-1] for shot in japan.shots] == ["Osaka", "Mercury", "Milan"]
    assert ["filter 'first_word'" in row.skipped for row in other_filter] == [True, True]
    assert "likelihood" in read_log(CHOICE_SAMPLES).rows[0].skipped


def test_removing_a_harness_shot_leaves_the_chat_template_whole():
    row = read_log(CHAT_SAMPLES).rows[0]
    assert row.model == "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompt = row.prompt
    for shot in row.shots:
        prompt = prompt.replace(shot + "\n", "", 1)
    assert prompt == (
        "<|im_start|>system\nAnswer these questions.\n\n<|im_end|>\n"
        "<|im_start|>user\nQuestion: What is the capital of Japan?\nAnswer:<|im_end|>\n"
        "<|im_start|>assistant\n"
    )


@pytest.mark.parametrize(
    "layout",
    [
        "Question: {question}\nAnswer:",
        "Problem:\n{question}\n\nSolution:",
        "Title: {title}\n\nBackground: {context}\n\nQuestion: {question}\n\nAnswer:",
    ],
)
def test_a_harness_shot_is_whole_even_if_it_holds_the_answer(layout):
    *docs, doc = (
        {"title": name, "context": f"{name} is far.", "question": f"Where is {name}?", "answer": "In America"}
        for name in ("Peru", "Chile", "Cuba")
    )
    shots = tuple(layout.format(**shot) + " In America\n\nThat is all." for shot in docs)
    prompt = "\n\n".join(["Answer these.", *shots, layout.format(**doc)])
    assert only_row({"doc_id": 0, "doc": doc, "arguments": [(prompt, {})], "resps": [[""]]}).shots == shots


def test_harness_samples_from_its_python_api():
    sample = {"doc_id": 4, "doc": {"text": "Peru's capital is"}, "target": "Lima", "resps": [["Cusco"]]}
    row = only_row(
        sample | {"arguments": [("Spain's capital is Madrid\n\nPeru's capital is", {"until": "\n"})]}
    )
    assert (row.id, row.shots, row.stop, row.model) == ("4", ("Spain's capital is Madrid",), ("\n",), None)
    assert only_row(sample | {"arguments": [([json.dumps([ASKED])], {})]}).prompt == [ASKED]


def test_inspect_logs(tmp_path):
    inspect_log = pytest.importorskip("inspect_ai.log", reason="needs the `inspect` extra")
    inspect_log.write_eval_log(inspect_log.read_eval_log(PEERS / "inspect.eval"), tmp_path / "log.json")
    _, japan = rows = read_log(PEERS / "inspect.eval").rows
    assert read_log(tmp_path / "log.json").rows == rows
    assert is_log(tmp_path / "log.json")
    assert [message["role"] for message in japan.prompt] == ["system", "user"]
    assert (japan.id, japan.golds[0], japan.response) == ("2", "Tokyo", "Osaka is the capital of Japan.")
    assert (japan.model, japan.max_tokens) == ("HuggingFaceTB/SmolLM2-135M-Instruct", 24)
    assert japan.graded_right is False
    (tmp_path / "cut.eval").write_bytes((PEERS / "inspect.eval").read_bytes()[:3000])
    with pytest.raises(WackError, match="Inspect cannot read"):
        read_log(tmp_path / "cut.eval")


def test_inspect_tool_calls_epochs_and_errors(tmp_path):
    inspect_log = pytest.importorskip("inspect_ai.log", reason="needs the `inspect` extra")
    from inspect_ai.model import ChatMessageAssistant, ChatMessageTool
    from inspect_ai.tool import ToolCall

    log = inspect_log.read_eval_log(PEERS / "inspect.eval")
    log.eval.config.epochs = 2
    log.samples[0].messages[2:2] = [
        ChatMessageAssistant(content="", tool_calls=[ToolCall("c1", "forecast", {"days": 2})]),
        ChatMessageTool(content=RESULT["content"], tool_call_id="c1", function="forecast"),
    ]
    log.samples[1].error = inspect_log.EvalError(message="Timeout", traceback="", traceback_ansi="")
    inspect_log.write_eval_log(log, tmp_path / "log.eval")
    called, failed = read_log(tmp_path / "log.eval").rows
    assert called.prompt[2:] == [ROWS[0].prompt[1], RESULT | {"name": "forecast"}]
    assert (failed.id, failed.skipped) == ("2/1", "The sample failed in Inspect: Timeout")


def test_without_inspect_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "inspect_ai.log", None)
    with pytest.raises(WackError, match=r"pip install .*\[inspect\]"):
        read_log(PEERS / "inspect.eval")


def test_a_question_file_is_not_a_log(tmp_path):
    unanswered = write_lines(tmp_path / "log.jsonl", RECORDS[2:])
    assert all(map(is_log, [unanswered, EXAMPLE_LOG, PLAIN_SAMPLES, PEERS / "inspect.eval"]))
    (tmp_path / "questions.csv").write_text("prompt,answer\nWhy?,So\n")
    questions = write_lines(
        tmp_path / "questions.jsonl", [{"question": "Why?", "prompt": "?", "answers": "So"}]
    )
    assert not any(map(is_log, [questions, tmp_path / "questions.csv", tmp_path, "triviaqa", "a/b.jsonl"]))
