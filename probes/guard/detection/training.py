"""Fitting scorers that still hold on questions of another kind.

A probe that is fitted on its own learns which kinds of question the model knows, and that does not carry
over. So the model's confidence comes first, the state is fitted only to what that leaves unexplained, and
sources that the fit never saw choose its hook points and say how much it counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import Ridge

from probes.fitting.combiner import Combiner
from probes.guard.detection.readings import Reading
from probes.guard.detection.scorer import Scorer, signals, unit_states
from probes.splits import folds_of

POOLED = "*"  # in place of a setting's name: all of them together
# The candidate layers, as shares of the model's depth. Neighbours say much the same, so a scorer reads the
# best of each band.
DEPTHS = (0.37, 0.43, 0.5, 0.57, 0.63, 0.7, 0.77, 0.83)
BANDS = 4
FOLDS = 4
PENALTY = 0.04  # times the root of the number of rows, for standardised states of length 1
CONTRAST_WEIGHT = 0.05  # of a pair of answers, where a row of the model's own has up to 0.25
CONTRAST_MARGIN = 2.0  # by which the right answer of a pair should lead, in log-odds
MIN_ROWS = 5  # of each class, for a fit of its own
UNFITTED_SLOPE = 1.5  # of the log-odds on the log-probability's signal, about what small models have


@dataclass(frozen=True)
class Example:
    """One prompt, with the model's own answer."""

    reading: Reading
    question: str  # its id
    setting: str
    source: str  # the set of questions that it comes from
    relation: str | None
    right: bool
    known: bool | None = None  # by the knowledge test, if there was one
    contrast: tuple[Reading, Reading] | None = None  # a right and a wrong answer to the same prompt


@dataclass(frozen=True)
class Fit:
    scorers: dict[str, Scorer]  # by setting, POOLED among them
    held_out: Float[np.ndarray, " example"]  # the probability of being right, from fits that never saw it


def candidate_layers(n_layers: int) -> list[int]:
    return sorted({int(depth * n_layers) for depth in DEPTHS})


def fit_scorers(
    examples: Sequence[Example], position: str, hook_names: Sequence[str], settings: Sequence[str], seed: int
) -> Fit:
    """A scorer for all `examples`, and one that is calibrated on each of `settings` alone."""
    states = unit_states([example.reading for example in examples], position, hook_names)
    centre, spread = states.mean(0), states.std(0) + 0.01 * states.std(0).mean() + 1e-9
    right = _rightness(examples, position, hook_names, (states - centre) / spread, spread, seed)
    hooks = [
        int(min(band, key=lambda hook: right.at([hook]).transfer_loss()))
        for band in np.array_split(np.arange(len(hook_names)), min(BANDS, len(hook_names)))
    ]
    right = right.at(hooks)
    has_cause = np.array([not example.right and example.known is not None for example in examples])
    known = np.array([bool(example.known) for example in examples])
    (right_weights, held_out), (known_weights, _) = (
        problem.solve(settings) for problem in (right, right.retargeted(has_cause, known))
    )
    scorers, names = {}, tuple(hook_names[hook] for hook in hooks)
    for name in (POOLED, *settings):
        outputs = zip(right_weights[name], known_weights[name], strict=True)
        state_weight, signal_weight, bias = map(np.array, outputs)
        state_weight = state_weight / spread[hooks]
        bias = bias - (state_weight * centre[hooks]).sum((1, 2))
        scorers[name] = Scorer(position, names, state_weight, signal_weight, bias)
    return Fit(scorers, expit(held_out))


def fit_log_odds(
    inputs: Float[np.ndarray, "row input"], y: Bool[np.ndarray, " row"]
) -> tuple[Float[np.ndarray, " input"], float]:
    """Weights, none of them negative, and a shift. With too few of a class, only the classes' shares."""
    if not _has_both(y):
        return np.zeros(inputs.shape[1]), float(np.log((y.sum() + 0.5) / ((~y).sum() + 0.5)))
    halves = inputs.T.astype(float) / 2
    combiner = Combiner.fit(np.stack([-halves, halves], -1), y.astype(int))
    return combiner.weight[:, 0].mean(1), float(combiner.shift[1] - combiner.shift[0])


def fit_rescaling(log_odds: Float[np.ndarray, " row"], y: Bool[np.ndarray, " row"]) -> tuple[float, float]:
    """Platt's scale and shift. The scale stays above 0, so that ranks never change."""
    scale = max(float(fit_log_odds(log_odds[:, None], y)[0][0]), 0.01) if _has_both(y) else 1.0
    wanted = (y.sum() + 0.5) / (len(y) + 1)
    reach = float(np.abs(scale * log_odds).max()) + 30
    return scale, brentq(lambda shift: expit(scale * log_odds + shift).mean() - wanted, -reach, reach)


def _has_both(y: Bool[np.ndarray, " row"]) -> bool:
    return min(y.sum(), (~y).sum()) >= MIN_ROWS


def _log_loss(inputs: Float[np.ndarray, "row input"], y: Bool[np.ndarray, " row"]) -> float:
    weight, shift = fit_log_odds(inputs, y)
    return float(np.logaddexp(0, np.where(y, -1, 1) * (inputs @ weight + shift)).sum())


_Weights = tuple[Float[np.ndarray, "hook d_model"], Float[np.ndarray, " signal"], float]


