import numpy as np
import pytest
import regex
import torch
from hypothesis import given
from hypothesis import strategies as st

from probes import SpanDetector
from probes.spans.answers import EncodedAnswer, split_validation, words_of
from probes.spans.labels import AnswerSpan, best_pair, make_labels
from probes.spans.states import StatesBackend, blocks_of, prompts_of
from probes.spans.tagger import Rule, runs, tune
from probes.spans.text.words import find_words
from taxonomy import Span, Taxonomy, score
from tests.spans.planted import make_samples
from wack_lens import WackError

CONTEXT = "The apple is here. The table is here. The house is here."


@pytest.fixture(scope="module")
def detector(tiny):
    return SpanDetector.train(tiny("llama")[0], make_samples())


def unencoded(sample):
    return EncodedAnswer(sample, words_of(sample), {})


def test_planted_spans_are_found_and_typed_in_unseen_documents(detector):
    tested = [sample for sample in make_samples() if sample.split == "test"]
    found = detector.detect(tested)
    assert score(tested, found).typed.f1 > 0.9
    assert {(s.category, s.subcategory) for each in found for s in each} <= set(Taxonomy().pairs)


def test_predict_gives_lettucedetects_fields_and_survives_saving(detector, tiny, tmp_path):
    answer = "The apple is here. The table is 42. The house is here."
    (span,) = detector.predict([CONTEXT], answer, output_format="spans")
    assert 0 < span.pop("confidence") <= 1
    assert span == {
        "start": 32,
        "end": 34,
        "text": "42",
        "category": "contradiction",
        "subcategory": "numerical",
    }
    words = detector.predict(CONTEXT, answer, output_format="tokens")
    assert [word["token"] for word in words if word["pred"]] == ["42"]
    detector.save(tmp_path)
    again = SpanDetector.load(tmp_path).predict(CONTEXT, answer, output_format="tokens")
    assert again == [pytest.approx(word, abs=1e-5) for word in words]
    with pytest.raises(WackError, match=r"made for .*llama.*qwen2.*other weights"):
        SpanDetector.load(tmp_path, tiny("qwen2")[0])
    assert detector.predict(CONTEXT, " \n") == []


@pytest.mark.models
def test_a_words_row_is_the_mean_of_its_tokens_on_gpt2(gpt2):
    sample = make_samples(1)[0].model_copy(update={"answer": "It is 🙂 antidisestablishment.\r\n"})
    head = gpt2.to_tokens(f"Context:\n{sample.prompt}")[0].tolist() + gpt2.tokenizer.encode(
        "\n\nAnswer:\n", add_special_tokens=False
    )
    pieces = [
        gpt2.tokenizer.encode(t, add_special_tokens=False)
        for t in ("It", " is", " 🙂", " antidisestablishment", ".")
    ]

    states = gpt2.run_with_cache(torch.tensor([head + [t for each in pieces for t in each]]))[1]
    tokens = states["blocks.2.hook_resid_post"][0, len(head) :].split(list(map(len, pieces)))
    (answer,) = StatesBackend(gpt2, [2]).encode([sample])
    expected = torch.nn.functional.normalize(torch.stack([part.mean(0) for part in tokens]))
    torch.testing.assert_close(
        answer.features()["blocks.2.hook_resid_post"][0], expected, rtol=1e-3, atol=1e-4
    )


def test_a_fact_in_any_part_of_a_long_context_counts_as_supported(detector):
    """The parts cover every stretch of the context, and a word gets its lowest score among them."""
    filler, window = " ".join(f"filler{n}" for n in range(150)), 120
    sample = make_samples(1)[0].model_copy(update={"prompt": filler, "answer": "The apple"})
    workers = detector.backend.workers
    prompts = prompts_of(workers.engine, sample, window)
    parts = [tokens[bounds.context : bounds.context_end] for tokens, bounds in prompts]
    whole = workers.engine.tokens.plain([filler])[0]
    assert len(parts) > 2
    assert all(len(tokens) <= window for tokens, _ in prompts)
    for at in range(len(whole) - 20):
        assert any(whole[at : at + 20] == part[n : n + 20] for part in parts for n in range(len(part)))
    (answer,) = StatesBackend(workers, None, window).encode([sample])
    each = detector.tagger.scorer.logits("wrong", blocks_of(answer))[..., 0].numpy()
    assert len(each) == len(parts) and np.ptp(each, axis=0).min() > 0
    np.testing.assert_array_equal(detector.tagger.score(answer).words, each.min(0))


def test_an_answer_that_fills_the_window_is_refused(detector):
    with pytest.raises(WackError, match="leaves no room for the context"):
        detector.predict(CONTEXT, "word " * 600)


