"""The detector that the package ships, on its real model."""

import warnings
from pathlib import Path

import pytest

from probes import SpanDetector
from probes.embedding import PINNED_COMMITS
from probes.spans.detector import read_detector, sample_to_check
from probes.spans.entailment.encoder import Encoder
from taxonomy import Span, score
from training.span_samples import SHORT_ANSWERS, development_sources, short_answers

NORVIK = (
    "Norvik is a town on the north coast. Its mayor is Ada Lund. The population of Norvik is 41 thousand. "
    "The harbour opened in 1932."
)
SHOP = "Items can be returned within 30 days for a full refund. Shipping is free on orders over $50."
REFUND = "Can I get a full refund after 90 days?"


@pytest.fixture(scope="module")
def builtin():
    return SpanDetector.load("builtin", device="cpu")


def test_a_fresh_install_detects_and_says_what_it_was_trained_on(wack, builtin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        Encoder, "__init__", lambda self, *_, **__: vars(self).update(vars(builtin.backend.encoder))
    )
    asked = ["spans", "detect", "--context", "The bridge opened in 1932.", "--answer"]
    output = wack(*asked, "It opened in 1954.").output
    assert "Detector: builtin, trained on" in output and "ragtruth" in output
    assert "⟦1954⟧(contradiction/temporal" in output and "← The bridge opened in 1932." in output
    assert "0 wrong spans" in wack(*asked, "It opened in 1932.").output
    assert "Cannot read runs/spans" in wack(*asked, "It opened.", "--detector", "runs/spans").output


@pytest.mark.parametrize("modality", ["prose", "code", "markdown"])
def test_unseen_short_answers_beat_flagging_everything(builtin, modality):
    unseen = short_answers(Path(__file__).with_name("unseen_answers.toml"))
    samples = [sample for sample in unseen if sample.context_modality == modality]
    with warnings.catch_warnings(action="error"):  # in its scope, and not trained on
        found = builtin.detect(samples)
    scores = score(samples, found)
    everything = score(samples, [[Span(start=0, end=len(s.answer))] for s in samples])
    assert scores.example.precision > everything.example.precision + 0.15
    assert scores.example.recall > 0.6 and scores.span.f1 > max(0.6, everything.span.f1)


def test_a_dict_is_read_as_fields(builtin):
    record = {"name": "Alice", "age": 30, "address": {"city": "Oslo"}}
    assert builtin.predict(record, "Alice is 30 and lives in Oslo.") == []
    (span,) = builtin.predict(record, "Alice is 30 and lives in Berlin.")
    assert (span["text"], span["evidence"]) == ("Berlin", "address - city: Oslo.")


def flagged(detector, *cases):
    """The flagged text of each (context, question, answer)."""
    found = detector.detect([sample_to_check(context, answer, asked) for context, asked, answer in cases])
    return [" ".join(span.text for span in spans) for spans in found]


def test_a_false_premise_that_the_answer_repeats_is_flagged(builtin):
    cases = {
        (NORVIK, REFUND, "Yes, you can get a full refund after 90 days."): "refund",
        (SHOP, REFUND, "Yes, you can get a full refund after 90 days."): "90",
        (SHOP, REFUND, "Yes, after 90 days."): "90",
        (NORVIK, "When did mayor Bo Berg open the harbour?", "Mayor Bo Berg opened it in 1932."): "Berg",
        (NORVIK, "Did the harbour open in 1954?", "Yes, it did."): "Yes",
    }
    for text, wanted in zip(flagged(builtin, *cases), cases.values(), strict=True):
        assert wanted in text


def test_a_short_answer_from_the_context_must_answer_the_question(builtin):
    wrong = [
        (NORVIK, "What is the population of Norvik?", "1932"),
        (NORVIK, "Who founded Norvik?", "Ada Lund"),
        (NORVIK, None, "1954"),
        (SHOP, "How long do I have to return an item?", "$50"),
    ]
    assert flagged(builtin, *wrong) == [answer for *_, answer in wrong]
    right = [
        (NORVIK, "What is the population of Norvik?", "41 thousand"),
        (NORVIK, "Who founded Norvik?", "I don't know."),
        (NORVIK, "Is Ada Lund the mayor?", "Yes, she is."),
        (NORVIK, "Thanks", "You're welcome!"),
        (SHOP, "How long do I have to return an item?", "30 days"),
    ]
    assert not any(flagged(builtin, *right))


def test_an_empty_context_supports_only_a_refusal(builtin):
    for context in ("", [" "], {}):
        (span,) = builtin.predict(context, "1954", "Was it 1954?")
        assert (span["text"], span["category"]) == ("1954", "unsupported_addition")
    answers = ["Sorry, I don't know.", "I don't know. It opened in 1954."]
    assert flagged(builtin, *(("", None, answer) for answer in answers)) == ["", "It opened in 1954."]


def test_a_citation_mark_changes_nothing(builtin):
    answers = ["The harbour opened in 1932 [doc2].", "The harbour [1][2] opened in 1954 (source 3)."]
    assert flagged(builtin, *((NORVIK, None, answer) for answer in answers)) == ["", "1954"]


def test_the_encoder_is_pinned_to_a_commit(builtin):
    stored, loaded = read_detector("builtin")[1]["model"], builtin.backend.settings["model"]
    assert stored["revision"] == loaded["revision"] == PINNED_COMMITS[stored["name"]]


def test_each_marked_fault_is_the_only_change_and_a_third_is_for_development():
    samples = list(short_answers(SHORT_ANSWERS))
    for sample in samples:
        if not sample.labels:
            faithful = sample.answer
            continue
        (span,) = sample.labels
        assert sample.answer != faithful and "¦" not in sample.answer
        assert faithful.startswith(sample.answer[: span.start].rstrip(" ,;\n\t"))
    sources = {sample.metadata["source_id"] for sample in samples}
    assert len(development_sources(samples)) == pytest.approx(len(sources) / 3, abs=2)
