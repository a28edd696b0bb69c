import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit
from transformers import AutoModelForCausalLM, AutoTokenizer

from experiments import Run, ask
from probes import Detector, Steering
from probes.guard.detection.features import question_tokens
from wack_lens import WackError, load_model
from wack_lens.models import fingerprints
from wack_lens.models.tokens import Tokens

QUESTIONS = [f"Which colour does abcdefg{'xyzuvw'[n]} number {n * 37} have?" for n in range(6)]


@pytest.fixture(scope="module")
def folder(toy_run):
    return toy_run[0]


@pytest.fixture
def plain(toy_folder):
    tokenizer = AutoTokenizer.from_pretrained(toy_folder, padding_side="left", pad_token="<|endoftext|>")
    return AutoModelForCausalLM.from_pretrained(toy_folder).eval(), tokenizer


def test_predictions_are_the_saved_weights_on_plain_hugging_face_states(folder, toy, plain):
    (model, tokenizer), detector = plain, Detector.load(folder, toy)
    prompt, states = detector.frame(QUESTIONS[0]), {}
    for number, layer in enumerate(model.model.layers):
        layer.register_forward_hook(
            lambda _, __, out, name=f"blocks.{number}.hook_resid_post": states.update({name: out[0]})
        )
    tokens = [tokenizer.bos_token_id, *tokenizer.encode(prompt + " red")]
    with torch.no_grad():
        logprobs = model(torch.tensor([tokens])).logits[0, -2].log_softmax(-1)
    start, end = (
        1 + len(tokenizer.encode(prompt[: prompt.rindex(mark)])) for mark in (" Which", "\nanswer:")
    )
    entropy = float(-(logprobs.exp() * logprobs).sum())
    for position, answers, place, logprob in [
        ("pre", [None], -2, logprobs.max()),
        ("post", ["red", " red", tokens[-1:]], -1, logprobs[tokens[-1]]),
    ]:
        scorer = detector.file.scorers[f"*/{position}"]
        read = np.stack([states[name][place] / states[name][place].norm() for name in scorer.hook_names])
        signals = [-np.log(0.05 - float(logprob)), -entropy]
        means = [states[name][start:end].mean(0) for name in scorer.hook_names]
        question = np.stack([mean / mean.norm() for mean in means]) - scorer.question_centre
        log_odds = (scorer.state_weight * read).sum((1, 2)) + scorer.signal_weight @ signals + scorer.bias
        right, known = expit(log_odds + np.array([0, (scorer.question_weight * question).sum()]))
        expected = {"correct": right, "hk_plus": (1 - right) * known, "hk_minus": (1 - right) * (1 - known)}
        for answer in answers:
            assert detector.predict(prompt, answer) == pytest.approx(expected, abs=2e-3)


def test_a_bare_question_is_called_unfamiliar_and_the_framed_one_is_not(folder, toy):
    detector = Detector.load(folder, toy)
    framed = list(map(detector.frame, QUESTIONS))
    assert all(
        prompt.endswith(f"question: {q}\nanswer:") for prompt, q in zip(framed, QUESTIONS, strict=True)
    )
    table = detector.predict_many(framed + QUESTIONS, familiar=True)
    assert list(table.columns) == ["correct", "hk_plus", "hk_minus", "familiar"]
    assert table["familiar"][:6].sum() >= 5 and not table["familiar"][6:].any()
    with pytest.warns(UserWarning, match="unlike those that the detector was calibrated on"):
        assert detector.predict(QUESTIONS[0]).familiar is False


