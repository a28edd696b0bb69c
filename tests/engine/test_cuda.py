"""What only a real GPU can show. Nothing here downloads."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from experiments import Compute, probe_sweep, train_repair
from probes import Detector, Steering, sweep
from tests import toys
from tests.devices.jobs import run_jobs
from wack_lens import collect_cache, label, load_model, load_questions
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_the_gpu_gives_the_cpus_labels_states_and_probes(toy, toy_folder, toy_questions, device):
    model = load_model(toy_folder, device=device, dtype="float32")
    assert Engine(model).path_for(200) == "packed"
    questions = load_questions(toy_questions, limit=200)
    ours, theirs = (label(held, questions, "typos") for held in (model, toy))
    assert [row.label for row in ours] == [row.label for row in theirs]
    prompts = [question.question for question in questions]
    with collect_cache(model, prompts) as found, collect_cache(toy, prompts) as expected:
        torch.testing.assert_close(found["resid_post", 1], expected["resid_post", 1], rtol=1e-3, atol=1e-3)
        classes = [question.relation for question in questions]
        on_gpu, on_cpu = (
            sweep(found, classes, device=where, reader=None).curves()["mean"] for where in ("cuda", "cpu")
        )
        assert on_gpu.tolist() == pytest.approx(on_cpu.tolist(), abs=0.02)


def test_bfloat16_is_packed_and_its_logits_are_float32(toy, toy_folder):
    engine, requests = (
        Engine(load_model(toy_folder, device="cuda", dtype="bfloat16")),
        [Request([1, 2, 3], 1)],
    )
    [[found]], [[expected]] = (e.decode(requests) for e in (engine, Engine(toy)))
    assert (list(engine.paths), found.tokens) == (["packed"], expected.tokens)
    assert engine.adapter.lens(torch.ones(1, 32)).dtype == torch.float32


@pytest.mark.parametrize("architecture", toys.CONFIGS)
def test_batches_equal_hugging_face_one_prompt_at_a_time(architecture, toy_folder, tmp_path):
    plain = toys.save_random(architecture, tmp_path, tokenizer=toy_folder)
    prompts = [[5, 6, 7, 8, 9], [5, 6, 10], [11, 12], [5, 6, 7, 8, 9, *range(20, 60)]]
    requests, paths, found = [Request(prompt, 3, n_samples=2) for prompt in prompts], [], {}
    for device, dtype in (("cpu", "float32"), ("cuda", "bfloat16"), ("cuda", "float32")):
        engine = Engine(load_model(tmp_path, device=device, dtype=dtype))
        found[device, dtype] = engine.decode(requests)
        paths.append(set(engine.paths))
    assert paths[0] == paths[1] == paths[2]
    for prompt, (greedy, *_) in zip(prompts, found["cuda", "float32"], strict=True):
        logits = plain(torch.tensor([prompt + greedy.tokens[:-1]])).logits[0, len(prompt) - 1 :]
        best = logits.log_softmax(-1).max(-1)
        assert greedy.tokens == best.indices.tolist()
        assert greedy.logprobs == pytest.approx(best.values.tolist(), abs=1e-3)


def test_the_main_job_ask_spans_and_patching_give_the_cpus_results(toy_folder, toy_questions, tmp_path):
    found, expected = (
        run_jobs(toy_folder, toy_questions, tmp_path / str(number), device, load_in_float32)
        for number, device in enumerate(("cuda", "cpu"))
    )
    assert (found["paths"], found["labels"]) == (["packed"], expected["labels"])
    for name in ("accuracies", "replies", "spans", "pattern", "patches"):
        assert found[name] == pytest.approx(expected[name], abs=0.03), name


def load_in_float32(name, **options):
    return load_model(name, **options | {"dtype": "float32"})


def test_a_bfloat16_run_guards_and_repairs_a_plain_model(toy_folder, toy_questions, tmp_path):
    compute = Compute(device="cuda")
    probe_sweep(
        tmp_path, compute=compute, model=toy_folder, questions=toy_questions, settings="typos", reader="none"
    )
    repair = train_repair(tmp_path, steps=30, compute=compute)
    plain = AutoModelForCausalLM.from_pretrained(toy_folder, dtype=torch.bfloat16).cuda()
    detector = Detector.load(tmp_path, plain)
    prompt = detector.frame("Which colour does it have?")
    tokens = torch.tensor(Engine(plain).tokens.encode([prompt])).cuda()
    with detector.watching() as watch:
        plain.generate(tokens, max_new_tokens=2, do_sample=False)
    assert watch.before[0]["correct"] == pytest.approx(detector.predict(prompt)["correct"], abs=0.05)
    unedited = plain(tokens).logits
    for remedy in (repair, Steering.load(tmp_path, model=plain)):
        with remedy.applied(plain, force=True):
            assert not torch.equal(plain(tokens).logits, unedited)
    assert torch.equal(plain(tokens).logits, unedited)


def test_running_out_of_gpu_memory_halves_the_batch(toy_folder, tmp_path):
    toys.save_random("llama", tmp_path, tokenizer=toy_folder)
    model = load_model(tmp_path, device="cuda", dtype="float32")
    requests = [Request([number, number + 1], 1) for number in range(4000)]  # whose logits take 800 MB
    expected = Engine(model, 256).decode(requests)
    engine = Engine(model, 8192)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        found = engine.decode(requests)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.budget.per_pass < 8192
    assert [a.logprobs[0] for (a,) in found] == pytest.approx([a.logprobs[0] for (a,) in expected], abs=1e-3)
