"""The detector that the package ships, on its real model."""

import warnings
from pathlib import Path

import pytest

from probes import SpanDetector
from probes.spans.entailment.encoder import Encoder
from taxonomy import Span, score
from training.span_samples import SHORT_ANSWERS, development_sources, short_answers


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