def test_it_watches_a_plain_generate_with_no_pass_and_no_copy_of_its_own(folder, plain):
    model, tokenizer = plain
    detector = Detector.load(folder, model)
    prompts, passes = list(map(detector.frame, QUESTIONS)), []
    inputs = tokenizer(
        [tokenizer.bos_token + prompt for prompt in prompts], padding=True, return_tensors="pt"
    )
    options = {"max_new_tokens": 2, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(**inputs, **options)
    with detector.watching() as watch, model.lm_head.register_forward_hook(lambda *_: passes.append(1)):
        said = model.generate(**inputs, **options)
        before, after, read = watch.before, watch.after, watch._features()
        with pytest.raises(WackError, match="Only greedy decoding and sampling"):
            model.generate(**inputs, **options, num_beams=2)
    assert torch.equal(said, expected) and len(passes) == 2
    assert_same_questions(read, detector, prompts)
    for found, answers in ((before, None), (after, said[:, -2:-1].tolist())):
        table = detector.predict_many(prompts, answers)
        np.testing.assert_allclose(as_table(found), table, atol=2e-3)
    held = {weight.data_ptr() for weight in detector.workers.verified().adapter.model.parameters()}
    assert held == {weight.data_ptr() for weight in model.parameters()}
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def assert_same_questions(features, detector, prompts):
    for watched, read in zip(features, detector.answer(prompts)[1], strict=True):
        torch.testing.assert_close(watched.question, read.question, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        (
            "question: Who is it?\nanswer: Al\nquestion: Where is Lima? I think it is Rome.\nanswer:",
            " Where is Lima?",
        ),
        (
            "<|im_start|>user\n[1] Rome is big.\n\nSo, where is Lima?<|im_end|>\n<|im_start|>assistant\n",
            " where is Lima?",
        ),
        (" \n", "\n"),
    ],
)
def test_the_question_is_found_in_a_new_prompt(tiny, prompt, question):
    tokens = Tokens(tiny("llama")[0])
    [ids] = tokens.encode([prompt])
    assert tokens.decode([ids[at] for at in question_tokens(tokens, ids)]) == question


def test_ask_and_predict_agree_on_whether_a_wrong_answer_was_known(folder, toy):
    detector, reply = (
        Detector.load(folder, toy),
        ask(folder, QUESTIONS[0], model=toy, error_rate=1, steer=False),
    )
    prompt, answer = detector.frame(QUESTIONS[0]), reply.answer or reply.withheld
    [row] = detector.predict_many([prompt], [answer], if_wrong=True).to_dict("records")
    assert reply.hk_plus_if_wrong == pytest.approx(row["hk_plus_if_wrong"], abs=1e-4)
    assert row["hk_plus_if_wrong"] == pytest.approx(row["hk_plus"] / (1 - row["correct"]), abs=1e-4)
    assert repr(detector).startswith("<Detector for ")


def as_table(predictions):
    return [list(each.values()) for each in predictions]


@pytest.mark.parametrize(
    "options", [{"use_cache": False}, {"prefill_chunk_size": 7}, {"prefill_chunk_size": 1}]
)
def test_watching_does_not_depend_on_how_generate_cuts_its_passes(folder, plain, options):
    model, tokenizer = plain
    detector = Detector.load(folder, model)
    prompt = detector.frame(QUESTIONS[0])
    inputs = tokenizer(tokenizer.bos_token + prompt, return_tensors="pt")
    with detector.watching() as watch:
        said = model.generate(**inputs, max_new_tokens=3, do_sample=False, pad_token_id=0, **options)
        with pytest.raises(WackError, match="Only greedy decoding and sampling"):
            model.generate(**inputs, max_new_tokens=3, prompt_lookup_num_tokens=2)
    assert_same_questions(watch._features(), detector, [prompt])
    assert watch.before[0] == pytest.approx(detector.predict(prompt), abs=2e-3)
    assert watch.after[0] == pytest.approx(detector.predict(prompt, said[0, -3:-2]), abs=2e-3)


def test_a_right_padded_batch_is_read_at_its_last_real_tokens_and_not_generated_from(folder, plain):
    model, tokenizer = plain
    detector = Detector.load(folder, model)
    prompts = [detector.frame(question) for question in (QUESTIONS[0], "Which colour?")]
    texts = [tokenizer.bos_token + prompt for prompt in prompts]
    inputs = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
    expected = detector.predict_many(prompts, familiar=True).drop(columns="familiar")
    with detector.watching() as watch:
        for given in (inputs, {"input_ids": inputs["input_ids"]}):
            model(**given)
            np.testing.assert_allclose(as_table(watch.before), expected, atol=2e-3)
            read = watch._features()
            with pytest.raises(WackError, match='padding_side="left"'):
                model.generate(**given, max_new_tokens=2)
        with pytest.raises(WackError, match="logits_to_keep"):
            model(**inputs, logits_to_keep=1)
    assert_same_questions(read, detector, prompts)


