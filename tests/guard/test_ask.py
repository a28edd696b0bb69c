import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from experiments import Run, ask, calibrate
from experiments.guard.rows import RunRows
from probes import Detector, Steering
from probes.guard.detection.familiarity import Familiarity
from probes.guard.repair import steering as steering_module
from probes.guard.routing import Router
from wack_lens import Labels, Question, WackError, load_questions
from wack_lens.labels.rows import prompt_of

QUESTIONS = [f"Which colour does abcdefg{chr(97 + n)} number {n * 37} have?" for n in range(12)]


@pytest.fixture
def run(toy_run, tmp_path):
    return shutil.copytree(toy_run[0], tmp_path / "run")


@pytest.fixture(scope="module")
def sides(toy_run):
    with Run(toy_run[0]) as opened:
        return {side: set(ids) for side, ids in RunRows(opened).sides.items()}


@pytest.fixture(scope="module")
def steered(toy_run, toy, tmp_path_factory):
    """A run after its first `ask(steer=True)`, with the questions and the number of edits in each trial."""
    folder, tried = shutil.copytree(toy_run[0], tmp_path_factory.mktemp("ask") / "run"), []
    try_edits = steering_module.try_edits

    def noting(detector, grader, rows, edits):
        tried.append(({row.id for row in rows}, len(edits)))
        return try_edits(detector, grader, rows, edits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steering_module, "try_edits", noting)
        ask(folder, QUESTIONS[0], model=toy, error_rate=1, steer=True)
    return folder, tried


def greedy(model, prompt):
    return model.tokenizer.decode(model(prompt)[0, -1].argmax()).strip()


def test_the_first_ask_runs_only_its_question_and_writes_nothing(run, toy):
    before, passes = sorted(run.rglob("*")), []
    with toy.unembed.register_forward_hook(lambda _, __, logits: passes.append(logits.shape[:-1].numel())):
        ask(run, QUESTIONS[0], model=toy, error_rate=1)
    assert sorted(run.rglob("*")) == before and 0 < sum(passes) < 60  # with the engine's trial


def test_the_router_has_one_row_for_each_familiar_test_question(run, sides):
    ids = [row["id"] for row in json.loads((run / "router.json").read_text())["rows"]]
    assert set(ids) <= sides["test"] and len(set(ids)) == len(ids) > 0.9 * len(sides["test"])


def test_steering_is_chosen_on_training_questions_and_tested_on_validation_ones(steered, sides):
    choices, tests = steered[1][::2], steered[1][1::2]
    assert choices and all(ids <= sides["train"] for ids, _ in choices)
    assert all(ids <= sides["validation"] and changes == 1 + 20 for ids, changes in tests)


def test_each_action_gives_the_models_own_answer(steered, toy, monkeypatch):
    monkeypatch.setattr(Familiarity, "is_familiar", lambda _, features: np.ones(len(features), dtype=bool))
    folder, detector = steered[0], Detector.load(steered[0], toy)
    prompts = list(map(detector.frame, QUESTIONS))
    plain = [greedy(toy, prompt) for prompt in prompts]
    answered = ask(folder, QUESTIONS, model=toy, error_rate=1, steer=False)
    assert [(reply.action, reply.answer) for reply in answered] == [("answer", text) for text in plain]
    found = [list(reply.probabilities.values()) for reply in answered]
    np.testing.assert_allclose(found, detector.predict_many(prompts), atol=2e-3)
    trust = detector.predict_many(prompts, plain)["correct"]
    np.testing.assert_allclose([reply.trust for reply in answered], trust, atol=2e-3)

    with Steering.load(folder).applied(toy, force=True):
        changed = [greedy(toy, prompt) for prompt in prompts]
    replies = ask(folder, QUESTIONS, model=toy, error_rate=1, steer=True)
    assert "steer" in {reply.action for reply in replies}
    for reply, before, after, first_trust in zip(replies, plain, changed, trust, strict=True):
        assert reply.answer == (after if reply.action == "steer" else before)
        assert reply.trust > first_trust - 2e-3

    monkeypatch.setattr("experiments.guard.replies.choose_threshold", lambda *_: trust.median())
    actions = [reply.action for reply in ask(folder, QUESTIONS, model=toy, steer=False)]
    assert actions == ["answer" if value > trust.median() else "abstain" for value in trust]


