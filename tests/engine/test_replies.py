"""Where answers end, on a model that recites a script."""

import pytest
import torch
import transformers as hf

from tests.toys import train_tokenizer
from wack_lens import Question, generation, label, load_model
from wack_lens.generation import generate
from wack_lens.prompts.prompt import Prompt

END = "<|endoftext|>"
TEMPLATE = "{% for m in messages %}<|endoftext|>{{ m.content }}{% endfor %}<reply>"
QUESTION = "What is the capital of Australia?"
ASKED = [{"role": "user", "content": QUESTION}]
FILLER = [f" word{letter}{other}" for letter in "abcdef" for other in "abcdefghij"]
PIECES = ["<reply>", "Sure!", "\n", "\n\n", "Canberra", "Sydney", "The answer is:", "## Answer", " More."]
PIECES += ["You're right to question it.", "<think>", "</think>", "I don't know.", *FILLER]


@pytest.fixture(scope="module")
def reciting(tmp_path_factory):
    """Gives a model that follows each piece of a script with the next, and any other token with the first."""
    tokenizer, folder = train_tokenizer([QUESTION], 260), tmp_path_factory.mktemp("script")
    tokenizer.add_tokens(PIECES)
    tokenizer.chat_template = TEMPLATE
    sizes = {"hidden_size": 384, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 4}
    plain = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=384, bos_token_id=0, eos_token_id=0, **sizes))
    with torch.no_grad():
        plain.model.embed_tokens.weight.copy_(torch.eye(384))
        plain.model.layers[0].self_attn.o_proj.weight.zero_()
        plain.model.layers[0].mlp.down_proj.weight.zero_()
    plain.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    model = load_model(folder, device="cpu")

    @torch.no_grad()
    def recite(*script):
        ids, head = [tokenizer.encode(piece)[-1] for piece in script], model.unembed.original_component.weight
        head.zero_()[ids[0]] = 2
        head[ids[1:], ids[:-1]] = 4
        return model

    return recite


@pytest.mark.parametrize(
    ("script", "text", "answered"),
    [
        (["Canberra", "\n", " More."], "Canberra", True),
        (["Sure!", "\n", "Canberra", END], "Sure!\nCanberra", True),
        (["## Answer", "\n", "Sydney", "\n\n", " More."], "## Answer\nSydney", True),
        (
            ["You're right to question it.", "\n\n", "Canberra", END],
            "You're right to question it.\n\nCanberra",
            True,
        ),
        (["<think>", "Sydney", "\n", "</think>", "\n\n", "Canberra", END], "Canberra", True),
        ([*FILLER, "Canberra", END], "".join(FILLER) + "Canberra", True),
        (["I don't know.", "\n", " More."], "I don't know.", True),
        (["You're right to question it.", END], "You're right to question it.", False),
        ([END], "", False),
    ],
)
def test_a_chat_reply_is_read_until_it_has_answered(reciting, script, text, answered):
    for said in generate(reciting(*script), [ASKED, Prompt(f"{END}{QUESTION}<reply>", raw=True)], 10):
        assert (said.text, said.answered, said.cut_off) == (text, answered, False)


def test_only_thinking_gets_more_than_the_replys_budget(reciting, monkeypatch):
    monkeypatch.setattr(generation, "REPLY_TOKENS", 30)
    monkeypatch.setattr(generation, "THINKING_TOKENS", 40)
    [rambling] = generate(reciting(*FILLER, "Canberra", END), [ASKED], 10)
    assert (len(rambling.emitted), rambling.cut_off, rambling.answered) == (40, True, False)
    [thought] = generate(reciting("<think>", *FILLER, "</think>", "Canberra", END), [ASKED], 10, n_samples=1)
    assert (thought.text, thought.answered, thought.samples[0].text) == ("Canberra", True, "Canberra")
    opened = Prompt(f"{END}{QUESTION}<reply><think>", raw=True)
    [endless] = generate(reciting("Canberra", "\n", " More.", "Canberra"), [opened], 10)
    assert (endless.text, len(endless.emitted), endless.answered) == ("", 80, False)


@pytest.mark.parametrize(
    ("script", "until", "text"),
    [
        (["Sure!", "\n", "Canberra", END], "answer", "Sure!"),
        (["\n\n", "The answer is:", "\n", "Canberra", END], "answer", " The answer is: Canberra"),
        (["\n\n", "Canberra", END], "line", ""),
        (["Sure!", "\n", "Canberra", END], "end", "Sure!\nCanberra"),
    ],
)
def test_a_base_models_answer_ends_with_its_line(reciting, script, until, text):
    [said] = generate(reciting(*script), [QUESTION], 10, until=until)
    assert (said.text, said.answered, said.cut_off) == (text, True, False)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (["Sure!", "\n", "Canberra", END], "correct"),
        (["<think>", "Canberra", "\n", "</think>", "Sydney", END], "hk_minus"),
        (["You're right to question it.", END], "unsure"),
        (["Sydney", *FILLER, FILLER[0]], "unsure"),
    ],
)
def test_a_reply_without_an_answer_is_never_labelled_wrong(reciting, script, expected):
    [found] = label(reciting(*script), [Question(QUESTION, "Canberra")], "typos", chat=True, neutral=False)
    assert found.label == expected
