import shutil
import warnings
from dataclasses import replace

import pandas as pd
import pytest
import torch

from probes import SpanDetector
from probes.spans.answers import EncodedAnswer, words_of
from probes.spans.detector import sample_to_check
from probes.spans.entailment import ensemble
from probes.spans.entailment.backend import EntailmentBackend
from probes.spans.entailment.encoder import Encoder
from probes.spans.entailment.ensemble import NetworkInput
from probes.spans.scope import Scope
from probes.spans.tagger import Rule
from taxonomy import Span, score, write_samples
from tests.spans.planted import make_samples
from wack_lens import WackError

CONTEXT = "The apple is here. The house is here. The stone is here.\nThe table is here. The chair is here."
ANSWER = "The chair is here. The table is 42. The house is here."


@pytest.fixture(scope="module", autouse=True)
def brief_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ensemble, "MIN_STEPS", 60)
        yield


@pytest.fixture(scope="module")
def model(tiny_entailment):
    return tiny_entailment()


@pytest.fixture(scope="module")
def detector(model):
    return SpanDetector.train(model, make_samples(), backend="entailment")


def test_planted_spans_are_found_and_typed_in_unseen_documents(detector):
    tested = [sample for sample in make_samples(seed=5) if sample.split == "test"]
    assert score(tested, detector.detect(tested)).typed.f1 > 0.9


def test_a_span_names_its_passage_and_survives_saving(detector, tmp_path):
    (span,) = detector.predict(CONTEXT, ANSWER)
    assert (span["text"], span["evidence"]) == ("42", "The table is here. The chair is here.")
    detector.save(tmp_path)
    assert SpanDetector.load(tmp_path).predict(CONTEXT, ANSWER) == detector.predict(CONTEXT, ANSWER)
    words = detector.predict(CONTEXT, ANSWER, output_format="tokens")
    assert [word["token"] for word in words if word["pred"]] == ["42"]


@pytest.mark.parametrize("answer", ["", " \n"])
def test_an_empty_answer_has_no_span(detector, answer):
    assert detector.predict("", answer) == detector.predict(CONTEXT, answer, output_format="tokens") == []


@pytest.mark.parametrize("family", ["DebertaV2", "Bert"])
def test_a_words_row_is_what_the_model_gives_for_its_pair_alone(tiny_entailment, family):
    backend = EntailmentBackend(tiny_entailment(family=family), [0], None)
    short, long = (sample_to_check(text, "The table is 42.", None) for text in ("The table.", CONTEXT))
    features = backend.encode([short, long])[0].features()
    inputs = backend.encoder.tokenizer("The table.", "The table is 42.", return_tensors="pt")
    output = backend.encoder.model(**inputs, output_hidden_states=True)
    expected = output.hidden_states[1][0, -6:-1]
    torch.testing.assert_close(features["states"].float(), expected, atol=0.02, rtol=0.01)
    torch.testing.assert_close(features["verdicts"], output.logits.log_softmax(-1)[:, [1, 2, 0]])


def test_answers_in_one_batch_do_not_see_each_other(detector):
    answers, network = detector.backend.encode(make_samples(2)), detector.tagger.scorer.members[0]
    alone = [network(NetworkInput.of([answer])) for answer in answers]
    for together, parts in zip(network(NetworkInput.of(answers)), zip(*alone, strict=True), strict=True):
        torch.testing.assert_close(together, torch.cat(parts), atol=1e-4, rtol=1e-4)


def test_only_new_or_damaged_answers_are_encoded_again(detector, tmp_path, monkeypatch):
    samples, counts, compute = make_samples(2), [], EntailmentBackend.compute
    monkeypatch.setattr(
        EntailmentBackend, "compute", lambda *given: counts.append(sum(map(len, given[1]))) or compute(*given)
    )
    in_memory, _, from_files = (detector.backend.encode(samples, at) for at in (None, tmp_path, tmp_path))
    for one, other in zip(in_memory, from_files, strict=True):
        torch.testing.assert_close(one.features(), other.features())
    min((tmp_path / "features").iterdir()).write_bytes(b"cut")
    detector.backend.encode([*samples, sample_to_check(CONTEXT, "The horse.", None)], tmp_path)
    EntailmentBackend(detector.backend.encoder, [1]).encode(samples, tmp_path)
    assert counts == [8, 8, 0, 2, 8]


