"""The experiments that run the model, against plain Hugging Face or a model with known habits."""

import shutil

import pytest
import torch

from experiments import Run
from experiments.extra import spectrum
from experiments.extra.logit_lens import gold_ranks
from experiments.extra.patching import experiment
from experiments.paper import stability
from tests.studies.planted import carry_out, values
from tests.toys import row
from wack_lens.engine.core import Engine

PROMPT = "question: What is the capital of the United States?\nanswer:"


def plain_run(gpt2, plain_gpt2, text):
    tokens = gpt2.to_tokens(text)
    with torch.no_grad():
        return tokens[0], plain_gpt2(tokens, output_hidden_states=True)


@pytest.mark.models
def test_logit_lens_ranks_are_read_before_the_answer(gpt2, plain_gpt2):
    tokens, out = plain_run(gpt2, plain_gpt2, PROMPT + " Washington")
    lens = [
        plain_gpt2.lm_head(plain_gpt2.transformer.ln_f(state[0, -2])) for state in out.hidden_states[1:-1]
    ]
    expected = [1 + int((logits > logits[tokens[-1]]).sum()) for logits in [*lens, out.logits[0, -2]]]
    [found] = gold_ranks(Engine(gpt2), [row(0, "correct", prompt=PROMPT, answers=("Washington",))])
    assert found == pytest.approx(expected, abs=1)


def test_stability_changes_one_thing_at_a_time(tmp_path, toy_folder, toy_questions):
    """The toy always ends after one word, so more room changes nothing; its shots do sway it."""
    run = Run(tmp_path / "run", model=toy_folder, questions=toy_questions, limit=80, settings="typos")
    found = values(carry_out(stability, tmp_path, run), "first", "second").xs("agreement", level=2)
    assert found["baseline", "20 tokens"] == found["baseline", "40 tokens"] == 1
    assert (
        max(found["baseline", "other shots"], found["baseline", "no shots"]) < found["baseline", "10 samples"]
    )
    pairs = found.drop(("all", "all"))
    assert (len(pairs), found["all", "all"]) == (28, pytest.approx(pairs.mean()))


def test_the_spectrum_misses_the_questions_with_a_low_score(tmp_path, toy_run):
    run = Run(shutil.copytree(toy_run[0], tmp_path / "run"))
    found = values(
        carry_out(spectrum, tmp_path, run, samples={"spectrum": 60}), "setting", "questions", "bin"
    )
    low, high = (found["neutral", "all", name, "share"] for name in ("0.0 to 0.05", "0.95 to 1.0"))
    assert low > 0.8 > 0.6 > high  # other shots sway the toy, so it misses many that it scores well on


def test_patching_recovers_everything_at_the_last_layer_and_tests_on_other_questions(
    tmp_path, toy_run, monkeypatch
):
    halves, compute = [], experiment._compute
    monkeypatch.setattr(experiment, "_compute", lambda run, *rest: halves.append(rest) or compute(run, *rest))
    run = Run(shutil.copytree(toy_run[0], tmp_path / "run"), settings="typos")
    _, trained = experiment._probe(run, "typos")
    assert 0.5 < len(trained) / sum(line.known for line in run.probed_rows("typos")) < 0.9
    finding = carry_out(experiment, tmp_path, run, samples={"patching": 15})
    [(searched, held_out, _)] = halves
    assert {wrong.id for _, wrong in held_out}.isdisjoint(trained | {wrong.id for _, wrong in searched})
    last = finding.table.query("hook == 'resid_post' and layer == 1 and metric == 'mean'").set_index(
        "position"
    )
    assert last["value"].to_dict() == pytest.approx({"question_end": 0, "pre": 1}, abs=1e-3)
    assert set(finding.table["test"]) == {"patching", "heads", "probe direction"}
