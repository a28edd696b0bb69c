"""The checks to run first on a GPU. They download nothing, and are sized to end within ten minutes.

python -m benchmarks.gpu
"""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import click
import numpy as np
import torch
import transformers as hf

from benchmarks import labels
from benchmarks.timing import HEADER, Line, seconds
from probes import sweep
from tests.toys import train_tokenizer
from wack_lens import Protocol, load_model, load_questions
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
    # As many layers and next to no arithmetic, so that its time is the host's.
    "host": hf.LlamaConfig(
        vocab_size=8000,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=32,
        num_attention_heads=2,
        **COMMON,
    ),
}


@click.command(context_settings={"show_default": True})
@click.option("--device", default="cuda")
@click.option("--shape", type=click.Choice(list(SHAPES)), default="llama-3.1-8b")
@click.option("--size", default=1024, help="Questions.")
@click.option("--hook-points", default=96)
def main(device: str, shape: str, size: int, hook_points: int) -> None:
    warnings.simplefilter("ignore")
    if device == "cuda":
        if not torch.cuda.is_available():
            raise click.ClickException("There is no CUDA GPU here.")
        tests = [sys.executable, "-m", "pytest", "-q", "tests/engine/test_cuda.py"]
        subprocess.run(
            tests, cwd=Path(__file__).parents[1], env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True
        )
    questions = load_questions()
    texts = [f"question: {q.question}\nanswer: {q.answers[0]}\n" for q in questions]
    tokenizer = train_tokenizer(texts + [f"{s.question} {s.good} {s.bad}" for s in load_shots()] * 20, 8000)
    with torch.device(device):
        plain = hf.AutoModelForCausalLM.from_config(SHAPES[shape], dtype=torch.bfloat16).eval()
    print(HEADER)
    # Random weights never end a line, and the paper's protocol fixes every answer at five tokens.
    model = load_model(plain, tokenizer=tokenizer)
    for line in labels.run(
        shape, model, plain, questions, Protocol.paper(), size, repeats=1, all_peers=False
    ):
        print(line, flush=True)
    if device == "cuda":
        print(
            Line(
                "label",
                shape,
                "peak memory, peers included",
                "",
                "",
                f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB",
            )
        )
    rng, y = np.random.default_rng(0), np.arange(3000) % 3
    states = rng.standard_normal((3000, 4096), dtype=np.float32) + np.eye(3, 4096, dtype=np.float32)[y]
    took = seconds(lambda: sweep(dict.fromkeys(range(hook_points), states), y, device=device))
    print(Line("probe", f"{hook_points} hook points, 3 seeds, 3,000 × 4,096", "", "", "", f"{took:.0f} s"))


if __name__ == "__main__":
    main()