@dataclass(frozen=True)
class _Problem:
    """One output of a scorer, on standardised states."""

    states: Float[np.ndarray, "row hook d_model"]
    signals: Float[np.ndarray, "row signal"]
    y: Bool[np.ndarray, " row"]
    settings: np.ndarray
    # Each source gets a shift of its own, or the state would learn which sources are easy.
    sources: Bool[np.ndarray, "row source"]
    question_folds: Int[np.ndarray, " row"]
    transfer_folds: Int[np.ndarray, " row"]
    paired: Int[np.ndarray, " pair"]  # the rows that have a contrast
    gaps: Float[np.ndarray, "pair hook d_model"]  # its right answer's state less its wrong one's

    def at(self, hooks: list[int]) -> "_Problem":
        return replace(self, states=self.states[:, hooks], gaps=self.gaps[:, hooks])

    def retargeted(self, rows: Bool[np.ndarray, " row"], y: Bool[np.ndarray, " row"]) -> "_Problem":
        folds = self.question_folds[rows]
        columns = (column[rows] for column in (self.states, self.signals, y, self.settings))
        return _Problem(*columns, self.sources[rows, :0], folds, folds, self.paired[:0], self.gaps[:0])  # type: ignore[call-arg]

    def correction(self, rows: Bool[np.ndarray, " row"]) -> Float[np.ndarray, "hook d_model"]:
        """One Newton step of a logistic regression that starts from what the log-probability says."""
        y, start = self.y[rows], np.c_[self.signals[rows, :1], self.sources[rows]]
        if not _has_both(y):
            return np.zeros(self.states.shape[1:], dtype=np.float32)
        weight, shift = fit_log_odds(start, y)
        expected = expit(start @ weight + shift).clip(0.01, 0.99)
        curvature, gaps = expected * (1 - expected), self.gaps[rows[self.paired]]
        inputs = np.concatenate([self.states[rows], gaps]).reshape(len(y) + len(gaps), -1)
        targets = np.append((y - expected) / curvature, np.full(len(gaps), CONTRAST_MARGIN))
        weights = np.append(curvature, np.full(len(gaps), CONTRAST_WEIGHT))
        ridge = Ridge(PENALTY * len(y) ** 0.5 * inputs.shape[1], fit_intercept=False, solver="cholesky")
        ridge.fit(inputs, targets.astype(np.float32), weights.astype(np.float32))
        return ridge.coef_.reshape(self.states.shape[1:])

    def held_out(self, folds: Int[np.ndarray, " row"]) -> Float[np.ndarray, "row input"]:
        """The log-probability, the entropy, and the state's score from a fit on the other folds."""
        scores = np.zeros(len(self.y))
        for fold in np.unique(folds):
            scores[folds == fold] = np.tensordot(self.states[folds == fold], self.correction(folds != fold))
        return np.c_[self.signals, scores]

    def transfer_loss(self) -> float:
        return _log_loss(np.c_[self.held_out(self.transfer_folds), self.sources], self.y)

    def solve(self, settings: Sequence[str]) -> tuple[dict[str, _Weights], Float[np.ndarray, " row"]]:
        """Each setting's weights, and the pooled log-odds out of fold.

        Other sources set each input's share. Other questions of the same sources then set the scale, since
        the probabilities are meant for those.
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
        found = {POOLED: (scale * shares, shift)}
        if not _has_both(self.y):  # nothing can be learnt, so the model's own confidence stands
            slope = UNFITTED_SLOPE * np.array([1.0, 0.0, 0.0])
            found[POOLED] = slope, shift - float((at_home @ slope).sum()) / max(1, len(at_home))
        for name in settings:
            rows = self.settings == name
            found[name] = (
                fit_log_odds(at_home[rows], self.y[rows]) if _has_both(self.y[rows]) else found[POOLED]
            )
        correction = self.correction(np.ones(len(self.y), dtype=bool))
        weights = {
            name: (weight[-1] * correction, weight[:-1], bias) for name, (weight, bias) in found.items()
        }
        return weights, at_home @ found[POOLED][0] + found[POOLED][1]


def _rightness(
    examples: Sequence[Example],
    position: str,
    hook_names: Sequence[str],
    states: Float[np.ndarray, "row hook d_model"],
    spread: Float[np.ndarray, "hook d_model"],
    seed: int,
) -> _Problem:
    questions, sources = [e.question for e in examples], [e.source for e in examples]
    # With one source, its relations stand in for others.
    groupings = [sources, [str(example.relation) for example in examples], questions]
    groups = next((groups for groups in groupings if len(set(groups)) > 1), questions)
    paired = [row for row, example in enumerate(examples) if example.contrast and position == "post"]
    gaps = [np.subtract(*unit_states(examples[row].contrast or (), position, hook_names)) for row in paired]
    return _Problem(
        states,
        signals([example.reading for example in examples], position),
        np.array([example.right for example in examples]),
        np.array([example.setting for example in examples]),
        np.array(sources)[:, None] == np.unique(sources),
        folds_of([0] * len(examples), questions, FOLDS, seed),
        folds_of([0] * len(examples), groups, FOLDS, seed),
        np.array(paired, dtype=int),
        np.array(gaps) / spread if gaps else states[:0],
    )
