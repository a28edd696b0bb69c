"""A question's side never moves, and weights keep whatever knows only a stratum at chance."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probes import plot_layers, plot_map, plot_panel, rows_to_probe, sweep_labels
from probes.plots.summary import plot_added_value
from probes.splits import cross_validation, split_groups
from probes.sweeps.results import UNBALANCED, Results
from probes.sweeps.wack_labels import label_tasks
from tests.toys import row, write_store
from wack_lens import Labels, Protocol
from wack_lens.balance import balancing_weights


def swept(path, rows, **options):
    """The states show each row's relation and shots, and nothing of its label."""
    labels = Labels(rows)
    stored = rows_to_probe(labels, "typos")
    states = np.random.default_rng(0).normal(size=(len(stored), 1, 30)) / 10
    for state, line in zip(states, stored, strict=True):
        state[0, [int(line.relation), 15 + line.shots[0]]] += 1
    with write_store(
        path, {"blocks.0.hook_mlp_out": states}, [line.id for line in stored], ("pre",)
    ) as store:
        return sweep_labels(labels, {"typos": store}, reader=None, **options)


def known_rows(count, missed=lambda relation: 0.2 + 0.05 * relation):
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        relation, shots = rng.integers(12, size=2).tolist()
        label = "hk_plus" if rng.random() < missed(relation) else "correct"
        rows.append(row(number, label, relation=str(relation), shots=(shots,)))
    return rows


@given(st.lists(st.sampled_from("abcdefghijkl")), st.integers(0, 9))
def test_splits_and_folds_cover_the_rows_and_share_no_group(groups, seed):
    split = split_groups(groups, Protocol(), seed)
    for sides in ((split.train, split.validation, split.test), *cross_validation(groups, 3, seed)):
        assert sorted(np.concatenate(sides)) == list(range(len(groups)))
        assert sum(len({groups[row] for row in side}) for side in sides) == len(set(groups))


def test_sides_have_their_shares_and_folds_are_independent_of_them():
    groups = np.arange(8000).astype(str)
    split = split_groups(groups, Protocol(), 0)
    sizes = [len(side) / 8000 for side in (split.train, split.validation, split.test)]
    assert sizes == pytest.approx([0.5, 0.2, 0.3], abs=0.02)
    folds = [len(held) / len(split.train) for _, held in cross_validation(groups[split.train], 4, 0)]
    assert folds == pytest.approx([0.25] * 4, abs=0.02)


def folds_of(path, rows):
    ids, states = [line.id for line in rows], {"blocks.0.hook_mlp_out": np.ones((len(rows), 1, 2))}
    with write_store(path, states, ids, ("pre",)) as store:
        [task], _ = label_tasks(Labels(rows), {"typos": store}, Protocol(), 0, None)
    return task, task.trials[0]


def test_a_question_keeps_its_fold_when_500_questions_grow_to_900(tmp_path):
    (small, before), (large, after) = (
        folds_of(tmp_path / f"{n}.h5", known_rows(900)[:n]) for n in (500, 900)
    )
    for first, second in zip(before.folds, after.folds, strict=True):
        assert set(small.target.groups[first.test]) < set(large.target.groups[second.test])


def test_every_question_is_tested_once_and_nothing_of_its_fold_is_fitted_or_chosen_with_it(tmp_path):
    _, trial = folds_of(tmp_path / "a.h5", known_rows(400))
    assert sorted(np.concatenate([fold.test for fold in trial.folds])) == list(range(400))
    assert len(trial.problems) == 10
    for fold in trial.folds:
        assert not (fold.weights[fold.test].any() or fold.choosing[fold.test].any())
        assert set(fold.fits) == {fit for fit, _ in fold.inner}
        for fit, left_out in fold.inner:
            assert set(trial.problems[fit].rows).isdisjoint([*fold.test, *left_out])


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc")), min_size=1))
def test_weights_make_the_classes_equal_within_each_stratum(rows):
    y, strata = map(np.array, zip(*rows, strict=True))
    weights = balancing_weights(y, 3, [np.arange(len(y)) // 30, strata])
    for name in set(strata):
        totals = np.bincount(y[strata == name], weights[strata == name], 3)
        assert totals == pytest.approx([totals[0]] * 3)
        assert len(y) > 30 or totals.all() == (len(set(y[strata == name])) == 3)


def test_the_relation_and_the_shots_score_chance_and_not_below_it(tmp_path):
    results = swept(tmp_path / "a.h5", known_rows(260), protocol=replace(Protocol(), n_seeds=6))
    scores = results.table.query("metric == 'accuracy'").groupby("hook")["value"]
    assert scores.get_group("control:relation").tolist() == pytest.approx([0.5] * 6)
    assert scores.mean()[["control:shots", "best"]].tolist() == pytest.approx([0.5, 0.5], abs=0.04)
    assert not results.best()[["significant", "unbalanced_relations"]].to_numpy().any()


def test_relations_that_cannot_be_balanced_are_recorded_and_named_in_every_figure(tmp_path):
    swept(tmp_path / "a.h5", known_rows(200, lambda relation: relation % 2)).save(tmp_path / "results.csv")
    results = Results.load(tmp_path / "results.csv")
    [best] = results.best().to_dict("records")
    assert (best["unbalanced_relations"], best["significant"]) == (True, False)
    assert best["accuracy"] > 0.95
    for plot in (plot_layers, plot_panel, plot_map, plot_added_value):
        axis = plot(results).axes[0]
        assert UNBALANCED in axis.get_ylabel() + axis.get_title() + axis.get_yticklabels()[0].get_text()
