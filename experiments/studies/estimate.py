"""A study's time and disk, from the models' configs and this device's matmul rate. No weights are loaded."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from experiments.runs.options import QUESTION_OPTIONS, run_names
from experiments.runs.record import Record
from experiments.studies.names import NEED_GENERATOR
from experiments.studies.plan import Plan
from experiments.studies.study import SAMPLES
from wack_lens.errors import WackError
from wack_lens.models.devices import choose_device, choose_dtype
from wack_lens.models.kernels.matmul import matmul_rate
from wack_lens.models.loading import explain
from wack_lens.questions import load_questions

# Distinct tokens, counted on runs of TriviaQA; the share of known questions is assumed.
QUESTION_TOKENS, TEST_TOKENS, ANSWER_TOKENS, KNOWN = 20, 20, 5, 0.5
MITIGATION_TOKENS = 300  # for each sampled question and setting, over all trials and directions
EFFICIENCY = 0.5  # the share of the matmul rate that labelling reaches


def estimate(plan: Plan, out: Path, device: str | None, trust_remote_code: bool) -> pd.DataFrame:
    """For each run from nothing, supposing that every setting is probed with all the rows it could have."""
    place = choose_device(None if device == "auto" else device)
    rows = []
    for folder, asked in plan.cells(out).items():
        options = Record.open(folder, asked).options
        parameters, config = _shape(options["model"], options["revision"], trust_remote_code)
        count = options["limit"] or len(
            load_questions(options["questions"], **{n: options[n] for n in QUESTION_OPTIONS})
        )
        tokens, stored = _work(plan, options, count)
        layers = len(options["layers"] or range(config.num_hidden_layers))
        row_bytes = (
            layers
            * len(options["hooks"])
            * config.hidden_size
            * (2 if options["store_dtype"] == "float16" else 4)
        )
        seconds = (
            2 * parameters * tokens / (EFFICIENCY * matmul_rate(place, choose_dtype(options["dtype"], place)))
        )
        name = " on ".join(run_names(options))
        rows.append(
            {"run": name, "questions": count, "minutes": seconds / 60, "GB": 2 * stored * row_bytes / 1e9}
        )
    return pd.DataFrame(rows).set_index("run")


def _work(plan: Plan, options: dict[str, Any], count: int) -> tuple[float, float]:
    """Distinct tokens, and stored prompts."""
    settings, asking = len(options["settings"]), QUESTION_TOKENS + ANSWER_TOKENS
    per_class = min(options["protocol"]["rows_per_class"], count * KNOWN / 2)
    stored = per_class * (3 * settings + 4 * bool(set(plan.experiments) & set(NEED_GENERATOR)))
    sample = {
        name: min(size, count) * (name in plan.experiments) for name, size in (SAMPLES | plan.samples).items()
    }
    tests = count + 9 * sample["stability"]  # seven configurations, some of them dearer
    prompts = count * KNOWN * (settings + 1) + settings * per_class + stored
    prompts += sample["spectrum"] * (1 + (1 - KNOWN) * (settings + 1)) + 6 * settings * sample["logit-lens"]
    steering = settings * min(sample["mitigation"], 0.3 * count) * MITIGATION_TOKENS
    return tests * (QUESTION_TOKENS + TEST_TOKENS) + prompts * asking + steering, stored


def _shape(name: str, revision: str | None, trust_remote_code: bool) -> tuple[int, Any]:
    try:
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=trust_remote_code)
        with torch.device("meta"):
            empty = AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        raise WackError(explain(name, error)) from error
    return empty.num_parameters(), config.get_text_config()
