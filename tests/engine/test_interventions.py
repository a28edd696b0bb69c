"""Named positions, interventions and patching, against plain TransformerLens hooks one prompt at a time."""

import numpy as np
import pytest
import torch

from wack_lens import Intervention, Question, WackError, collect_cache, label, patch, score_answers
from wack_lens.engine.core import Engine

SOURCES = ["The capital of France is", "We all know that Italy has its capital in"]
TARGETS = ["The capital of New Zealand is", "Peru has its capital in"]
ANSWERS = [" Paris", " Rome or so"]
PLACES = {"land": ["New Zealand", "Peru"]}, {"land": ["France", "Italy"]}
ARCHITECTURES = ["llama", "gpt2", "qwen3", "neox", "gemma2", "mixtral", "gemma4", "bloom"]


def tokens_of(model, prompt, answer=""):
    ids = model.to_tokens(prompt)[0].tolist()
    return ids, model.tokenizer.encode(answer, add_special_tokens=False)


def index_of(model, prompt, part):
    return len(tokens_of(model, prompt[: prompt.index(part) + len(part)])[0]) - 1


@torch.no_grad()
def plain_logprob(model, prompt, answer, hooks=()):
    ids, said = tokens_of(model, prompt, answer)
    logits = model.run_with_hooks(torch.tensor([ids + said]), fwd_hooks=list(hooks))[0, len(ids) - 1 : -1]
    return float(logits.log_softmax(-1)[range(len(said)), said].sum())


@torch.no_grad()
def check_patching(model, hooks, layers):
    table = patch(
        model,
        SOURCES,
        TARGETS,
        ANSWERS,
        hooks=hooks,
        layers=layers,
        positions=[PLACES[0], "last"],
        source_positions=PLACES[1],
    )
    caches = [model.run_with_cache(source)[1] for source in SOURCES]
    for line in table.itertuples():
        source, target, answer = SOURCES[line.pair], TARGETS[line.pair], ANSWERS[line.pair]
        name = f"blocks.{line.layer}.{'attn.' * (line.hook in 'zv')}hook_{line.hook}"
        here, there = (
            index_of(model, prompt, prompt if line.position == "last" else places["land"][line.pair])
            for prompt, places in zip((target, source), PLACES, strict=True)
        )
        head = slice(None) if line.hook not in "zv" else line.head

        def put(value, hook, here=here, head=head, state=caches[line.pair][name][0, there]):
            value = value.clone()
            value[0, here, head] = state[head]
            return value

        assert line.logprob == pytest.approx(plain_logprob(model, target, answer, [(name, put)]), abs=1e-4), (
            line
        )
    first = table.iloc[0]
    gap = plain_logprob(model, SOURCES[0], ANSWERS[0]) - plain_logprob(model, TARGETS[0], ANSWERS[0])
    assert first["recovered"] == pytest.approx((first["logprob"] - first["target_logprob"]) / gap, abs=1e-3)
    return table