def test_the_weights_are_read_again_only_after_a_change(folder, plain, monkeypatch):
    model, _ = plain
    detector, reads, read_all = Detector.load(folder, model), [], fingerprints._read_all
    prompt = detector.frame(QUESTIONS[0])

    def counting(tensors, rounded):
        reads.append(len(tensors) > 10)  # and not the one sample by which a change is noticed
        return read_all(tensors, rounded)

    monkeypatch.setattr(fingerprints, "_read_all", counting)
    detector.predict(prompt)
    with Steering({"blocks.0.hook_resid_post": torch.ones(32)}).applied(model):
        detector.predict(prompt, "red")
    assert not any(reads)
    with torch.no_grad():
        model.lm_head.weight += 0
    detector.predict(prompt)
    assert any(reads)


def test_a_float16_runs_detector_loads_its_own_model(toy_folder, toy_questions, tmp_path):
    options = {"questions": toy_questions, "limit": 100, "settings": ["typos"], "dtype": "float16"}
    with Run(tmp_path, model=toy_folder, **options) as run:
        run.label()
    reply = ask(tmp_path, QUESTIONS[0], error_rate=1)
    detector = Detector.load(tmp_path)
    assert detector.workers.identity["dtype"] == "float16"
    assert detector.predict(detector.frame(QUESTIONS[0])) == pytest.approx(reply.probabilities, abs=0.02)


def test_a_detector_that_was_shipped_alone_is_trusted(folder, toy, tmp_path):
    for name in ("detector.safetensors", "router.json"):
        shutil.copy(folder / name, tmp_path)
    assert ask(tmp_path, QUESTIONS, model=toy, error_rate=1) == ask(
        folder, QUESTIONS, model=toy, error_rate=1
    )


def test_a_model_that_changes_after_loading_is_refused(folder, plain):
    model, _ = plain
    detector = Detector.load(folder, model)
    prompt, mlp = detector.frame(QUESTIONS[0]), model.model.layers[0].mlp
    expected = detector.predict(prompt)
    with mlp.register_forward_hook(lambda *_: None):
        assert detector.predict(prompt) == pytest.approx(expected, abs=1e-4)
    with mlp.register_forward_hook(lambda _, __, out: 2 * out), pytest.raises(WackError, match="your hook"):
        detector.predict(prompt)
    with torch.no_grad():
        mlp.up_proj.weight[3] = 0
    with pytest.raises(WackError, match="other weights"):
        detector.predict(prompt)


def test_a_new_process_gives_the_same_probabilities(folder, toy):
    code = "import json, sys, probes\n"
    code += "print(json.dumps(probes.Detector.load(sys.argv[1]).predict(sys.argv[2], 'red')))"
    detector = Detector.load(folder, toy)
    prompt = detector.frame(QUESTIONS[0])
    done = subprocess.run(
        [sys.executable, "-c", code, folder, prompt],
        capture_output=True,
        check=True,
        cwd=Path(__file__).parents[2],
    )
    assert json.loads(done.stdout) == pytest.approx(detector.predict(prompt, "red"), abs=1e-5)


def test_other_models_and_other_processing_are_refused_by_name(folder, tiny, toy_folder, tmp_path):
    with pytest.raises(WackError, match=r"made for .*toy, and .*llama\d* has other weights"):
        Detector.load(folder, tiny("llama")[0])
    processed = load_model(toy_folder, device="cpu")
    processed.enable_compatibility_mode(disable_warnings=True)
    with pytest.raises(WackError, match="has processed weights in place of unprocessed"):
        Detector.load(folder, processed)
    with pytest.raises(WackError, match="no detector for nope"):
        Detector.load(folder, setting="nope")
    with pytest.raises(WackError, match="probe-sweep"):
        Detector.load(tmp_path)
