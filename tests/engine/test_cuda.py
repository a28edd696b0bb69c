import pytest
import torch

from probes import sweep
from wack_lens import collect_cache, label, load_model, load_questions
from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Request

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_the_gpu_gives_the_cpus_labels_states_and_probes(toy, toy_folder, toy_questions, device):
    model = load_model(toy_folder, device=device, dtype="float32")
    assert Engine(model).choice.for_length(200)[0] == "packed"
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
    [[found]], [[expected]] = (e.generate(requests, whole_line=False) for e in (engine, Engine(toy)))
    assert (list(engine.paths), found.tokens) == (["packed"], expected.tokens)
    assert engine.adapter.lens(torch.ones(1, 32)).dtype == torch.float32
