import json
import shutil

import numpy as np
import pytest
import torch

from experiments import ask
from probes import Detector, Steering
from probes.acting.routing import Thresholds
from probes.acting.sides import side_of
from wack_lens import Labels, WackError

QUESTIONS = [f"Which colour does thing number {n} have?" for n in range(12)]


@pytest.fixture(scope="module")
def run(toy_run, toy, tmp_path_factory):
    """The first call, noting which questions it tried."""
    from experiments.answering.trials import Trials

    folder, tried, plain = shutil.copytree(toy_run[0], tmp_path_factory.mktemp("ask") / "run"), [], Trials.ask

    def noting(self, rows, variants, *rest):
        tried.append(({side_of(row.id, 0) for row in rows}, len(variants)))
        return plain(self, rows, variants, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trials, "ask", noting)
        ask(folder, "Why?", model=toy, error_rate=1)
    return folder, tried


def test_steering_is_chosen_and_thresholds_are_set_on_validation_rows(run):
    tried = run[1]
    assert tried[:2] == [({"validation"}, 18), ({"test"}, 4)]
    assert tried[-1][0] == {"validation"}


def test_each_action_gives_the_models_own_answer(run, toy, monkeypatch):
    folder, prefixes = run[0], json.loads((run[0] / "router.json").read_text())["prefixes"]
    seen, encode = [], type(Detector.load(folder, toy).workers.engine.tokens).encode
    monkeypatch.setattr(
        "wack_lens.models.tokens.Tokens.encode", lambda s, t, **o: seen.append(t) or encode(s, t, **o)
    )

    def greedy(prompt):
        return toy.tokenizer.decode(toy(prompt)[0, -1].argmax()).strip()

    def replies(limits, **options):
        monkeypatch.setattr("experiments.answering.replies.choose_thresholds", lambda *_: limits)
        seen.clear()
        return ask(folder, QUESTIONS, model=toy, **options), [prompt.text for prompt in seen[-1]]

    answered, prompts = replies(Thresholds(answer=0))
    assert all(
        prompt.removesuffix(f"question: {q}\nanswer:") in prefixes
        for prompt, q in zip(prompts, QUESTIONS, strict=True)
    )
    assert [(r.action, r.answer) for r in answered] == [("answer", greedy(prompt)) for prompt in prompts]
    expected = Detector.load(folder, toy).predict_many(prompts).to_numpy()
    np.testing.assert_allclose([list(r.probabilities.values()) for r in answered], expected, atol=2e-3)

    steered, _ = replies(Thresholds(steer=0))
    with Steering.load(folder, setting=json.loads((folder / "router.json").read_text())["steering"]).applied(
        toy
    ):
        assert [(r.action, r.answer) for r in steered] == [("steer", greedy(prompt)) for prompt in prompts]

    with pytest.warns(UserWarning, match="No threshold"):
        found, prompts = replies(Thresholds(), retrieve=lambda q: "It is {blue}." if "3" in q else None)
    assert [(r.action, r.answer) for r in found[2:4]] == [("abstain", None), ("retrieve", greedy(prompts[0]))]
    assert prompts[0].endswith(f"context: It is {{blue}}.\nquestion: {QUESTIONS[3]}\nanswer:")


@pytest.mark.parametrize(
    ("helps", "flag", "steers"),
    [(False, None, False), (True, None, True), (False, True, True), (True, False, False)],
)
def test_by_default_it_steers_only_if_that_beat_a_random_direction(
    run, toy, monkeypatch, helps, flag, steers
):
    given, own = [], Steering.load(run[0])
    monkeypatch.setattr(Steering, "load", lambda *_, **__: Steering(own.directions, info={"helps": helps}))
    monkeypatch.setattr(
        "experiments.answering.replies.choose_thresholds", lambda *a: given.append(a[2]) or Thresholds(0)
    )
    ask(run[0], "Why?", model=toy, steer=flag)
    assert (given[0] is not None) == steers


def test_a_gate_steers_only_the_prompts_that_fire(run, toy, tiny):
    steering = Steering.load(run[0])
    setting = steering.info["setting"]
    rows = [row for row in Labels.load(run[0] / "labels.jsonl").under(setting).values() if row.known][:60]
    prompts, tokens = [row.prompt for row in rows], toy.to_tokens("Why?").repeat(len(rows), 1)
    plain, fired = toy(tokens), []
    for answers in (None, [row.generation for row in rows]):
        chances = Detector.load(run[0], toy, setting=setting).predict_many(prompts, answers)
        fired.append((chances["hk_plus"] > chances["correct"]).tolist())
        with steering.applied(toy, gate=prompts, answer=answers):
            assert (toy(tokens) != plain).flatten(1).any(1).tolist() == fired[-1]
    assert fired[0] != fired[1] and set(fired[0]) == set(fired[1]) == {True, False}
    first = fired[1].index(True)
    with steering.applied(toy, gate=prompts[first], answer=rows[first].generation):
        assert not torch.equal(toy(tokens), plain)
    with pytest.raises(WackError, match="goes with `gate`"):
        steering.applied(toy, answer="red").__enter__()
    with pytest.raises(WackError, match="another model's"):
        steering.applied(tiny("llama")[0]).__enter__()


def test_the_command_takes_a_file_and_a_retrieval_function(run, wack, tmp_path):
    (tmp_path / "q.txt").write_bytes(b"\xef\xbb\xbfWhy [red]?\r\n\r\nHow?\r\n")
    (tmp_path / "mine.py").write_text(
        "def search(question):\n    return 'Because.' if 'Why' in question else None\n"
    )
    flags = ["ask", "--run", run[0], "--questions", tmp_path / "q.txt", "--error-rate", 0.0001]
    result = wack(*flags, "--retrieve", f"{tmp_path / 'mine.py'}:search", "--json")
    replies = list(map(json.loads, result.stdout.splitlines()))
    assert [(r["question"], r["action"]) for r in replies] == [
        ("Why [red]?", "retrieve"),
        ("How?", "abstain"),
    ]
    assert "Why [red]?\n  abstain  (correct " in wack(*flags).output
    assert "cannot find nowhere:search" in wack(*flags, "--retrieve", "nowhere:search").output