def test_what_it_would_abstain_on_is_answered_from_a_retrieved_text(run, toy):
    notes = {QUESTIONS[3]: "It is {blue}."}
    with pytest.warns(UserWarning, match="No threshold"):
        replies = ask(run, QUESTIONS[2:4], model=toy, error_rate=0.001, retrieve=notes.get)
    shots = Detector.load(run, toy).frame(QUESTIONS[3]).removesuffix(f"question: {QUESTIONS[3]}\nanswer:")
    prompt = f"{shots}context: It is {{blue}}.\nquestion: {QUESTIONS[3]}\nanswer:"
    assert [(r.action, r.answer, r.guaranteed) for r in replies] == [
        ("abstain", None, False),
        ("retrieve", greedy(toy, prompt), False),
    ]


@pytest.mark.parametrize(
    ("helps", "flag", "steers"),
    [(False, None, False), (True, None, True), (False, True, True), (True, False, False)],
)
def test_by_default_it_steers_only_if_that_helped(steered, toy, monkeypatch, helps, flag, steers):
    steering = Steering.load(steered[0])
    told = replace(steering, info={**steering.info, "helps": helps})
    monkeypatch.setattr("experiments.guard.guard.saved_steerings", lambda _: [told])
    replies = ask(steered[0], QUESTIONS, model=toy, error_rate=1, steer=flag)
    assert any(reply.action == "steer" for reply in replies) == steers


def test_calibrating_scores_the_users_questions_and_keeps_the_ranks(run, toy, toy_questions, wack, tmp_path):
    prompts = list(map(Detector.load(run, toy).frame, QUESTIONS))
    before = Detector.load(run, toy).predict_many(prompts)["correct"]
    # Nine in ten have the model's own answer as their gold, and at home a third have.
    texts = [f"Which colour does {chr(97 + n % 26)}wvutsrq number {n} have?" for n in range(150)]
    golds = [reply.answer or reply.withheld for reply in ask(run, texts, model=toy, error_rate=1)]
    mine = pd.DataFrame({"question": texts, "answer": [g if n % 10 else "pink" for n, g in enumerate(golds)]})
    mine.to_csv(tmp_path / "mine.csv", index=False, encoding="utf-8-sig")
    output = wack("calibrate", "--run", run, "--questions", tmp_path / "mine.csv").output
    assert "calibration error" in output and (run / "calibration" / "reliability.png").exists()

    answers = pd.read_csv(run / "calibration" / "answers.csv")
    scores = pd.read_csv(run / "calibration" / "scores.csv").set_index(["method", "measure"])["value"]
    assert (
        scores["the model", "answers right"]
        == pytest.approx(0.9)
        == pytest.approx(answers["trust"].mean(), abs=0.01)
    )
    assert scores["detector after the answer", "AUROC"] == pytest.approx(
        roc_auc_score(answers["verdict"] == "right", answers["trust"]), abs=1e-3
    )
    assert (
        scores["as it was", "calibration error"]
        > 0.3
        > 0.1
        > scores["calibrated, out of fold", "calibration error"]
    )
    after = Detector.load(run, toy).predict_many(prompts, familiar=True)["correct"]
    assert list(after.argsort()) == list(before.argsort()) and after.min() > before.max()
    assert sum(reply.guaranteed for reply in ask(run, texts, model=toy, error_rate=0.25)) > 75

    with pytest.warns(UserWarning, match="Left out"), pytest.raises(WackError, match="at least 30"):
        calibrate(run, load_questions(toy_questions, limit=40), model=toy)
    further = [Question(f"What colour is thing {n}?", ["red"]) for n in range(60)]
    calibrate(run, tmp_path / "mine.csv", train_on=[further], model=toy)
    assert len(list(run.glob("calibration*"))) == 2  # the first is set aside


