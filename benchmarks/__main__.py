"""Prints the table of docs/speed.md."""

import warnings
from collections.abc import Iterable

import click
import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from benchmarks import collecting, detecting, labelling, precision, probing, scaling
from benchmarks.timing import Line
from wack_lens import load_model, load_questions

STAGES = ("label", "collect", "detect", "probe", "scaling", "bfloat16")
MODELS = ("gpt2", "HuggingFaceTB/SmolLM2-135M")


@click.command()
@click.option("--questions", "source", default="triviaqa", show_default=True)
@click.option("--model", "models", multiple=True, default=MODELS, show_default=True)
@click.option(
    "--stage", "stages", multiple=True, type=click.Choice(STAGES), default=STAGES, show_default=True
)
@click.option("--repeats", default=3, show_default=True)
@click.option("--scale", default=1, show_default=True, help="Multiplies the samples' sizes; use 16 on a GPU.")
def main(source: str, models: tuple[str, ...], stages: tuple[str, ...], repeats: int, scale: int) -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Left out|Skipped")
    questions = load_questions(source)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {len(questions):,} questions\n")
    print("| stage | case | against | ours | theirs | result: median (range) | target |\n" + "|---" * 7 + "|")

    def show(lines: Iterable[Line]) -> None:
        for line in lines:
            print(line, flush=True)

    for stage, module in (("label", labelling), ("collect", collecting), ("detect", detecting)):
        for name in models if stage in stages else ():
            model = load_model(name)
            plain = AutoModelForCausalLM.from_pretrained(name, dtype=model.cfg.dtype).to(model.cfg.device)
            show(module.run(name.rpartition("/")[2], model, plain, questions, scale, repeats))
    if "probe" in stages:
        show(probing.run(questions, repeats))
    if "scaling" in stages:
        show(scaling.run(questions))
    if "bfloat16" in stages:
        show(precision.run(models[-1], 300 * scale))


if __name__ == "__main__":
    main()
