"""A run's detector on other sources of questions, and detectors trained on every source but the tested one.

python -m benchmarks.guard RUN triviaqa nq mine.csv
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.special import expit, logit

from experiments import Run
from experiments.extra.mitigation.selective import control_signals
from experiments.guard.calibration import ordering_rows
from experiments.guard.detectors import SOURCE, fit_detector, make_detector, observe
from experiments.guard.reliability import (
    AFTER,
    ERROR_RATES,
    LOGPROB,
    Estimate,
    Signals,
    auroc_estimates,
    calibration_error,
    estimate,
    share_estimate,
    signals_of,
)
from experiments.guard.rows import RunRows
from probes.guard.detection.familiarity import Familiarity
from probes.guard.detection.files import DetectorFile
from probes.guard.detection.training import Observation, fit_rescaling
from probes.guard.routing import Outcomes, choose_threshold
from probes.stats import interval
from wack_lens import Question, load_questions
from wack_lens.hashing import shuffled
from wack_lens.questions.question import text_id

CALIBRATION_QUESTIONS, DRAWS = 200, 200
PERFECT = "perfect calibration"


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=Path)
@click.argument("sources", nargs=-1, required=True)
@click.option("--size", default=800, help="Questions of each source.")
@click.option("--skip", default=900, help="So many of each large source were used in development.")
def main(folder: Path, sources: Sequence[str], size: int, skip: int) -> None:
    with Run(folder) as run:
        rows = RunRows(run)
        own_detector, taken = make_detector(rows), rows.text_ids("train", "validation", "test")
        observed = {SOURCE: observe(run, taught := rows.training(), [SOURCE] * len(taught))}
        for source in sources:
            questions, name = unused_questions(source, size, skip, taken), Path(source).stem
            taken |= {text_id(question.question) for question in questions}
            observed[name] = observe(run, list(map(rows.builder.row, questions)), [name] * len(questions))
    table = []
    for name, tested in list(observed.items())[1:]:
        others = [seen for other in observed if other != name for seen in observed[other]]
        mixed = [others[number].row for number in shuffled(range(len(others)), "controls")]
        cut = len(mixed) // 4
        controls = control_signals(mixed[cut:], mixed[:cut], [seen.row for seen in tested], run.seed)
        by_training = {
            SOURCE: scores(own_detector, tested, {}),
            "the other sources": scores(fit_detector(rows, others)[0], tested, controls),
            "itself, out of fold": at_home(rows, tested),
        }
        table += [{"tested": name, "trained_on": on, **e} for on, found in by_training.items() for e in found]
    click.echo(pd.DataFrame(table).round(3).to_csv(index=False))


def unused_questions(source: str, size: int, skip: int, taken: set[str]) -> list[Question]:
    questions = load_questions(source)
    if len(questions) > skip:
        taken = taken | {text_id(question.question) for question in load_questions(source, limit=skip)}
    fresh = [question for question in questions if text_id(question.question) not in taken]
    return shuffled(fresh, "guard", name=lambda question: question.id)[:size]


def scores(detector: DetectorFile, tested: Sequence[Observation], controls: Signals) -> Iterator[Estimate]:
    signals, right = signals_of(detector, tested), np.array([seen.right for seen in tested])
    familiar = detector.familiarity.is_familiar([seen.features for seen in tested])
    yield share_estimate("the model", "answers right", right.sum(), len(right))
    yield share_estimate("the detector", "familiar", familiar.sum(), len(right))
    yield from auroc_estimates(signals | controls, right, [s.row.id for s in tested], detector.builder.seed)
    if len(tested) >= 2 * CALIBRATION_QUESTIONS:
        yield from after_calibration(signals, right, tested)


def at_home(rows: RunRows, tested: Sequence[Observation]) -> Iterator[Estimate]:
    """Yields what the state adds with no change of source, on the answers of which the judge is sure."""
    detector, trust = fit_detector(rows, tested)
    scored = [seen for seen, value in zip(tested, trust, strict=True) if not np.isnan(value)]
    signals = {AFTER: trust[~np.isnan(trust)], LOGPROB: signals_of(detector, scored)[LOGPROB]}
    right = np.array([seen.right for seen in scored])
    yield from auroc_estimates(signals, right, [seen.row.id for seen in scored], rows.run.seed)


def after_calibration(
    signals: Signals, right: np.ndarray, tested: Sequence[Observation]
) -> Iterator[Estimate]:
    """Calibrates as `calibrate` does on many draws, each scored on the rest. Intervals are the draws'."""
    generator, log_odds = np.random.default_rng(0), logit(signals[AFTER].clip(1e-9, 1 - 1e-9))
    features = [seen.features for seen in tested]
    figures: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(DRAWS):
        given, rest = np.split(generator.permutation(len(right)), [CALIBRATION_QUESTIONS])
        scale, shift = fit_rescaling(log_odds[given], right[given])
        trust = expit(scale * log_odds[rest] + shift)
        # Outcomes drawn from the probabilities themselves show how much of the error is sampling noise.
        for name, is_right in ((AFTER, right[rest]), (PERFECT, generator.random(len(rest)) < trust)):
            figures[name, "calibration error"].append(float(calibration_error(trust, is_right)))
        is_ordering = ordering_rows([tested[number].row.id for number in given], 0)
        ordering, testing = given[is_ordering], given[~is_ordering]
        familiar = Familiarity.fit([features[number] for number in ordering]).is_familiar(features)
        figures["the detector", "familiar after calibration"].append(familiar[rest].mean())
        for name, rate in product((AFTER, LOGPROB), ERROR_RATES):
            outcomes = Outcomes(signals[name], ~right)
            threshold = choose_threshold(outcomes[ordering], outcomes[testing[familiar[testing]]], rate)
            errors, answers = outcomes[rest[familiar[rest]]].counts(threshold)[:, 0]
            figures[name, f"answered at {rate:.0%}"].append(answers / len(rest))
            figures[name, f"draws above {rate:.0%}"].append(errors > rate * answers)
    for (name, measure), values in figures.items():
        limits = interval(np.array(values, dtype=float))
        yield estimate(name, measure, float(np.mean(values)), limits, len(right) - CALIBRATION_QUESTIONS)


if __name__ == "__main__":
    main()
