import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from experiments import ask, train_repair
from probes import Detector, Repair
from probes.guard.repair import distillation
from probes.guard.repair.distillation import Lesson, edits_of, initial_state, train
from probes.guard.repair.gradient_pass import GradientPass
from wack_lens import WackError
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request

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
    lessons = [Lesson(*case, [answer]) for case, answer in zip(cases, own_answers, strict=True)]
    state = train(engine, [lessons] * 10, initial_state(engine, lessons, 0), 0, 10)
    assert all(weight.grad is None for weight in plain_gpt2.parameters())

    repair, before = Repair(edits_of(state), {}), plain_gpt2(torch.tensor([cases[0][0]])).logits
    with repair.applied(plain_gpt2):
        assert [first(misled) for misled, _ in cases] == own_answers
        inputs = torch.tensor([cases[0][0]])
        said = plain_gpt2.generate(inputs, max_new_tokens=4, do_sample=False, pad_token_id=50256)
    ((packed,),) = engine.generate([repair.change.of_request(Request(cases[0][0], 4))], whole_line=False)
    assert packed.tokens == said[0, inputs.shape[1] :].tolist()
    assert torch.equal(plain_gpt2(inputs).logits, before)


@pytest.fixture(scope="module")
def repaired(toy_run, wack, tmp_path_factory):
    folder = shutil.copytree(toy_run[0], tmp_path_factory.mktemp("repair") / "run")
    return folder, wack("repair", "--run", folder, "--steps", 30).output


def test_the_command_reports_and_ask_uses_what_it_trained(repaired, toy, toy_folder):
    folder, output = repaired
    assert all(
        text in output for text in ("HK+ repaired", "plain prompts: correct broken", "perplexity ratio")
    )
    repair, plain = Repair.load(folder), AutoModelForCausalLM.from_pretrained(toy_folder)
    prompts = [toy.to_tokens(Detector.load(folder, toy).frame(question)) for question in QUESTIONS]
    with repair.applied(plain):
        expected = [toy.tokenizer.decode(plain(prompt).logits[0, -1].argmax()).strip() for prompt in prompts]
    replies = ask(folder, QUESTIONS, model=toy, error_rate=1, steer=True)
    retried = [(r.answer, text) for r, text in zip(replies, expected, strict=True) if r.action == "steer"]
    assert retried and all(found == text for found, text in retried)
    assert not list(folder.glob("steering-*"))


def test_training_resumes_to_the_same_repair_and_an_earlier_one_is_set_aside(
    repaired, toy_run, toy, tmp_path
):
    folder, steps = shutil.copytree(toy_run[0], tmp_path / "run"), []
    adam_step = distillation._adam_step

    def crashing(state, gradients, step, pace):
        steps.append(step)
        if len(steps) == 25:
            raise KeyboardInterrupt
        adam_step(state, gradients, step, pace)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distillation, "_adam_step", crashing)
        with pytest.raises(KeyboardInterrupt):
            train_repair(folder, steps=30, model=toy)
        resumed = train_repair(folder, steps=30, model=toy)
    assert steps == [*range(25), *range(20, 30)]
    for found, expected in zip(resumed.change.edits, Repair.load(repaired[0]).change.edits, strict=True):
        torch.testing.assert_close(found.up, expected.up, atol=1e-4, rtol=0)
    train_repair(folder, steps=2, model=toy)
    assert len(list(folder.glob("repair*"))) == 2


def test_a_missing_repair_and_another_model_are_named(repaired, toy_run, tiny):
    with pytest.raises(WackError, match="wack-lens repair --run"):
        Repair.load(toy_run[0])
    with pytest.raises(WackError, match="other weights"):
        Repair.load(repaired[0]).applied(tiny("llama")[0]).__enter__()
