"""Small models and stores that tests build for themselves."""

import json
import random

import numpy as np
import pandas as pd
import torch
import transformers as hf

from wack_lens import LabelRow, Store
from wack_lens.store.writer import join_parts, write_part

SIZE = {"vocab_size": 50257, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
COMMON = {**SIZE, "initializer_range": 0.3, "bos_token_id": 50256, "eos_token_id": 50256}
GATED = {**COMMON, "intermediate_size": 48, "num_key_value_heads": 2, "max_position_embeddings": 512}
CONFIGS = {
    "llama": lambda: hf.LlamaConfig(**GATED),
    "mistral": lambda: hf.MistralConfig(**GATED, sliding_window=8),
    "gemma2": lambda: hf.Gemma2Config(
        **GATED, head_dim=8, sliding_window=12, attn_logit_softcapping=2.0, final_logit_softcapping=3.0
    ),
    "qwen2": lambda: hf.Qwen2Config(**GATED),
    "qwen3": lambda: hf.Qwen3Config(**GATED, head_dim=8),
    "gpt2": lambda: hf.GPT2Config(**COMMON),
    "mixtral": lambda: hf.MixtralConfig(**GATED, num_local_experts=4, num_experts_per_tok=2),
    "gemma4": lambda: hf.Gemma4TextConfig(
        **{**GATED, "num_hidden_layers": 4, "initializer_range": 0.1},
        head_dim=8,
        global_head_dim=16,
        vocab_size_per_layer_input=50257,
        hidden_size_per_layer_input=4,
        layer_types=["sliding_attention", "full_attention"] * 2,
        num_kv_shared_layers=2,
    ),
    "deepseek_v3": lambda: hf.DeepseekV3Config(
        **{**GATED, "num_key_value_heads": 4},
        moe_intermediate_size=16,
        n_routed_experts=4,
        num_experts_per_tok=2,
        n_group=1,
        topk_group=1,
        first_k_dense_replace=1,
        kv_lora_rank=8,
        q_lora_rank=16,
        qk_rope_head_dim=4,
        qk_nope_head_dim=8,
        v_head_dim=8,
    ),
    "qwen3_next": lambda: hf.Qwen3NextConfig(
        **GATED,
        head_dim=8,
        layer_types=["linear_attention", "full_attention"],
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=16,
        shared_expert_intermediate_size=16,
    ),
    "lfm2": lambda: hf.Lfm2Config(
        **GATED, layer_types=["conv", "full_attention"], block_auto_adjust_ff_dim=False
    ),
    "neox": lambda: hf.GPTNeoXConfig(**COMMON, intermediate_size=48),
    "bloom": lambda: hf.BloomConfig(**COMMON),
    "opt": lambda: hf.OPTConfig(**SIZE, ffn_dim=48, word_embed_proj_dim=32, init_std=0.3),
}
PLANTED_MODEL = {"name": "planted", "weights": "planted"}
COLOURS = ("red", "green", "blue")


def save_random(architecture, folder, tokenizer="gpt2"):
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(CONFIGS[architecture](), attn_implementation="eager").eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name or "bias" in name:  # these start as constants, which would hide a fault
                weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return model


def train_tokenizer(texts, size):
    """One of GPT-2's kind, with no download."""
    return hf.GPT2Tokenizer(vocab={"<|endoftext|>": 0}, merges=[]).train_new_from_iterator(texts, size)


def save_colour_model(folder):
    """A random Llama whose only words are the colours, each followed by a newline."""
    texts = ["question: answer: Which colour does number have?", " red green blue"] * 50
    tokenizer = train_tokenizer(texts, 300)
    tokenizer.chat_template = (
        "{% for m in messages %}<|endoftext|>{{ m.role }} {{ m.content }}{% endfor %}<|endoftext|>bot:"
    )
    colours = [tokenizer.encode(" " + colour)[0] for colour in COLOURS]
    torch.manual_seed(0)
    special = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**{**GATED, **special, "max_position_embeddings": 1024}))
    with torch.no_grad():
        embed, head = model.model.embed_tokens.weight, model.lm_head.weight
        for layer in model.model.layers:  # only the embedding writes the first dimension
            layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
        embed[:, 0] = 0
        embed[colours, 0] = 1000
        spread = 8 * torch.randn(3, 32)
        head.zero_()
        head[colours] = spread - spread.mean(0)  # so that one of them is always positive
        head[:, 0] = 0
        head[tokenizer.encode("\n")[0], 0] = 50
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_colour_questions(path, count):
    draw = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            name = "".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=8))
            row = {
                "question": f"Which colour does {name} number {number} have?",
                "answer": draw.choice(COLOURS),
            }
            print(json.dumps({**row, "relation": f"kind{number % 2}"}), file=file)


def write_store(path, activations, ids, positions=("last",), labels=None, texts=None):
    """`activations` maps hook names to [prompt, position, width]."""
    rows = [(n, id, labels[n] if labels else "", p, 0, id) for n, id in enumerate(ids) for p in positions]
    columns = dict(
        zip(("prompt", "id", "label", "position", "token", "content"), zip(*rows, strict=True), strict=True)
    )
    if texts:
        columns["prompt_text"] = [text * (place == 0) for text in texts for place in range(len(positions))]
    flat = {name: np.float32(value).reshape(len(rows), -1) for name, value in activations.items()}
    part = path.with_suffix(".part")
    write_part(part, columns, flat)
    model = {"n_layers": len(activations), **PLANTED_MODEL}
    info = {"model": model, "hooks": list(flat), "prompts": len(ids), "stacked": len(positions) > 1}
    join_parts(path, [part], {**info, "dtype": "float32", "content": "planted"})
    part.unlink()
    return Store.open(path)


def row(id, label, setting="typos", **fields):
    """An answered row whose text gives nothing away."""
    plain = {"question": "Why?", "answers": ("so",), "prompt": "question: Why?\nanswer:", "generation": " no"}
    plain["matched"] = "so" if label == "correct" else None
    hits = {"hk_minus": 0, "mixed": 3}.get(label, 6)
    return LabelRow(
        id=str(id), label=label, setting=setting, hits=hits, **{**plain, "tokens": (1,), **fields}
    )


def assert_same_table(found, expected):
    """Other batches round otherwise. That can tip a control that reads log-probabilities or fits noise."""
    one, other = pd.read_csv(found), pd.read_csv(expected)
    if "hook" in one:
        tipped = one["hook"].isin(["control:confidence", "control:joint", "control:shuffled"])
        tipped |= one["metric"].str.match("added_|margin|p_uncorrected")
        assert not tipped.any() or (one["value"] - other["value"])[tipped].abs().median() < 0.01
        one, other = one[~tipped], other[~tipped]
    pd.testing.assert_frame_equal(one, other, rtol=1e-3, atol=1e-3)
