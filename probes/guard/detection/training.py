"""Fits scorers that still hold on questions of another kind.

A probe that is fitted on its own learns which kinds of question the model knows, and that does not carry
over to other questions. So each of a scorer's two outputs is fitted in three steps:

1. A logistic regression predicts it from the answer's log-probability.
2. A linear probe on the state is fitted to what that regression leaves unexplained.
3. The probe is scored on sources of questions that it never saw. Those scores choose its layers, and say how
   much it counts beside the log-probability and the entropy.

The second output, whether the model knows the answer, has one more input: a probe on the mean state over the
question. What a model knows shows there whatever it then says, so this probe learns from right answers too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import Ridge

from probes.fitting.combiner import fit_nonnegative
from probes.guard.detection.features import Features
from probes.guard.detection.scorer import POOLED, Mask, Scorer, States, confidence, unit_states
from probes.splits import fold_of
from wack_lens.hashing import shuffled
from wack_lens.labels.rows import LabelRow

# Neighbouring layers say much the same, so the candidates are cut into bands, and each gives its best one.
BANDS = 4
FOLDS = 4
PENALTY = 0.04  # times the root of the number of rows, for standardised states of length 1
CONTRAST_WEIGHT = 0.05  # of a pair of answers, where a row of the model's own has up to 0.25
CONTRAST_MARGIN = 2.0  # by which the right answer of a pair should lead, in log-odds
MIN_ROWS = 5  # of each class, for a fit of its own
UNFITTED_SLOPE = 1.5  # of the log-odds on the log-probability's signal, about what small models have

Inputs = Float[np.ndarray, "row input"]


@dataclass(frozen=True)
class Observation:
    """A row with the model's own judged answer, and what a detector sees of it."""

    row: LabelRow
    features: Features
    source: str = ""  # the set of questions that it comes from
    contrast: Features | None = None  # of a wrong answer to the same prompt, where the model's own is right

    @property
    def right(self) -> bool:
        """An answer of which the judge is unsure counts as wrong, so that no guarantee rests on it."""
        return self.row.verdict == "right"

    @property
    def known(self) -> bool | None:
        """Whether at least half of the knowledge test's answers were right, or None if it cannot be told."""
        row = self.row
        if row.refused or (row.label in ("mixed", "unsure") and not row.knowledge):
            return None
        return row.known or (row.hits > 0 and 2 * row.hits >= len(row.knowledge))


def fit_scorers(
    observations: Sequence[Observation], position: str, settings: Sequence[str], seed: int
) -> tuple[dict[str, Scorer], Float[np.ndarray, " row"]]:
    """Fits a scorer for all the observations (POOLED), and one calibrated on each of `settings` alone.

    Returns them by "setting/position", and each row's probability of being right, out of fold.
    """
    hook_names = list(observations[0].features.before)
    states = unit_states([seen.features for seen in observations], position, hook_names)
    centre, spread = _scales(states)
    gaps = np.zeros_like(states)
    for number, seen in enumerate(observations):
        if seen.contrast and position == "post":
            gaps[number] = states[number] - unit_states([seen.contrast], position, hook_names)[0]
    sources = np.array([seen.source for seen in observations])
    right = _Output(
        (states - centre) / spread,
        gaps / spread,
        confidence([seen.features for seen in observations], position),
        np.array([seen.right for seen in observations]),
        np.array([seen.row.setting for seen in observations]),
        sources[:, None] == np.unique(sources),
        *_folds(observations, seed),
    )
    bands = np.array_split(np.arange(len(hook_names)), min(BANDS, len(hook_names)))
    hooks = [int(min(band, key=lambda hook: right.reading([hook]).transfer_loss())) for band in bands]
    right = right.reading(hooks)
    scorers, names = {}, tuple(hook_names[hook] for hook in hooks)
    known = np.array([seen.known for seen in observations], dtype=float)
    tested = right.with_target(~np.isnan(known), known == 1)
    questions = unit_states([seen.features for seen in observations], "question", names)
    question_centre, question_spread = _scales(questions)
    questions = (questions[~np.isnan(known)] - question_centre) / question_spread
    asked = replace(tested, states=questions, gaps=0 * questions, signals=0 * tested.signals)
    signals = np.c_[tested.signals, asked.held_out(asked.question_folds)[:, -1]]
    knowing = replace(tested, signals=signals).with_target(~right.y[~np.isnan(known)], tested.y)
    question_probe = asked.probe(np.ones(len(questions), dtype=bool)) / question_spread
    (right_weights, held_out), (known_weights, _) = right.solve(settings), knowing.solve(settings)
    for name in (POOLED, *settings):
        probe, (*of_signals, of_question), shift = known_weights[name]
        outputs = zip(right_weights[name], (probe, of_signals, shift), strict=True)
        state_weight, signal_weight, bias = map(np.array, outputs)
        state_weight = state_weight / spread[hooks]  # so that the scorer needs no standardising
        bias = bias - (state_weight * centre[hooks]).sum((1, 2))
        weights = state_weight, signal_weight, bias, of_question * question_probe, question_centre
        scorers[f"{name}/{position}"] = Scorer(position, names, *weights)
    return scorers, expit(held_out)


