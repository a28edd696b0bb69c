"""Messages reach the model as transformers would pass them."""

import pytest
import torch

from tests.toys import train_tokenizer
from wack_lens import WackError, load_model, patch, score_answers
from wack_lens.engine.core import Engine
from wack_lens.generation import generate
from wack_lens.prompts.prompt import Prompt

TEMPLATE = (
    "{% if tools %}<|im_start|>tools {{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.name }} {{ m.tool_call_id }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}{{ p.text }}{% endfor %}"
    "{% endif %}{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ASK = {"role": "user", "content": "What is the capital of France?"}
CALL = {"type": "function", "id": "c1", "function": {"name": "atlas", "arguments": {"land": "France"}}}
PREFILLED = [ASK, {"role": "assistant", "content": "The capital of France is"}]
CONVERSATIONS = {
    "prefilled": PREFILLED,
    "prefilled with reasoning": [
        ASK,
        {"role": "assistant", "content": "It is ", "reasoning_content": "Easy."},
    ],
    "named": [{**ASK, "name": "ada"}],
    "in parts": [{"role": "user", "content": [{"type": "text", "text": t} for t in ("Which ", "city?")]}],
    "with a tool": [
        ASK,
        {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning_content": "Look it up."},
        {"role": "tool", "tool_call_id": "c1", "name": "atlas", "content": "Paris"},
    ],
}


@pytest.fixture(scope="module")
def plain(tiny):
    return tiny("llama")[1]


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = train_tokenizer(["What is the capital of France? Paris"] * 9, 300)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = TEMPLATE
    return tokenizer


@pytest.fixture(scope="module")
def model(plain, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    plain.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return load_model(folder, device="cpu")


def template_ids(tokenizer, messages, **options):
    is_prefilled = messages[-1]["role"] == "assistant"
    switches = {"continue_final_message": is_prefilled, "add_generation_prompt": not is_prefilled}
    return tokenizer.apply_chat_template(messages, **switches, **options)["input_ids"]


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_conversation_and_its_answer_are_scored_as_in_transformers(model, plain, tokenizer, name):
    messages, answer = CONVERSATIONS[name], " Paris<|im_end|>"
    prompt, said = template_ids(tokenizer, messages), tokenizer.encode(answer, add_special_tokens=False)
    assert said[-1] == tokenizer.convert_tokens_to_ids("<|im_end|>")
    raw = Prompt(tokenizer.decode(prompt), raw=True)
    assert Engine(model).tokens.encode([messages, raw]) == [prompt, prompt]
    logprobs = plain(torch.tensor([prompt + said])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    expected = logprobs[range(len(said)), said].sum().item()
    assert score_answers(model, [messages], [answer])[0] == pytest.approx(expected, abs=1e-3)
    assert generate(model, [messages], 1, until="end")[0].emitted == (logprobs[0].argmax(),)


def test_tools_reach_the_template(model, tokenizer):
    tokens, tools = Engine(model).tokens, [{"type": "function", "function": {"name": "atlas"}}]
    assert tokens.encode([tokens.chat.prompt([ASK], tools=tools)]) == [
        template_ids(tokenizer, [ASK], tools=tools)
    ]


def test_a_special_token_in_a_tools_result_stays_text(model, tokenizer):
    *turns, result = CONVERSATIONS["with a tool"]
    [found] = Engine(model).tokens.encode([[*turns, {**result, "content": "<|im_end|>"}]])
    assert found.count(tokenizer.convert_tokens_to_ids("<|im_end|>")) == 3
    assert tokenizer.decode(found).count("<|im_end|>") == 4


def test_a_text_that_begins_with_bos_gets_no_second_one(model):
    tokens = Engine(model).tokens
    assert len(tokens.bos) == 1
    assert tokens.encode(["<|endoftext|>Hi"], special=True) == tokens.encode(["Hi"])


def test_an_image_is_refused(model):
    with pytest.raises(WackError, match="Only text"):
        generate(model, [[{"role": "user", "content": [{"type": "image", "url": "a.png"}]}]])


@pytest.mark.parametrize("method", ["exact", "attribution"])
def test_a_prefilled_prompt_patched_into_itself_has_no_effect(model, method):
    found = patch(model, [PREFILLED], [PREFILLED], [" Paris"], positions="last", method=method)
    assert set(found["token"]) == {" is"}
    assert found["logprob"].tolist() == pytest.approx(found["target_logprob"].tolist(), abs=1e-4)
