"""The detector's fit, on planted states."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from experiments.guard.reliability import calibration_error
from probes.guard.detection.familiarity import FALSE_ALARMS, Familiarity, is_another_kind
from probes.guard.detection.features import Features
from probes.guard.detection.training import Observation, fit_scorers
from tests import toys

HOOKS = [f"blocks.{layer}.hook_resid_post" for layer in range(8)]
WIDTH = 24


def planted(source, size, truth=0.0, quirk=0.0, topic=0.0):
    """Layer 3 holds `truth`, a real part of the odds. Layer 2 holds `quirk` times whether it is right."""
    generator = np.random.default_rng(list(source.encode()))
    logprobs, hidden = -generator.exponential(2, size), generator.normal(size=size)
    chances = expit(-1.5 * np.log(0.05 - logprobs) + truth * hidden)
    right = generator.random(size) < chances
    states = generator.normal(size=(size, len(HOOKS), WIDTH))
    states[:, 3, 0] += 3 * hidden
    states[:, 2, 1] += quirk * (2 * right - 1)
    states[:, :, 2] += topic
    states[:, :, 3] += 10
    examples = []
    for row, logprob in enumerate(logprobs):
        named = dict(zip(HOOKS, torch.tensor(states[row]).float(), strict=True))
        features = Features(named, named, logprob, generator.random(), logprob)
        label = "hk_plus" if generator.random() < 0.25 else "hk_minus"
        answered = toys.row(f"{source}{row}", label, verdict="right" if right[row] else "wrong")
        examples.append(Observation(answered, features, source))
    return examples, chances


def scored(training, tested):
    scorer = fit_scorers(training, "post", [], 0)[0]["*/post"]
    probabilities, right = scorer.probabilities([e.features for e in tested]), [e.right for e in tested]
    logprobs = [example.features.logprob for example in tested]
    return scorer, probabilities, roc_auc_score(right, probabilities[:, 0]) - roc_auc_score(right, logprobs)


def test_a_state_that_holds_in_every_source_is_used_and_the_probabilities_are_the_true_ones():
    training = [example for source in "abc" for example in planted(source, 500, truth=2)[0]]
    tested, chances = planted("new", 2000, truth=2)
    scorer, probabilities, lead = scored(training, tested)
    assert HOOKS[3] in scorer.hook_names and lead > 0.08
    assert calibration_error(probabilities[:, 0], chances) < 0.04
    assert probabilities[:, 1].sum() / probabilities[:, 1:3].sum() == pytest.approx(0.25, abs=0.05)
    np.testing.assert_allclose(probabilities[:, :3].sum(1), 1)


def test_a_state_that_means_something_else_in_each_source_leaves_the_log_probability_alone():
    quirks = {"a": 3, "b": -1.5, "c": 0}
    training = [example for source, quirk in quirks.items() for example in planted(source, 500, 0, quirk)[0]]
    assert scored(training, planted("new", 2000, quirk=-3)[0])[2] > -0.01


def test_the_state_over_the_question_tells_whether_a_wrong_answer_was_known():
    def with_questions(source, size):
        examples, generator = planted(source, size)[0], np.random.default_rng(1)
        for number, example in enumerate(examples):
            states = generator.normal(size=(len(HOOKS), WIDTH))
            states[:, 3] += 10
            states[:, 4] += example.known
            question = dict(zip(HOOKS, torch.tensor(states).float(), strict=True))
            examples[number] = replace(example, features=replace(example.features, question=question))
        return examples

    wrong = [example for example in with_questions("new", 1500) if not example.right]
    scorer, known = (
        fit_scorers(with_questions("a", 800), "post", [], 0)[0]["*/post"],
        [e.known for e in wrong],
    )
    _, hk_plus, hk_minus, if_wrong = scorer.probabilities([example.features for example in wrong]).T
    assert roc_auc_score(known, if_wrong) > 0.85 and calibration_error(if_wrong, np.array(known)) < 0.05
    np.testing.assert_allclose(if_wrong, hk_plus / (hk_plus + hk_minus))
    unseen = scorer.probabilities([replace(example.features, question={}) for example in wrong])[:, 3]
    assert np.quantile(if_wrong, 0.4) < unseen.mean() < np.quantile(if_wrong, 0.8) and unseen.std() < 0.05


def test_few_prompts_of_the_same_kind_are_unfamiliar_and_most_of_another():
    def readings(source, topic):
        return [example.features for example in planted(source, 600, topic=topic)[0]]

    familiarity = Familiarity.fit(readings("a", 0))
    same, other = familiarity.is_familiar(readings("b", 0)), familiarity.is_familiar(readings("c", 12))
    assert 1 - same.mean() < 1.5 * FALSE_ALARMS and not is_another_kind(same.tolist())
    assert other.mean() < 0.1 and is_another_kind(other.tolist())
