import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support

from taxonomy import Counts, Sample, Span, TaxonomyError, score, score_table

LENGTH = 12
KINDS = ["a", "b", "c"]


def span(start, end, category=None):
    return Span(start=start, end=end, category=category)


def sample(*spans, **fields):
    fields = {"prompt": "", "split": "test", "task_type": "qa"} | fields
    return Sample(answer="x" * LENGTH, labels=list(spans), **fields)


spans = st.lists(
    st.builds(
        lambda ends, kind: span(*sorted(ends), kind),
        st.sets(st.integers(0, LENGTH), min_size=2, max_size=2),
        st.sampled_from(KINDS),
    ),
    max_size=4,
)


@given(st.lists(st.tuples(spans, spans), min_size=1, max_size=5))
def test_scores_equal_scikit_learns_on_character_masks(pairs):
    masks = np.zeros((2, len(pairs), LENGTH, len(KINDS)), dtype=bool)
    for index, pair in enumerate(pairs):
        for side, members in enumerate(pair):
            for each in members:
                masks[side, index, each.start : each.end, KINDS.index(each.category)] = True
    scores = score([sample(*gold) for gold, _ in pairs], [predicted for _, predicted in pairs])
    for ours, mask in [
        (scores.typed, masks),
        (scores.span, masks.any(3)),
        (scores.example, masks.any((2, 3))),
    ]:
        expected = precision_recall_fscore_support(*mask.reshape(2, -1), average="binary", zero_division=0)
        assert (ours.precision, ours.recall, ours.f1) == pytest.approx(expected[:3])


@given(st.lists(spans, min_size=1, max_size=3))
def test_the_floor_is_the_best_score_of_flagging_everything(golds):
    gold = [sample(*members) for members in golds]
    flagged = [score(gold, [[span(0, LENGTH, kind)]] * len(gold)) for kind in KINDS]
    expected = [flagged[0].example.f1, flagged[0].span.f1, max(scores.typed.f1 for scores in flagged)]
    assert score_table(gold, golds)["floor_f1"].tolist()[:3] == expected


def test_a_worked_case():
    scores = score(
        [sample(span(0, 4, "a"), span(2, 6, "a")), sample()],
        [[span(3, 5, "a"), span(5, 8, "b"), span(0, 1)], [span(0, 2, "a")]],
    )
    assert (scores.example, scores.span, scores.typed) == (Counts(1, 2, 1), Counts(4, 8, 6), Counts(2, 8, 6))


def test_the_table_keeps_synthetic_samples_apart():
    gold = [
        sample(span(0, 3, "a"), span(3, 4, "b")),
        sample(task_type="summary"),
        sample(span(0, 6, "a"), context_modality="code", metadata={"synthetic": True}),
    ]
    table = score_table(gold, [[], [], gold[2].labels]).set_index(["synthetic", "modality", "task", "level"])
    assert table.loc[(False, "all", "all", "span")].tolist() == pytest.approx([2, 0, 0, 0, 8 / 28])
    assert table.loc[(False, "prose", "qa", "typed"), "floor_f1"] == pytest.approx(6 / 16)
    assert table.loc[(True, "code", "all", "typed"), "f1"] == 1


def test_untyped_gold_has_no_typed_score():
    assert set(score_table([sample(span(0, 3))], [[span(0, 3)]])["level"]) == {"example", "span"}


def test_predictions_must_fit_the_gold():
    with pytest.raises(TaxonomyError, match="0 predictions for 1 gold"):
        score([sample()], [])
    with pytest.raises(TaxonomyError, match="prediction 1: the span 0:13 runs past"):
        score([sample()], [[span(0, 13)]])
