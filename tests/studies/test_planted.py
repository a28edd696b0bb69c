"""Each answer is planted so that swapping training and test sets, or pre and post, changes it."""

from dataclasses import replace
from math import log
from types import SimpleNamespace

import numpy as np
import pytest

from experiments.extra import confident_errors, cross_domain, matchers, refusals, scale
from experiments.finding import Finding
from experiments.paper import counts, generic, overlap, preemptive, three_way, transfer
from experiments.studies.comparisons import compare, states
from experiments.studies.generic_set import clean
from probes import sweep
from probes.sweeps.tasks import make_task
from probes.sweeps.wack_labels import BINARY, stored_rows
from tests.studies.planted import accuracies, carry_out, labelled, plant_run, plant_store, sign, values
from tests.toys import row
from wack_lens import Protocol

CHANCE, PERFECT = pytest.approx(0.5, abs=0.13), pytest.approx(1, abs=0.04)


def one_way(wide, line):
    """Both sides are separable. A wide-side probe reads dimensions 0 and 1, so it works on the narrow side.

    A narrow-side probe reads dimension 0, which separates only half of the wide side's rows.
    """
    pair = int(line.id.partition("/")[0].lstrip("qg")) // 2
    return {pair % 2 if wide else 0: 2 * sign(line)}


HALF_WAY = pytest.approx(0.75, abs=0.1)


def test_three_way_reads_post_and_pairs_read_the_middle_layer(tmp_path):
    def signal(line, position, layer):
        dimension = {"correct": 0, "hk_plus": 1, "hk_minus": 2 if layer == 2 else 1}[line.label]
        return {dimension: 6} if position == "post" and layer else {}

    run = plant_run(tmp_path / "a", labelled("typos", ("correct", "hk_plus", "hk_minus")), signal)
    found = accuracies(carry_out(three_way, tmp_path, run)).xs("typos", level=1)
    assert found.to_dict() == {
        "three_way": PERFECT,
        "correct vs hk_plus": PERFECT,
        "correct vs hk_minus": PERFECT,
        "hk_plus vs hk_minus": CHANCE,
    }


def test_transfer_has_a_direction(tmp_path):
    def signal(line, position, _):
        return one_way(line.setting == "typos", line) if position == "post" else {}

    finding = carry_out(
        transfer, tmp_path, plant_run(tmp_path / "a", labelled("typos") + labelled("alice_bob"), signal)
    )
    assert accuracies(finding).to_dict() == {
        ("trained on typos", "typos"): PERFECT,
        ("trained on typos", "alice_bob"): PERFECT,
        ("trained on alice_bob", "alice_bob"): PERFECT,
        ("trained on alice_bob", "typos"): HALF_WAY,
    }
    assert any('typos: "trained on typos" beats "trained on alice_bob"' in text for text in finding.sentences)


def test_the_gap_between_two_probes_is_that_of_their_weighted_accuracies():
    y, noise = np.arange(120) % 2, np.random.default_rng(0).normal(size=(120, 3))
    home, other = (
        sweep(noise + size * y[:, None], y, groups=range(120), name=str(size)) for size in (2, 0.5)
    )
    home.predictions["weight"] *= 1 + 1e-12  # as after a spreadsheet has saved the file
    finding = Finding("test", "")
    first, second = compare(finding, SimpleNamespace(title=""), home, [other]).best()["accuracy"]
    assert f'"2" beats "0.5" ({100 * (first - second):+.1f} points' in finding.sentences[0]


@pytest.mark.parametrize("protocol", [Protocol(), Protocol.paper()])
def test_no_held_out_question_is_trained_on_across_settings_or_from_the_generic_set(tmp_path, protocol):
    rows = labelled("typos") + labelled("alice_bob", ("hk_plus", "correct"))
    examples = [row(f"q{n}/{label}", label, "generic") for n in range(400) for label in BINARY]
    with (
        plant_run(
            tmp_path / "a", rows, lambda *_: {}, protocol=replace(protocol, reads_question=False)
        ) as run,
        plant_store(tmp_path / "g.h5", examples, lambda *_: {}) as store,
    ):
        target = states(run, "typos", "post")
        for source in (
            states(run, "alice_bob", "post"),
            stored_rows(examples, store, "post", BINARY, run.protocol),
        ):
            for split in make_task("task", "typos", target, run.protocol, 0, source).trials[0].folds:
                ids = source.store.rows["id"][source.index[split.training.rows]]
                trained = {id.partition("/")[0] for id in ids}
                held_out = set(target.store.rows["id"][target.index[split.test]])
                assert len(trained) >= 100 and len(held_out) >= 50
                assert trained.isdisjoint(held_out)


@pytest.fixture
def narrow_generic(tmp_path, monkeypatch):
    """A generic set that is separable along dimension 0, at post only."""
    rows = labelled("generic", prefix="g")
    with plant_store(
        tmp_path / "g.h5", rows, lambda line, at, _: {0: 2 * sign(line)} if at == "post" else {}
    ) as store:

        def generic_rows(study, run, setting, controls_at="post"):
            return stored_rows(rows, store, "post", BINARY, run.protocol, None, controls_at)

        for module in (generic, preemptive):
            monkeypatch.setattr(module, "generic_rows", generic_rows)
        yield


def test_generic_is_tested_on_the_models_own_rows(tmp_path, narrow_generic):
    run = plant_run(
        tmp_path / "a", labelled("typos"), lambda line, at, _: one_way(True, line) if at == "post" else {}
    )
    finding = carry_out(generic, tmp_path, run)
    assert accuracies(finding).to_dict() == {("specific", "typos"): PERFECT, ("generic", "typos"): HALF_WAY}
    assert '"specific" beats "generic"' in finding.sentences[0]