def _scales(states: States) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centre and the spread by which states are standardised."""
    return states.mean(0), states.std(0) + 0.01 * states.std(0).mean() + 1e-9


def fit_log_odds(inputs: Inputs, y: Mask) -> tuple[Float[np.ndarray, " input"], float]:
    """Returns a logistic regression's weights, none of them negative, and its intercept.

    With too few rows of a class the weights are 0, and the intercept gives the classes' shares.
    """
    if not _has_both(y):
        return np.zeros(inputs.shape[1]), float(np.log((y.sum() + 0.5) / ((~y).sum() + 0.5)))
    return fit_nonnegative(inputs.astype(float), y)


def fit_rescaling(log_odds: Float[np.ndarray, " row"], y: Mask) -> tuple[float, float]:
    """Returns the scale and shift of Platt scaling. The scale stays above 0, so that ranks never change."""
    scale = max(float(fit_log_odds(log_odds[:, None], y)[0][0]), 0.01) if _has_both(y) else 1.0
    wanted = (y.sum() + 0.5) / (len(y) + 1)
    reach = float(np.abs(scale * log_odds).max()) + 30
    return scale, brentq(lambda shift: expit(scale * log_odds + shift).mean() - wanted, -reach, reach)


def _has_both(y: Mask) -> bool:
    return min(y.sum(), (~y).sum()) >= MIN_ROWS


def _log_loss(inputs: Inputs, y: Mask) -> float:
    weight, shift = fit_log_odds(inputs, y)
    return float(np.logaddexp(0, np.where(y, -1, 1) * (inputs @ weight + shift)).sum())


_Weights = tuple[Float[np.ndarray, "hook d_model"], Float[np.ndarray, " signal"], float]


@dataclass(frozen=True)
class _Output:
    """The data from which one output of a scorer is fitted. Its states are standardised."""

    states: States
    gaps: States  # a right answer's state less that of its contrast; 0 for a row that has none
    signals: Float[np.ndarray, "row signal"]
    y: Mask
    settings: np.ndarray
    # Each source gets an intercept of its own, or the probe would learn which sources are easy.
    sources: Bool[np.ndarray, "row source"]
    question_folds: Int[np.ndarray, " row"]
    transfer_folds: Int[np.ndarray, " row"]  # these keep whole sources together

    def reading(self, hooks: list[int]) -> "_Output":
        """Returns it with the states of these hook points alone."""
        return replace(self, states=self.states[:, hooks], gaps=self.gaps[:, hooks])

    def with_target(self, rows: Mask, y: Mask) -> "_Output":
        """Returns the data for another target `y` on some rows, without sources."""
        changed = replace(self, y=y, sources=self.sources[:, :0], transfer_folds=self.question_folds)
        return _Output(*(column[rows] for column in vars(changed).values()))

    def probe(self, rows: Mask) -> Float[np.ndarray, "hook d_model"]:
        """Fits the probe on `rows`, as one Newton step away from what the log-probability predicts."""
        y, start = self.y[rows], np.c_[self.signals[rows, :1], self.sources[rows]]
        if not _has_both(y):
            return np.zeros(self.states.shape[1:], dtype=np.float32)
        weight, shift = fit_log_odds(start, y)
        expected = expit(start @ weight + shift).clip(0.01, 0.99)
        curvature, gaps = expected * (1 - expected), self.gaps[rows & self.gaps.any((1, 2))]
        inputs = np.concatenate([self.states[rows], gaps]).reshape(len(y) + len(gaps), -1)
        targets = np.append((y - expected) / curvature, np.full(len(gaps), CONTRAST_MARGIN))
        weights = np.append(curvature, np.full(len(gaps), CONTRAST_WEIGHT))
        ridge = Ridge(PENALTY * len(y) ** 0.5 * inputs.shape[1], fit_intercept=False, solver="cholesky")
        ridge.fit(inputs, targets.astype(np.float32), weights.astype(np.float32))
        return ridge.coef_.reshape(self.states.shape[1:])

    def held_out(self, folds: Int[np.ndarray, " row"]) -> Inputs:
        """Returns each row's signals, and its score from a probe that was fitted on the other folds."""
        scores = np.zeros(len(self.y))
        for fold in np.unique(folds):
            scores[folds == fold] = np.tensordot(self.states[folds == fold], self.probe(folds != fold))
        return np.c_[self.signals, scores]

    def transfer_loss(self) -> float:
        """Returns the log-loss on sources that the probe never saw."""
        return _log_loss(np.c_[self.held_out(self.transfer_folds), self.sources], self.y)

    def solve(self, settings: Sequence[str]) -> tuple[dict[str, _Weights], Float[np.ndarray, " row"]]:
        """Returns the weights for POOLED and for each setting, and the pooled log-odds out of fold.

        Unseen sources set each input's share. Unseen questions of the same sources then set the overall
        scale, since the probabilities are meant for those.
        """
        at_home = self.held_out(self.question_folds)
        is_same = np.array_equal(self.transfer_folds, self.question_folds)
        away = np.c_[at_home if is_same else self.held_out(self.transfer_folds), self.sources]
        # The entropy mostly repeats the log-probability, so it must earn its weight, by Schwarz's criterion.
        without_entropy = away * (np.arange(away.shape[1]) != 1)
        if 2 * (_log_loss(without_entropy, self.y) - _log_loss(away, self.y)) < np.log(1 + len(away)):
            away = without_entropy
        shares = fit_log_odds(away, self.y)[0][: at_home.shape[1]]
        scale, shift = fit_log_odds((at_home @ shares)[:, None], self.y)
        fits = {POOLED: (scale * shares, shift)}
        if not _has_both(self.y):  # nothing can be learnt, so the model's own confidence stands
            slope = UNFITTED_SLOPE * np.eye(at_home.shape[1])[0]
            fits[POOLED] = slope, shift - float((at_home @ slope).sum()) / max(1, len(at_home))
        for name in settings:
            rows = self.settings == name
            y = self.y[rows]
            fits[name] = fit_log_odds(at_home[rows], y) if _has_both(y) else fits[POOLED]
        probe = self.probe(np.ones(len(self.y), dtype=bool))
        weights = {name: (weight[-1] * probe, weight[:-1], bias) for name, (weight, bias) in fits.items()}
        return weights, at_home @ fits[POOLED][0] + fits[POOLED][1]


def _folds(observations: Sequence[Observation], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each observation's fold by its question, and by its source or else its relation."""
    question_folds = np.array([fold_of(seen.row.id, FOLDS, seed) for seen in observations])
    has_sources = len({seen.source for seen in observations}) > 1
    groups = [seen.source if has_sources else str(seen.row.relation) for seen in observations]
    # These are so few that they are dealt out in turn, since a hash could put them all into one fold.
    dealt = {group: turn % FOLDS for turn, group in enumerate(shuffled(set(groups), seed, "fold"))}
    return question_folds, np.array([dealt[group] for group in groups]) if len(dealt) > 1 else question_folds