def test_an_unfamiliar_question_is_not_answered_from_memory(run, toy, monkeypatch):
    monkeypatch.setattr(Familiarity, "is_familiar", lambda _, features: np.zeros(len(features), dtype=bool))
    frame, notes = Detector.load(run, toy).frame, {QUESTIONS[1]: "It is blue."}
    with pytest.warns(UserWarning, match="2 of these 2 questions are unlike"):
        replies = ask(run, QUESTIONS[:2], model=toy, error_rate=1, retrieve=notes.get)
    assert [reply.action for reply in replies] == ["abstain", "retrieve"]
    for reply in replies:
        assert not reply.familiar and not reply.guaranteed and reply.trust >= reply.threshold
        assert reply.withheld == greedy(toy, frame(reply.question))


def test_a_reply_is_the_same_alone_and_among_unfamiliar_questions(run, toy, monkeypatch):
    monkeypatch.setattr(Familiarity, "is_familiar", lambda _, features: np.arange(len(features)) == 0)
    alone = ask(run, QUESTIONS[0], model=toy, error_rate=1)
    with pytest.warns(UserWarning, match="11 of these 12 questions are unlike"):
        together = ask(run, QUESTIONS, model=toy, error_rate=1)[0]
    assert (alone.action, alone.answer, alone.guaranteed) == ("answer", together.answer, together.guaranteed)


def test_a_gate_steers_only_the_prompts_that_fire(steered, toy, tiny):
    run, steering = steered[0], Steering.load(steered[0])
    setting = steering.info["setting"]
    rows = [row for row in Labels.load(run / "labels.jsonl").under(setting).values() if row.known][:60]
    prompts, tokens = [row.prompt for row in rows], toy.to_tokens("Why?").repeat(len(rows), 1)
    plain, fired = toy(tokens), []
    for answers in (None, [row.generation for row in rows]):
        chances = Detector.load(run, toy, setting=setting).predict_many(prompts, answers)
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
    flags = ["ask", "--run", run, "--questions", tmp_path / "q.txt", "--error-rate", 0.0001]
    result = wack(*flags, "--retrieve", f"{tmp_path / 'mine.py'}:search", "--json")
    replies = list(map(json.loads, result.stdout.splitlines()))
    assert [(r["question"], r["action"]) for r in replies] == [
        ("Why [red]?", "retrieve"),
        ("How?", "abstain"),
    ]
    shown = f"Why [red]?\n  abstain\n  withheld: {replies[0]['withheld']}  (trust "
    assert shown in wack(*flags).output and replies[0]["threshold"] is None
    assert "cannot find nowhere:search" in wack(*flags, "--retrieve", "nowhere:search").output


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", [{"chat": True}, {"protocol": "paper"}], ids=["chat", "paper"])
def test_the_routers_rows_are_answered_and_trusted_as_ask_does_it(
    toy, toy_folder, toy_questions, tmp_path, options
):
    with Run(
        tmp_path, model=toy_folder, questions=toy_questions, limit=100, settings="typos", **options
    ) as run:
        run.label()
    reply, detector = ask(tmp_path, QUESTIONS[0], model=toy, error_rate=1), Detector.load(tmp_path, toy)
    router = Router.load(tmp_path / "detector.safetensors")
    answers, features = detector.answer(list(map(prompt_of, router.rows)))
    assert [answer.text for answer in answers] == [row.generation for row in router.rows]
    np.testing.assert_allclose(
        detector.file.predict(features, "post")[:, 0], router.calibration.trust, atol=2e-3
    )
    if "chat" in options:
        framed = detector.frame(QUESTIONS[0])
        same, other = ask(
            tmp_path, [framed, [{"role": "system", "content": "Hi."}, *framed]], model=toy, error_rate=1
        )
        assert (same.answer, same.familiar) == (reply.answer, reply.familiar)
        assert other.action == "abstain" and not other.familiar