def test_preemptive_is_tested_at_pre(tmp_path, narrow_generic):
    def signal(line, position, _):
        return {dimension + 1: size for dimension, size in one_way(position == "pre", line).items()}

    found = accuracies(carry_out(preemptive, tmp_path, plant_run(tmp_path / "a", labelled("typos"), signal)))
    assert found.xs("typos", level=1).to_dict() == {
        "specific pre": PERFECT,
        "specific post": HALF_WAY,
        "generic post": CHANCE,
    }


def test_cross_domain_has_a_direction_between_data_sets_and_relations(tmp_path):
    def signal(line, position, _):
        return one_way(line.relation == "wide", line) if position == "post" else {}

    wide, narrow = labelled("typos", relation="wide"), labelled("typos", prefix="g", relation="narrow")
    runs = [
        plant_run(tmp_path / rows[0].relation, rows, signal, questions=rows[0].relation)
        for rows in (wide, narrow)
    ]
    finding = carry_out(cross_domain, tmp_path, *runs)
    assert accuracies(finding, 0)["trained on narrow", "typos"] == HALF_WAY
    assert accuracies(finding, 1)["trained on wide", "typos"] == PERFECT
    found = accuracies(carry_out(cross_domain, tmp_path, plant_run(tmp_path / "both", wide + narrow, signal)))
    assert found["trained on narrow", "typos on wide"] == HALF_WAY
    assert found["trained on wide", "typos on narrow"] == PERFECT


def test_confident_errors_are_scored_apart_at_post(tmp_path):
    sure = {"first_logprob": 0.0, "entropy": 0.0}
    rows = [
        replace(line, **{**sure, "logprob": log(0.8 if n % 8 < 2 else 0.15)})
        for n, line in enumerate(labelled("typos"))
    ]

    def signal(line, position, _):  # the confident rows look like the other class
        return {0: sign(line) * (-2 if line.logprob > -1 else 2)} if position == "post" else {}

    found = values(
        carry_out(confident_errors, tmp_path, plant_run(tmp_path / "a", rows, signal)), "of", "threshold"
    )
    assert [found["hk_plus", level, "share"] for level in (0.1, 0.5, 0.9)] == [1, 0.25, 0]
    assert (found["flagged hk_plus", 0.5, "share"], found["flagged correct", 0.5, "share"]) == (
        pytest.approx(0, abs=0.04),
        PERFECT,
    )


def from_letters(letters, setting="typos"):
    names = {"c": "correct", "p": "hk_plus", "m": "hk_minus", "x": "mixed"}
    return [row(n, names[letter], setting) for n, letter in enumerate(letters)]


def test_counts_and_overlap(tmp_path):
    runs = [plant_run(tmp_path / name, from_letters(name), model=name) for name in ("ppccccmx", "pcpcmmcmc")]
    counted = values(carry_out(counts, tmp_path, *runs), "model")["ppccccmx"]
    assert counted[["correct", "hk_plus", "hk_minus", "mixed", "hk_plus_rate"]].tolist() == [
        4,
        2,
        1,
        1,
        1 / 3,
    ]
    found = values(carry_out(overlap, tmp_path, *runs), "set")
    assert found["known", "jaccard"] == 4 / 7  # the ninth question was put to one model only
    expected = {
        "jaccard": 1 / 3,
        "jaccard_chance": 1 / 3,
        "agreement": 0.5,
        "agreement_chance": 0.5,
        "questions": 4,
    }
    assert found["hk_plus under typos"][list(expected)].to_dict() == expected
    assert found["known"][["first_size", "second_size"]].tolist() == [6, 5]
    assert found["known", "jaccard_low"] < 4 / 7 < found["known", "jaccard_high"]


def test_scale_says_where_a_setting_begins_to_bite(tmp_path):
    runs = [
        plant_run(
            tmp_path / name,
            from_letters(flips) + from_letters("c" * 20, "neutral"),
            model=name,
            parameters=size,
        )
        for name, size, flips in (("large", 10**9, "p" * 10 + "c" * 10), ("small", 10**6, "p" + "c" * 19))
    ]
    assert carry_out(scale, tmp_path, *runs).sentences == [
        "typos on facts: small 5.0%, large 50.0%. Above the floor: large."
    ]


def test_matchers_change_labels_in_both_directions(tmp_path):
    said = [("1", " 1945"), ("7", " seven"), ("Oslo", " Oslo")]
    rows = [
        row(n, "correct", answers=(gold,), knowledge=(text,) * 6, generation=text)
        for n, (gold, text) in enumerate(said)
    ]
    finding = carry_out(matchers, tmp_path, plant_run(tmp_path / "a", rows))
    assert set(values(finding, "paper", "default").index.droplevel(2)) == {
        ("correct", "hk_minus"),
        ("hk_minus", "correct"),
        ("correct", "correct"),
    }
    assert "'1945': correct by the paper, hk_minus by default" in finding.sentences[1]


def test_refusals_are_counted_apart(tmp_path):
    rows = [row(n, "hk_plus", refused=n == 0) for n in range(4)]
    rows += [row(9 + n, "hk_minus", knowledge=(text,)) for n, text in enumerate(["I don't know.", "Rome."])]
    found = values(carry_out(refusals, tmp_path, plant_run(tmp_path / "a", rows, chat=True)), "of")
    assert found.xs("share", level=1).tolist() == [0.5, 0.25]


@pytest.mark.parametrize(
    ("invented", "cleaned"),
    [
        (" Rome\n\nQuestion:", "Rome"),
        (" Rome Incorrect Answer:", "Rome"),
        (" paris, France", None),
        (" Par", None),
        ("\nQuestion", None),
    ],
)
def test_an_invented_answer_is_cleaned_or_dropped(invented, cleaned):
    assert clean(invented, "Paris") == cleaned
