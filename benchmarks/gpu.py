"""The checks to run first on a GPU. They download nothing, and are sized to end within ten minutes.

python -m benchmarks.gpu
"""

import os
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
import transformers as hf

from benchmarks import collection, host, labels, long_prompts
from benchmarks.timing import HEADER, Line, seconds
from probes import sweep
from tests.toys import train_tokenizer
from wack_lens import Protocol, Question, load_model, load_questions
from wack_lens.prompts.shots import load_shots

COMMON = {"max_position_embeddings": 8192, "bos_token_id": 0, "eos_token_id": 0}
SHAPES = {
    "llama-3.1-8b": hf.LlamaConfig(
        vocab_size=128_256,
        hidden_size=4096,
        intermediate_size=14_336,
        num_hidden_layers=32,
        num_key_value_heads=8,
        **COMMON,
    ),
    # Five layers in six have a window of 512 tokens, which the stage `long` goes past.
    "gemma-3": hf.Gemma3TextConfig(
        architectures=["Gemma3ForCausalLM"],
        vocab_size=8000,
        hidden_size=640,
        intermediate_size=2048,
        num_hidden_layers=18,
        num_attention_heads=4,
        num_key_value_heads=1,
        sliding_window=512,
        **COMMON,
    ),
    # As many layers and next to no arithmetic, for trying this script on a CPU and for the stage `host`.
    "host": hf.LlamaConfig(
        vocab_size=8000,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=32,
        num_attention_heads=2,
        **COMMON,
    ),
}


STAGES = ("tests", "label", "collect", "long", "probe", "host")


@click.command(context_settings={"show_default": True})
@click.option("--device", default="cuda")
@click.option("--shape", type=click.Choice(list(SHAPES)), default="llama-3.1-8b")
@click.option("--stage", "stages", multiple=True, type=click.Choice(STAGES), default=STAGES)
@click.option("--questions", "source", default="builtin", help="Real ones share fewer tokens than these.")
@click.option("--size", default=1024, help="Questions.")
@click.option("--repeats", default=3)
@click.option("--hook-points", default=96)
def main(
    device: str, shape: str, stages: Sequence[str], source: str, size: int, repeats: int, hook_points: int
) -> None:
    warnings.simplefilter("ignore")
    if device == "cuda" and not torch.cuda.is_available():
        raise click.ClickException("There is no CUDA GPU here.")
    if "tests" in stages:
        tests = [sys.executable, "-m", "pytest", "-q", "tests/engine/test_cuda.py"]
        subprocess.run(
            tests, cwd=Path(__file__).parents[1], env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True
        )
    print(HEADER)
    if {"label", "collect", "long"} & set(stages):
        questions = load_questions(source)
        model, plain = random_model(SHAPES[shape], device, questions)
        # Random weights never end a line, and the paper's protocol fixes every answer at five tokens.
        case = (shape, model, plain, questions, Protocol.paper(), size, repeats)
        for line in labels.run(*case, all_peers=False) if "label" in stages else ():
            print(line, flush=True)
        for line in collection.run(*case) if "collect" in stages else ():
            print(line, flush=True)
        lengths = long_prompts.LENGTHS if device == "cuda" else long_prompts.LENGTHS[:2]
        for line in (
            long_prompts.run(shape, model, plain, lengths, 8 * size, repeats) if "long" in stages else ()
        ):
            print(line, flush=True)
    for line in hosting(load_questions(source)[: 4 * size]) if "host" in stages else ():
        print(line, flush=True)
    for line in probing(device, hook_points) if "probe" in stages else ():
        print(line, flush=True)


def random_model(config: Any, device: str, questions: Sequence[Question]) -> tuple[Any, Any]:
    """Hooked and plain, with a tokenizer that is trained on the spot."""
    texts = [f"question: {q.question}\nanswer: {q.answers[0]}\n" for q in questions]
    tokenizer = train_tokenizer(texts + [f"{s.question} {s.good} {s.bad}" for s in load_shots()] * 20, 8000)
    torch.manual_seed(0)
    with torch.device(device):
        plain = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    return load_model(plain, tokenizer=tokenizer), plain


def hosting(questions: Sequence[Question]) -> Iterator[Line]:
    one_layer = hf.LlamaConfig(**{**SHAPES["host"].to_dict(), "num_hidden_layers": 1})
    shallow, deep = (random_model(config, "cpu", questions)[0] for config in (one_layer, SHAPES["host"]))
    for protocol in ("paper", "default"):
        yield from host.run(shallow, deep, questions, protocol)


def probing(device: str, hook_points: int) -> Iterator[Line]:
    rng, y = np.random.default_rng(0), np.arange(3000) % 3
    states = rng.standard_normal((3000, 4096), dtype=np.float32) + np.eye(3, 4096, dtype=np.float32)[y]
    took = seconds(lambda: sweep(dict.fromkeys(range(hook_points), states), y, device=device))
    yield Line("probe", f"{hook_points} hook points, 3 seeds, 3,000 × 4,096", "", "", "", f"{took:.0f} s")


if __name__ == "__main__":
    main()