def test_training_uses_this_back_end_unless_a_model_is_named(wack, model, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.spans.DEFAULT_ENCODER", str(model))
    write_samples(make_samples(12), tmp_path / "samples")
    output = wack("spans", "train", "--data", tmp_path / "samples", "--out", tmp_path).output
    assert "Chosen on validation rows: entailment." in output


def test_a_small_modality_is_seen_more_often_in_training():
    samples = make_samples(32) + make_samples(8, "markdown") + make_samples(1, "code")
    repeats = ensemble.balancing_repeats([EncodedAnswer(sample, words_of(sample), {}) for sample in samples])
    assert repeats.tolist() == [1] * 128 + [2] * 32 + [3] * 4


def test_each_genre_is_judged_by_its_own_rule(detector, tmp_path):
    assert list(detector.tagger.rules) == ["short prose"]
    silent_on_code = replace(detector.tagger, rules={"code": Rule(peak=99)})
    SpanDetector(detector.backend, silent_on_code, Scope()).save(tmp_path)
    prose = sample_to_check(CONTEXT, ANSWER, None)
    found = SpanDetector.load(tmp_path).detect([prose, prose.model_copy(update={"context_modality": "code"})])
    assert list(map(len, found)) == [1, 0]


def test_a_span_without_a_subcategory_teaches_only_its_category(detector):
    def untyped(sample):
        spans = [Span(start=span.start, end=span.end, category=span.category) for span in sample.labels]
        return sample.model_copy(update={"labels": spans})

    samples = [untyped(sample) if n % 8 < 4 else sample for n, sample in enumerate(make_samples(12))]
    assert detector.backend.fit(detector.backend.encode(samples), 0).pairs == detector.tagger.pairs


@pytest.mark.parametrize(
    ("context", "answer", "said"),
    [
        ("Die Brücke wurde 1932 eröffnet.", "Sie wurde später eröffnet.", "language 'de'"),
        ("def area(side):\n    return side * side", "area(2)", "modality 'code'"),
        ("# Bridge\n\nThe bridge opened in the spring.", "It opened.", "modality 'markdown'"),
    ],
)
def test_a_text_outside_the_training_data_gets_a_warning(detector, context, answer, said):
    with pytest.warns(UserWarning, match=said):
        detector.predict(context, answer)


def test_only_scoring_on_trained_contexts_gets_a_warning(detector):
    samples = make_samples(2)[4:]
    with warnings.catch_warnings(action="error"):
        detector.predict(samples[0].prompt, ANSWER)
    with pytest.warns(UserWarning, match="contexts of 4 of these 4 samples"):
        detector.detect(samples)


def test_bad_input_is_named(detector, model, tiny_entailment):
    for call, said in [
        (lambda: detector.predict(CONTEXT, "half \ud83d"), "in answer, character 6 .* lone surrogate"),
        (lambda: detector.predict(7, ANSWER), "a context is a text"),
        (lambda: detector.predict(CONTEXT, "is " * 120), "take 1.. tokens, and .* reads 96"),
        (lambda: Encoder(str(tiny_entailment(outputs=("good", "bad")))), "is no entailment model"),
        (lambda: EntailmentBackend(model, [2], None), "no layer 2"),
        (lambda: EntailmentBackend(model, None, 64), "takes no window"),
        (lambda: SpanDetector.train(model, make_samples(), backend="words"), "no back end 'words'"),
    ]:
        with pytest.raises(WackError, match=said):
            call()


def test_the_commands_serve_this_back_end_and_follow_a_moved_model(
    wack, tiny_entailment, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_entailment(), "model")
    write_samples(make_samples(), "samples")
    flags = ["--backend", "entailment", "--data", "samples"]
    assert wack("spans", "train", *flags, "--model", "model").exit_code == 0
    shutil.move("model", "moved")
    assert wack("spans", "train", *flags, "--model", "moved").exit_code == 0
    assert "options (seed)" in wack("spans", "train", *flags, "--model", "moved", "--seed", 1).output

    asked = ["spans", "detect", "--context", CONTEXT, "--answer", ANSWER]
    output = wack(*asked, "--model", "moved").output
    assert "Detector: runs/spans, trained on these samples: 120 prose" in output and "⟦42⟧" in output
    assert "another model's" in wack(*asked, "--model", tiny_entailment(seed=1)).output
    assert "leave out --workers" in wack(*asked, "--workers", 2).output
    assert "is not UTF-8" in wack(*asked, "--question", "caf\udce9").output

    assert wack("spans", "evaluate", *flags, "--model", "moved", "--detector", "runs/spans").exit_code == 0
    f1 = (
        pd.read_csv("runs/spans/scores.csv")
        .query("task == 'all' and level == 'span'")
        .set_index("method")["f1"]
    )
    assert min(f1["detector"], f1["words-only probe"]) > 0.9 > f1["entailment of the sentence"]


def test_evidence_stays_text_in_both_views(wack, detector, tmp_path, page):
    flag_all = replace(detector.tagger, rule=Rule(threshold=-99, peak=-99), rules={})
    SpanDetector(detector.backend, flag_all, detector.scope).save(tmp_path)
    context = "The table is here \x1b[31m</q><script>document.title=1</script>"
    flags = ["--context", context, "--answer", "The table is 42.", "--html", tmp_path / "s.html"]
    output = wack("spans", "detect", "--detector", tmp_path, *flags).output
    assert "42. ← The table is here" in output and "\x1b" not in output
    page.goto((tmp_path / "s.html").as_uri())
    assert (page.title(), page.text_content(".evidence q")) == ("Spans · wack-lens", context)


def test_examples_type_a_span_and_leave_it_where_it_is(detector, tiny_entailment, tmp_path):
    detector.save(tmp_path)
    loaded = SpanDetector.load(tmp_path, label_model=tiny_entailment(family="Bert"))
    (plain,) = loaded.predict(CONTEXT, ANSWER)
    labels = {"contradiction/a": "here", "contradiction/b": "here"}
    for name, other in ("ab", "ba"):
        examples = {f"contradiction/{name}": ["42"], f"contradiction/{other}": ["silver"]}
        assert loaded.predict(CONTEXT, ANSWER, labels=labels, examples=examples) == [
            plain | {"subcategory": name}
        ]
