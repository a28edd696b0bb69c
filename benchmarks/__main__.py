"""Prints the tables of docs/explanation/speed.md."""

import warnings
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import click
import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from benchmarks import (
    collection,
    detecting,
    growth,
    int8,
    labels,
    long_prompts,
    patches,
    precision,
    release,
    solver,
)
from benchmarks.timing import HEADER, Line
from wack_lens import load_model, load_questions
from wack_lens.protocol import as_protocol

STAGES = ("label", "collect", "long", "patch", "probe", "detect", "growth", "bfloat16", "int8", "paths")
MODELS = ("gpt2", "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M")


@click.command(context_settings={"show_default": True})
@click.option("--questions", "source", default="triviaqa")
@click.option("--model", "models", multiple=True, default=MODELS)
@click.option("--dtype", "dtypes", multiple=True, default=("float32", "bfloat16"))
@click.option("--protocol", "protocols", multiple=True, default=("default",))
@click.option("--stage", "stages", multiple=True, type=click.Choice([*STAGES, "release"]), default=STAGES)
@click.option("--checkout", type=Path, help="For the stage `release`: a checkout of the release.")
@click.option(
    "--length", "lengths", multiple=True, default=long_prompts.LENGTHS, help="For the stage `long`."
)
@click.option("--repeats", default=3)
@click.option("--size", default=64, help="Questions that every contender gets; use 1024 on a GPU.")
def main(
    source: str,
    models: tuple[str, ...],
    dtypes: tuple[str, ...],
    protocols: tuple[str, ...],
    stages: tuple[str, ...],
    checkout: Path,
    lengths: tuple[int, ...],
    repeats: int,
    size: int,
) -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.filterwarnings("ignore")
    questions = load_questions(source)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {len(questions):,} questions\n")

    print(HEADER)

    def show(lines: Iterable[Line]) -> None:
        for line in lines:
            print(line, flush=True)

    for name, dtype in product(models, dtypes) if {"label", "collect", "long"} & set(stages) else ():
        model = load_model(name, dtype=dtype)
        plain = AutoModelForCausalLM.from_pretrained(name, dtype=model.cfg.dtype).to(model.cfg.device)
        for protocol, (stage, module) in product(protocols, (("label", labels), ("collect", collection))):
            if stage in stages:
                title = f"{name.rpartition('/')[2]}, {dtype}, {protocol}"
                show(module.run(title, model, plain, questions, as_protocol(protocol), size, repeats))
        if "long" in stages:
            title = f"{name.rpartition('/')[2]}, {dtype}"
            show(long_prompts.run(title, model, plain, lengths, 32 * size, repeats))
    others = {
        "patch": lambda: patches.run("gpt2", load_model("gpt2", dtype="float32"), size // 8, repeats),
        "probe": lambda: solver.run(questions, repeats),
        "detect": lambda: detecting.run(models[0], load_model(models[0]), questions, repeats),
        "growth": lambda: growth.run(questions),
        "bfloat16": lambda: (line for name in models[:2] for line in precision.run(name, 300)),
        "int8": lambda: (line for name in models[:2] for line in int8.run(name, 300)),
        "paths": lambda: precision.paths(MODELS[1]),
        "release": lambda: release.run(checkout, source, 8 * size, repeats),
    }
    for stage in (stage for stage in stages if stage in others):
        show(others[stage]())


if __name__ == "__main__":
    main()