def test_user_labels_type_the_same_spans(detector):
    answer = "The apple is 42. The table is here. The house is here."
    (plain,) = detector.predict(CONTEXT, answer)
    for labels, pair in [
        ({"dose": "a wrong dose"}, ("contradiction", "dose")),
        ({"fabricated_reference/dose": "a wrong dose"}, ("fabricated_reference", "dose")),
        ({"identifier": "an invented name"}, ("fabricated_reference", "identifier")),
    ]:
        assert detector.predict(CONTEXT, answer, labels=labels) == [
            plain | dict(zip(("category", "subcategory"), pair, strict=True))
        ]
    for options in (
        {"labels": {"wrong/dose": ""}},
        {"labels": {"a": "b"}, "examples": {"c": []}},
        {"labels": {}},
    ):
        with pytest.raises(WackError, match="label"):
            detector.predict(CONTEXT, answer, **options)


@pytest.mark.models
def test_gpt2_tells_labels_apart_by_description_or_by_examples(gpt2):
    sample = make_samples(1)[0].model_copy(update={"answer": "March 1998 golden retriever"})
    cases = [AnswerSpan(unencoded(sample), Span(start=start, end=end)) for start, end in ((0, 10), (11, 27))]
    for descriptions, examples in [
        ({"a": "a wrong month and year", "b": "a wrong breed of dog"}, None),
        ({"a": "wrong", "b": "wrong"}, {"a": ["June 2004", "May 1971"], "b": ["poodle", "border collie"]}),
    ]:
        labels = make_labels(descriptions, examples, [])
        found = StatesBackend(gpt2).affinities(labels, cases)
        assert [best_pair(labels, row, {"contradiction": 1})[1] for row in found] == ["a", "b"]


def test_no_document_is_on_two_sides_and_test_rows_are_never_trained_on(tiny):
    answers = list(map(unencoded, make_samples()))
    fitted, held = ({r.source for r in side} for side in split_validation(answers, 0))
    assert (len(fitted | held), fitted & held) == (40, set())
    with pytest.raises(WackError, match="nothing to train on"):
        SpanDetector.train(tiny("llama")[0], [s for s in make_samples() if s.split == "test"])


@pytest.mark.parametrize(
    ("pair", "said"),
    [({}, "no category"), ({"category": "contradiction", "subcategory": "claim"}, "not in the taxonomy")],
)
def test_invalid_pairs_are_refused_before_training(tiny, pair, said):
    sample = make_samples(2)[-1].model_copy(update={"labels": [Span(start=0, end=1, **pair)]})
    with pytest.raises(WackError, match=said):
        SpanDetector.train(tiny("llama")[0], [sample])


def test_tuning_finds_the_smoothing_that_the_noise_needs():
    draw, answer = np.random.default_rng(0), "a b c d e f g h i j k l m n o p. " * 3
    base = make_samples(1)[0]
    labels = [[Span(start=33, end=65)] * (n % 2) for n in range(60)]
    answers = [unencoded(base.model_copy(update={"answer": answer, "labels": each})) for each in labels]
    scores = [r.wrong + draw.normal(0, 0.7, len(r.words)) for r in answers]
    rule, f1 = tune(scores, answers)
    assert (rule.sentence_share, f1["span_f1"] > 0.95) == (1, True)
    rule, f1 = tune([r.wrong * 1.0 for r in answers], answers)
    assert (rule.radius, rule.sentence_share, f1) == (0, 0, {"span_f1": 1, "example_f1": 1})


@given(st.text("aé́ 1.\r\n👩‍💻北京_-", max_size=30), st.data())
def test_spans_keep_graphemes_whole(text, data):
    words = find_words(text, "a 北")
    scores = np.array(data.draw(st.lists(st.floats(-1, 1), min_size=len(words), max_size=len(words))))
    edges = {0, *(found.end() for found in regex.finditer(r"\X", text))}
    covered = "".join(text[a:b] for a, b in zip(words.start, words.end, strict=True))
    assert sum(map(str.isalnum, covered)) == sum(map(str.isalnum, text))
    for run in runs(Rule(1, 0.5).flags(scores, words)):
        assert {words.start[run][0], words.end[run][-1]} <= edges


def test_smoothing_many_answers_at_once_keeps_them_apart():
    answers = [find_words(text, "") for text in ("a b c", "d e. f", "g", "h i")]
    scores = [np.random.default_rng(n).normal(size=len(each)) for n, each in enumerate(answers)]
    alone = [Rule(2, 0.5).smooth(*pair) for pair in zip(scores, answers, strict=True)]
    np.testing.assert_allclose(Rule(2, 0.5).smooth(np.concatenate(scores), *answers), np.concatenate(alone))


def test_an_empty_context_supports_nothing(detector):
    (span,) = detector.predict([], "The apple is here.", "Is the apple here?")
    assert (span["text"], span["category"]) == ("The apple is here.", "unsupported_addition")


def test_an_answers_own_score_decides_whether_it_has_spans():
    words, rule = find_words("a b c d. e f", ""), Rule(threshold=0, peak=1)
    scores = np.array([2, -5, 2, 2, -5, 2, -5.0])
    assert not rule.flags(scores, words, 0.5).any()
    assert runs(rule.flags(scores, words, 1.5)) == [slice(0, 4), slice(5, 6)]  # joined within a sentence
    assert runs(rule.flags(np.array([-9, -3, -9, -9, -9, -9, -9.0]), words, 1.5)) == [slice(1, 2)]
