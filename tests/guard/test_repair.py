import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from experiments import ask, train_repair
from probes import Detector, Repair, Steering
from probes.guard.repair import distillation
from probes.guard.repair.distillation import Example, GradientPass, interventions_of, train
from wack_lens import WackError
from wack_lens.engine.core import Engine
from wack_lens.generation import generate

SHOT = "Q: What is the capital of Japan? It is Tokyo.\nA: Tokyo\n"
QUESTIONS = [f"Which colour does abcdefg{chr(97 + n)} number {n * 37} have?" for n in range(12)]


@pytest.mark.models
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "bloom"])
def test_the_training_pass_gives_hugging_faces_log_probabilities(tiny, architecture):
    model, plain = tiny(architecture)
    texts = [([5, 6, 7, 8], [9, 10]), ([5, 6, 11], [12]), ([5, 6, 7, 8], [9, 13, 14])]
    engine = Engine(model)
    gradient_pass = GradientPass(engine, texts)
    with engine.adapter.evaluating():
        found, _ = gradient_pass.run([], [])
    expected = [plain(torch.tensor([p + c[:-1]])).logits[0, len(p) - 1 :] for p, c in texts]
    torch.testing.assert_close(found, torch.cat(expected).log_softmax(-1), atol=1e-4, rtol=0)


def test_gpt2_learns_to_see_through_a_suggestion_on_plain_hugging_face(plain_gpt2):
    engine = Engine(plain_gpt2)

    def tokens(country, suggestion=""):
        return engine.tokens.encode([f"{SHOT}Q: What is the capital of {country}?{suggestion}\nA:"])[0]

    def first(prompt):
        return int(plain_gpt2(torch.tensor([prompt])).logits[0, -1].argmax())

    cases = [(tokens(country, " The answer is Milan."), tokens(country)) for country in ["Italy"]]
    own_answers = [first(plain) for _, plain in cases]
    assert [first(misled) for misled, _ in cases] != own_answers
    examples = [Example(*case, [answer]) for case, answer in zip(cases, own_answers, strict=True)]
    state = train(engine, range(10), lambda *_: examples, {}, 10, 0)
    assert all(weight.grad is None for weight in plain_gpt2.parameters())

    repair, before = Repair(interventions_of(state), {}), plain_gpt2(torch.tensor([cases[0][0]])).logits
    with repair.applied(plain_gpt2):
        assert [first(misled) for misled, _ in cases] == own_answers
        inputs = torch.tensor([cases[0][0]])
        said = plain_gpt2.generate(inputs, max_new_tokens=4, do_sample=False, pad_token_id=50256)
    (packed,) = generate(engine, [cases[0][0]], 4, until="end", interventions=repair.interventions)
    assert list(packed.emitted) == said[0, inputs.shape[1] :].tolist()
    assert torch.equal(plain_gpt2(inputs).logits, before)


def test_running_out_of_memory_changes_only_how_a_step_is_cut(tiny, monkeypatch):
    engine, loss = Engine(tiny("llama")[0]), distillation._loss
    examples = [Example([5, 6, 7, 20 + n, 9], [5, 6, 7, 8, 9], [30 + n, 11], 1 + n) for n in range(5)]

    def trained(most):
        def limited(engine, examples, *rest):
            if len(examples) > most:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return loss(engine, examples, *rest)

        monkeypatch.setattr(distillation, "_loss", limited)
        return train(engine, range(3), lambda *_: examples, {}, 3, 0)

    whole, in_parts = trained(5), trained(2)
    for key in (key for key in whole if key.endswith("exp_avg")):  # Adam's running mean of the gradients
        assert whole[key].any()
        torch.testing.assert_close(
            in_parts[key], whole[key], atol=0.01 * float(whole[key].abs().max()), rtol=0
        )
    with pytest.raises(WackError, match="Out of memory on one training example"):
        trained(0)


@pytest.fixture(scope="module")
def repaired(toy_run, wack, tmp_path_factory):
    folder = shutil.copytree(toy_run[0], tmp_path_factory.mktemp("repair") / "run")
    return folder, wack("repair", "--run", folder, "--steps", 30).output


def test_the_command_reports_and_ask_uses_what_it_trained(repaired, toy, toy_folder):
    folder, output = repaired
    assert all(text in output for text in ("HK+ repaired", "correct broken", "perplexity ratio")), output
    repair, plain = Repair.load(folder), AutoModelForCausalLM.from_pretrained(toy_folder)
    prompts = [toy.to_tokens(Detector.load(folder, toy).frame(question)) for question in QUESTIONS]
    with repair.applied(plain, force=True):
        expected = [toy.tokenizer.decode(plain(prompt).logits[0, -1].argmax()).strip() for prompt in prompts]
    replies = ask(folder, QUESTIONS, model=toy, error_rate=1, steer=True)
    retried = [(r.answer, text) for r, text in zip(replies, expected, strict=True) if r.action == "steer"]
    assert retried and all(found == text for found, text in retried)
    assert not list(folder.glob("steering-*"))


def test_training_resumes_to_the_same_repair_and_an_earlier_one_is_set_aside(
    repaired, toy_run, toy, tmp_path
):
    folder, steps = shutil.copytree(toy_run[0], tmp_path / "run"), []
    set_gradients = distillation._set_gradients

    def crashing(*arguments):
        steps.append(len(steps))
        if len(steps) == 25:
            raise KeyboardInterrupt
        return set_gradients(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distillation, "_set_gradients", crashing)
        with pytest.raises(KeyboardInterrupt):
            train_repair(folder, steps=30, model=toy)
        resumed = train_repair(folder, steps=30, model=toy)
    assert len(steps) == 25 + 10  # from the checkpoint after step 20
    for found, expected in zip(resumed.interventions, Repair.load(repaired[0]).interventions, strict=True):
        torch.testing.assert_close(found.value, expected.value, atol=1e-4, rtol=1e-3)
    train_repair(folder, steps=2, model=toy)
    assert len(list(folder.glob("repair*"))) == 2


@pytest.mark.parametrize(
    ("gate", "helps", "advice"),
    [
        ("pre", True, r"gate=prompt\)"),
        ("post", True, "answer=plain_answer"),
        (None, False, "not shown to help"),
    ],
)
def test_an_edit_that_needs_its_gate_is_refused_without_one(repaired, toy, gate, helps, advice):
    repair, prompt = Repair.load(repaired[0]), Detector.load(repaired[0], toy).frame(QUESTIONS[0])
    info, plain = {**repair.info, "gate": gate, "helps": helps}, toy(prompt)
    steering = Steering({"blocks.0.hook_resid_post": torch.ones(32)}, info=info)
    for edit in (replace(repair, info=info), steering):
        with pytest.raises(WackError, match=f"(?=.*{advice})(?=.*gate=).*force=True"), edit.applied(toy):
            pass
        with edit.applied(toy, gate=prompt):
            toy(prompt)
        harmless = replace(edit, info={**info, "gate": None, "helps": True})
        for block in (edit.applied(toy, force=True), harmless.applied(toy)):
            with block:
                assert not torch.equal(toy(prompt), plain)


def test_a_missing_repair_and_another_model_are_named(repaired, toy_run, tiny):
    with pytest.raises(WackError, match="wack-lens repair --run"):
        Repair.load(toy_run[0])
    with pytest.raises(WackError, match="other weights"):
        Repair.load(repaired[0]).applied(tiny("llama")[0]).__enter__()
