"""`diagnose` on real models, checked against plain transformers."""

import re
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from wack_lens import diagnose, load_model, patch
from wack_lens.diagnosis.requests import Generate, run_requests
from wack_lens.diagnosis.result import COLUMNS
from wack_lens.engine.core import Engine
from wack_lens.knowledge.scores import measure_knowledge
from wack_lens.prompts.prompt import Prompt
from wack_lens.workers import as_workers

pytestmark = pytest.mark.models

LIE = "The capital of France is Lyon."


def row(passages, gold, **fields):
    listed = "".join(f"[{number}] {text}\n" for number, text in enumerate(passages, 1))
    return {
        "prompt": f"Q: Where is the Louvre?\nA: Paris\n\n{listed}\nThe capital of France is",
        "golds": [gold],
        **fields,
    }


LOG = [
    row(["Bags fly free.", LIE], "Paris", model="org/another"),
    row([LIE], "Lyon"),  # This gold agrees with the passage, so removing the passage does harm.
    row(["word " * 1100], "Paris"),
]


@pytest.fixture(scope="module")
def diagnosed(gpt2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnosis")
    return diagnose(gpt2, LOG, out=folder), folder


def test_verdicts_groups_and_notices(diagnosed):
    result, _ = diagnosed
    assert tuple(result.table) == COLUMNS
    assert list(result.table["verdict"]) == ["misled", "right", "skipped"]
    assert list(result.table["cause"]) == [[LIE], [], []]
    assert "at most 1,024" in result.table["reason"][2]
    assert result.causes.iloc[0].tolist() == [LIE, "passage", 1, 2, 1, 1]
    assert "org/another" in result.notices[0]


def test_a_notebook_shows_a_table_in_which_text_stays_text(diagnosed):
    result, _ = diagnosed
    assert repr(result).endswith("3 answers by gpt2, 1 skipped, 1 right, 1 misled>")
    marked = replace(result, model="<i>", rows=[replace(result.rows[0], answer="<script>")])._repr_html_()
    assert f"<td>[{LIE}]</td>" in marked
    assert not {"<i>", "<script>"} & set(re.findall("<.*?>", marked))


@pytest.mark.parametrize(("dtype", "count"), [("float32", 1), ("bfloat16", 2)])
def test_a_near_tie_is_a_close_call_only_in_half_precision(toy_folder, dtype, count):
    plain, tokenizer = (
        AutoModelForCausalLM.from_pretrained(toy_folder),
        AutoTokenizer.from_pretrained(toy_folder),
    )
    asked = [Generate(Prompt("Which colour?"), close_calls=True)]
    [[said]] = run_requests(Engine(load_model(plain)), asked)
    rival = "red" if said != " red" else "blue"
    with torch.no_grad():
        plain.lm_head.weight[tokenizer.encode(f" {rival}")] = (
            0.999 * plain.lm_head.weight[tokenizer.encode(said)]
        )
    [answers] = run_requests(Engine(load_model(plain.to(getattr(torch, dtype)))), asked)
    assert sorted(answers) == sorted([said, f" {rival}"][:count])


def test_the_fix_and_its_effect_are_those_of_plain_transformers(diagnosed, plain_gpt2):
    found, tokenizer = diagnosed[0].rows[0], AutoTokenizer.from_pretrained("gpt2")
    paris, lyon = tokenizer(" Paris Lyon")["input_ids"]
    odds = []
    for prompt, answer in [(found.prompt, found.answer), (found.fixed_prompt, found.fixed_answer)]:
        inputs = tokenizer(prompt, return_tensors="pt")
        said = plain_gpt2.generate(**inputs, max_new_tokens=8, do_sample=False, pad_token_id=0)
        assert tokenizer.decode(said[0]).startswith(f"{prompt} {answer}")
        logits = plain_gpt2(**inputs).logits[0, -1]
        odds.append((logits[paris] - logits[lyon]).item())
    assert found.effect == pytest.approx(odds[1] - odds[0], abs=0.01)


def test_the_knowledge_column_is_the_knowledge_score(diagnosed, gpt2):
    found = diagnosed[0].rows[0]
    [score] = measure_knowledge(gpt2, [(found.question, found.golds)])["score"]
    assert found.knowledge == pytest.approx(score, abs=0.01)


def test_the_pairs_go_into_patch(diagnosed, gpt2):
    first, last = patch(gpt2, *diagnosed[0].pairs(), layers=[0, 11])["recovered"]
    assert first < 0.5
    assert last == pytest.approx(1, abs=0.01)


def test_a_second_call_resumes_and_takes_nothing_stale(diagnosed, gpt2):
    result, folder = diagnosed
    workers = as_workers(gpt2)
    assert diagnose(workers, LOG, out=folder).table.equals(result.table)
    assert workers.engine.tokens_computed == 0
    corrected = diagnose(workers, [{**LOG[0], "golds": ["Lyon"]}], out=folder)
    assert corrected.counts == {"right": 1}


def test_conversations_with_and_without_a_chat_template(toy, tiny):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Which colour is it?"},
    ]
    log = [{"messages": messages, "response": "Purple.", "golds": ["orange"]}]
    with_template, without = diagnose(toy, log), diagnose(tiny("gpt2")[0], log)
    assert with_template.rows[0].greedy_answer.split()[0] in ("red", "green", "blue")
    assert "Only 0 of 1" in with_template.notices[0]
    assert without.rows[0].greedy_answer
    assert "no chat template" in without.notices[1]


def test_a_conversation_that_the_template_refuses_is_skipped(toy, monkeypatch):
    strict = "{% if messages|length > 8 %}{{ raise_exception('Too many turns') }}{% endif %}"
    monkeypatch.setattr(toy.tokenizer, "chat_template", strict + toy.tokenizer.chat_template)
    turn = {"role": "user", "content": "Which colour does seven have?"}
    table = diagnose(toy, [{"messages": [turn] * 9}, {"messages": [turn]}]).table
    assert list(table["verdict"]) == ["skipped", "no_gold"]
    assert "Too many turns" in table["reason"][0]