@pytest.mark.models
def test_patching_gpt2(gpt2):
    table = check_patching(gpt2, ["resid_post", "mlp_out"], [0, 6, 11])
    assert table.query("pair == 0 and hook == 'resid_post' and layer == 11")[
        "recovered"
    ].tolist() == pytest.approx([0, 1], abs=1e-3)
    assert table["token"][:2].tolist() == [" Zealand", " is"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_patching_tiny_models(tiny, architecture):
    model = tiny(architecture)[0]
    inner = ["z", "v"] if architecture in ("llama", "gpt2", "neox") else []
    check_patching(model, ["resid_pre", "attn_out", "mlp_out", *inner], None)


def test_only_what_lies_downstream_of_a_patch_is_computed(tiny):
    model, tokens = tiny("gemma2")[0], [0, 0]
    patch(model, [[1, 2]], [[1, 3]], [7])  # the trials
    options = {"hooks": "mlp_out", "layers": 1, "positions": "all"}

    def count(layer):
        def add(module, args):
            tokens[layer] += args[0].shape[:2].numel()

        add.__module__ = "wack_lens"  # so that it is not taken for a user's hook, which changes the path
        return model.blocks[layer].mlp.register_forward_pre_hook(add)

    with count(0), count(1):
        table = patch(model, [[1, 2, 3, 4, 5, 6]], [[1, 2, 9, 4, 5, 6]], [7], **options)
    assert (
        tokens[1] - tokens[0] == 4 + 3 + 2 + 1 + 4
    )  # the four patches that differ, and the trial of resuming
    assert (table["logprob"] == table["target_logprob"]).tolist()[:2] == [True, True]


def ioi(count=12):
    """Wang et al. 2022. In the source the repeated name is the other one, which flips the answer."""
    names, rng = ["Mary", "John", "Tom", "James", "Dan", "Amy", "Paul", "Sarah"], np.random.default_rng(0)
    frame = "When {} and {} went to the {}, {} gave a drink to"
    for number in range(count):
        receiver, giver, *others = rng.choice(names, 5, replace=False)
        place, order = rng.choice(["store", "park", "school"]), 1 if number % 2 else -1
        yield (
            frame.format(*[receiver, giver][::order], place, giver),
            frame.format(*others[:2], place, others[2]),
            f" {receiver}",
        )


def test_the_published_name_movers_are_found(gpt2):
    clean, corrupt, answers = zip(*ioi(), strict=True)
    exact, screened = (
        patch(gpt2, clean, corrupt, answers, hooks="z", method=method)
        .assign(effect=lambda table: table["logprob"] - table["target_logprob"])
        .groupby(["layer", "head"])["effect"]
        .mean()
        for method in ("exact", "attribution")
    )
    for effects in (exact, screened):
        assert {(9, 9), (9, 6)} <= set(effects.nlargest(3).index)
        assert {(10, 7), (11, 10)} == set(effects.nsmallest(2).index)
    assert exact[9, 6] > 0 > exact[11, 10]
    assert exact.corr(screened) > 0.95


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize("kind", ["add", "replace", "scale", "mean_ablate", "project_out"])
def test_each_intervention_in_collecting_and_scoring(tiny, architecture, kind):
    model, name = tiny(architecture)[0], "blocks.0.attn.hook_z"
    vector = torch.randn(8, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        spans = [[index_of(model, TARGETS[0], part) for part in ("New", "Zealand")]]
        spans.append(list(range(len(Engine(model).tokens.bos), index_of(model, TARGETS[1], "Peru") + 1)))
        mean = torch.cat(
            [model.run_with_cache(t)[1][name][0, s, 2] for t, s in zip(TARGETS, spans, strict=True)]
        ).mean(0)
    change = {
        "add": lambda x: x + vector,
        "replace": lambda x: vector,
        "scale": lambda x: -2 * x,
        "mean_ablate": lambda x: mean,
        "project_out": lambda x: x - (x @ vector)[:, None] * vector / vector.square().sum(),
    }[kind]
    value = {"scale": -2, "mean_ablate": None}.get(kind, vector)
    options = {"interventions": Intervention(kind, "z", 0, value, head=2, position="land")}
    scores = score_answers(model, TARGETS, ANSWERS, positions=PLACES[0], **options)
    with collect_cache(model, TARGETS, positions=[PLACES[0], "last"], **options) as store, torch.no_grad():
        assert store.info["interventions"][0]["kind"] == kind
        for number, (target, span) in enumerate(zip(TARGETS, spans, strict=True)):

            def edit(states, hook, span=span):
                states = states.clone()
                states[0, span, 2] = change(states[0, span, 2])
                return states

            assert scores[number] == pytest.approx(
                plain_logprob(model, target, ANSWERS[number], [(name, edit)]), abs=1e-4
            )
            with model.hooks([(name, edit)]):
                expected = model.run_with_cache(target)[1]["blocks.1.hook_resid_post"][0, [span[-1], -1]]
            torch.testing.assert_close(store["resid_post", 1][number], expected, rtol=1e-3, atol=1e-3)


def test_labelling_under_an_intervention_stays_packed_and_equals_hooks(tiny, recwarn):
    model, questions = tiny("llama")[0], [Question("Why so?", "red"), Question("And how?", "blue")]
    options = {"neutral": False, "answer_all": True}
    ablated = label(
        model, questions, "typos", interventions=Intervention("scale", "mlp_out", 0, 0), **options
    )
    assert not [note for note in recwarn if "path" in str(note.message)]
    with model.hooks([("blocks.0.hook_mlp_out", lambda value, hook: 0 * value)]):
        hooked = label(model, questions, "typos", **options)
    plain = label(model, questions, "typos", **options)
    assert [(r.knowledge, r.tokens) for r in ablated] == [(r.knowledge, r.tokens) for r in hooked]
    assert ablated[0].tokens != plain[0].tokens


def test_a_store_is_not_reused_under_another_intervention(toy, tmp_path):
    def collect(factor):
        edits = None if factor is None else Intervention("scale", "mlp_out", 0, factor)
        collect_cache(toy, ["Why?"], tmp_path / "a.h5", interventions=edits).close()

    collect(2)
    collect(2)
    for other in (None, 3):
        with pytest.raises(WackError, match="differs in its interventions"):
            collect(other)


@pytest.mark.models
@pytest.mark.parametrize(("pool", "expected"), [("first", [4]), ("last", [5]), ("mean", [4, 5])])
def test_a_place_is_a_substring_a_range_of_characters_or_token_indices(gpt2, pool, expected):
    places = ["New Zealand", (15, 26), [4, 5]]
    with collect_cache(gpt2, TARGETS[:1] * 3, layers=2, positions={"land": places}, pool=pool) as store:
        found = store["resid_post", 2, "land"]
    state = gpt2.run_with_cache(TARGETS[0])[1]["blocks.2.hook_resid_post"][0, expected].mean(0).detach()
    torch.testing.assert_close(found, state.expand_as(found), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (
            lambda m: collect_cache(m, TARGETS, positions={"land": ["New", "Chile"]}),
            "Prompt 1 .* does not hold",
        ),
        (lambda m: collect_cache(m, TARGETS, positions={"land": ["New", "it"]}), "Prompt 1 .* ambiguous"),
        (lambda m: collect_cache(m, TARGETS, positions={"land": ["New"]}), "fewer places of land"),
        (lambda m: collect_cache(m, TARGETS, positions={"land": [(0, 99)] * 2}), "has 29 characters"),
        (
            lambda m: patch(m, SOURCES, TARGETS, ANSWERS, positions="all"),
            "Source 0 has 6 tokens and target 0",
        ),
        (lambda m: patch(m, SOURCES, TARGETS, ANSWERS[:1]), "1 answers for 2"),
        (lambda m: patch(m, SOURCES, TARGETS, ["", " a"]), "Target 0 has the answer ''"),
        (lambda m: patch(m, SOURCES, TARGETS, ANSWERS, hooks="pattern"), "cannot be patched"),
        (
            lambda m: score_answers(m, ["a"], ["b"], interventions=Intervention("add", "z", 0, [1, 2])),
            "shape",
        ),
        (
            lambda m: score_answers(m, ["a"], ["b"], interventions=Intervention("scale", "z", 0, 0, head=9)),
            "no head 9",
        ),
        (
            lambda m: score_answers(
                m, ["a"], ["b"], interventions=Intervention("scale", "z", 0, 0, position="x")
            ),
            "no position 'x'",
        ),
    ],
)
def test_bad_arguments_are_named(tiny, call, said):
    with pytest.raises(WackError, match=said):
        call(tiny("llama")[0])
