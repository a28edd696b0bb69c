"""Estimates a study's time and disk from the models' configs and this device's speed. It loads no weights."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from experiments.guard.repairs import STEPS
from experiments.runs.config import QUESTION_OPTIONS, run_names
from experiments.runs.manifest import Manifest, positions_of
from experiments.studies.names import NEED_GENERATOR
from experiments.studies.plan import Plan
from experiments.studies.study import REPAIR_STEPS_PER_QUESTION, SAMPLES
from wack_lens import Question, WackError, load_questions
from wack_lens.models.devices import choose_device, choose_dtype
from wack_lens.models.kernels.matmul import matmul_rate
from wack_lens.models.loading import explain

# The work of a knowledge test and of any other prompt, in lengths of the question, as counted on real runs.
TEST, PROMPT, COLLECTED = 1.5, 1.3, 1.7
SCORE = 3  # prompts for a knowledge score
CHAT_TOKENS = 16  # of a template and a longer answer
KNOWN, UNKNOWN, MISSED = 0.4, 0.35, 0.2  # assumed shares: of the questions, and of the known ones
DETECTOR_ROWS = 0.8  # a question
TOKENS_PER_PATCHED_PAIR, TOKENS_PER_REPAIR_STEP, TOKENS_PER_TRIAL = 1800, 800, 600
PROBING_OPERATIONS = 75_000  # for each stored number
EFFICIENCY = 0.6  # the share of the matmul rate that a run reaches
START_SECONDS = 20


def estimate(plan: Plan, out: Path, device: str | None, trust_remote_code: bool) -> pd.DataFrame:
    """Returns the minutes and gigabytes that each run would take from nothing.

    The disk figure is a ceiling: it supposes that every setting fills all its classes.
    """
    place = choose_device(None if device == "auto" else device)
    rows = []
    for folder, asked in plan.cells(out).items():
        options = Manifest.open(folder, asked).options
        parameters, config, tokenizer = _shape(options["model"], options["revision"], trust_remote_code)
        chosen = {name: options[name] for name in ("limit", *QUESTION_OPTIONS)}
        questions = load_questions(options["questions"], **chosen)
        texts = [question.question for question in questions[:: 1 + len(questions) // 1000]]
        length = fmean(map(len, tokenizer(texts).input_ids)) + CHAT_TOKENS * bool(options["chat"])
        layers = len(options["layers"] or range(config.num_hidden_layers))
        numbers = (len(positions_of(options)) + 1) * layers * len(options["hooks"]) * config.hidden_size
        stored, most = (_stored(plan, options, len(questions) * share) for share in (KNOWN * MISSED, 0.5))
        tokens = _tokens(plan, options, questions, length) + stored * COLLECTED * length
        operations = 2 * parameters * tokens / EFFICIENCY + stored * numbers * PROBING_OPERATIONS / 2
        seconds = START_SECONDS + operations / matmul_rate(place, choose_dtype(options["dtype"], place))
        size = most * numbers * (2 if options["store_dtype"] == "float16" else 4)
        name = " on ".join(run_names(options))
        rows.append({"run": name, "questions": len(questions), "minutes": seconds / 60, "GB": size / 1e9})
    return pd.DataFrame(rows).set_index("run")


def _stored(plan: Plan, options: dict[str, Any], missed: float) -> float:
    """Returns how many prompts are stored, if each setting has `missed` HK+ rows."""
    classes = 3 + 2 * bool(options["draws"]) + 2 * bool(set(plan.experiments) & set(NEED_GENERATOR))
    return min(options["protocol"]["rows_per_class"], missed) * classes * len(options["settings"])


def _tokens(plan: Plan, options: dict[str, Any], questions: Sequence[Question], length: float) -> float:
    """Returns how many distinct tokens the model reads and writes, apart from collecting states."""
    count, settings = len(questions), len(options["settings"])
    sizes = SAMPLES | plan.samples
    sample = {name: min(size, count) if name in plan.experiments else 0 for name, size in sizes.items()}
    tests = count + 9 * sample["stability"]  # seven configurations, some of them dearer
    prompts = count * KNOWN * ((settings + 1) * (1 + (options["draws"] or 0)) + settings * MISSED)
    prompts += count * DETECTOR_ROWS
    if options["protocol"]["paraphrases"]:
        prompts += UNKNOWN * sum(len(question.paraphrases) + options["chat"] for question in questions)
    prompts += sample["spectrum"] * (SCORE + (1 - KNOWN) * (settings + 1))
    prompts += 6 * settings * sample["logit-lens"]
    pairs = settings * min(sample["patching"], count * KNOWN * MISSED / 2)
    steps = min(STEPS, REPAIR_STEPS_PER_QUESTION * sample["mitigation"])
    trials = settings * min(sample["mitigation"], 0.3 * count * KNOWN)
    editing = pairs * TOKENS_PER_PATCHED_PAIR + steps * TOKENS_PER_REPAIR_STEP + trials * TOKENS_PER_TRIAL
    return (tests * TEST + prompts * PROMPT) * length + editing


def _shape(name: str, revision: str | None, trust_remote_code: bool) -> tuple[int, Any, Any]:
    """Returns a model's number of parameters, its config and its tokenizer."""
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    try:
        config, tokenizer = (kind.from_pretrained(name, **options) for kind in (AutoConfig, AutoTokenizer))
        with torch.device("meta"):
            empty = AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        raise WackError(explain(name, error)) from error
    return empty.num_parameters(), config.get_text_config(), tokenizer
