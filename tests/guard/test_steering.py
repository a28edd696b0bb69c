import pytest
import torch

from probes import Steering
from probes.guard.repair.steering import candidates, random_directions
from tests.studies.planted import labelled, plant_store, sign
from wack_lens import WackError, generation

pytestmark = pytest.mark.models

PROMPT = "The Eiffel Tower is in the city of"
HOOK = "blocks.10.hook_resid_post"


def generate(model, prompt=PROMPT):
    tokens = model.to_tokens(prompt)
    return model.generate(tokens, max_new_tokens=3, do_sample=False, verbose=False)[
        0, tokens.shape[1] :
    ].tolist()


def towards(model, word):
    direction = model.W_U[:, model.to_single_token(word)].detach()
    return 300 * direction / direction.norm()


def test_strength_0_changes_nothing(gpt2):
    plain = gpt2(PROMPT)
    with Steering({HOOK: towards(gpt2, " Rome")}).applied(gpt2, strength=0):
        assert torch.equal(gpt2(PROMPT), plain)


def test_a_planted_direction_is_recovered_and_changes_the_answer(gpt2, tmp_path, monkeypatch):
    planted = towards(gpt2, " Rome")
    monkeypatch.setattr("tests.studies.planted.WIDTH", 768)
    monkeypatch.setattr("tests.studies.planted.HOOKS", [f"blocks.{n}.hook_resid_post" for n in (9, 10, 11)])
    rows, signal = labelled("typos", count=40), dict(enumerate(planted.tolist()))

    def only_correct(row, position, layer):
        return signal if (sign(row) < 0, position, layer) == (True, "pre", 1) else {}

    with plant_store(tmp_path / "typos.h5", rows, only_correct) as store:
        steering = Steering(candidates(store, rows)[0][0])
    assert list(steering.directions) == [HOOK]
    assert (steering.directions[HOOK] - planted).norm() < 0.05 * planted.norm()
    rome, plain = gpt2.to_single_token(" Rome"), generate(gpt2)
    with steering.applied(gpt2):
        steered = generate(gpt2)
    assert steered[0] == rome != plain[0]
    control = Steering(random_directions(steering.directions, 0))
    assert torch.isclose(control.directions[HOOK].norm(), steering.directions[HOOK].norm())
    with control.applied(gpt2):
        controlled = generate(gpt2)
    assert controlled[0] != rome

    edits = [[], steering.interventions, control.interventions]
    answers = generation.generate(gpt2, [PROMPT] * 3, 3, until="end", interventions=edits)
    assert [list(answer.emitted) for answer in answers] == [plain, steered, controlled]


@pytest.mark.parametrize("options", [{}, {"use_past_kv_cache": False}])
def test_a_hooked_models_generate_is_steered_from_the_prompts_last_token_on(gpt2, options):
    steering, seen = Steering({HOOK: towards(gpt2, " Rome") / 10}), []
    (expected,) = generation.generate(gpt2, [PROMPT], 3, until="end", interventions=steering.interventions)
    tokens = gpt2.to_tokens(PROMPT)
    with (
        steering.applied(gpt2),
        gpt2.unembed.register_forward_hook(lambda _, __, out: seen.append(out[0, -1])),
    ):
        gpt2.generate(tokens, max_new_tokens=3, do_sample=False, verbose=False, **options)
    found = [float(logits.log_softmax(-1).max()) for logits in seen]
    assert found == pytest.approx(expected.logprobs, abs=1e-3)


def test_a_list_of_texts_is_steered_at_each_ones_last_token(gpt2):
    texts = ["Rome is in", PROMPT]  # TransformerLens pads them on the right, and gives no mask
    with Steering({HOOK: towards(gpt2, " Rome")}).applied(gpt2):
        alone, together = gpt2(texts[0])[0], gpt2(texts)[0]
    torch.testing.assert_close(together[: len(alone)], alone, atol=1e-3, rtol=0)


def test_no_hook_is_left_after_an_exception_and_the_users_stay(gpt2):
    calls, plain = [], gpt2(PROMPT)
    gpt2.add_hook(HOOK, lambda value, hook: calls.append(1))
    try:
        with pytest.raises(KeyboardInterrupt), Steering({HOOK: towards(gpt2, " Rome")}).applied(gpt2):
            raise KeyboardInterrupt
        with pytest.raises(WackError, match="no hook point"):
            Steering({HOOK: torch.ones(768), "nope": torch.ones(768)}).applied(gpt2).__enter__()
        assert torch.equal(gpt2(PROMPT), plain)
        assert calls == [1]
    finally:
        gpt2.reset_hooks()
