"""A run's detector on other sources of questions, and detectors trained on every source but the tested one.

python -m benchmarks.guard RUN triviaqa nq mine.csv
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.special import expit, logit

from experiments import Run
from experiments.extra.mitigation.selective import control_signals
from experiments.guard.calibration import ordering_rows
from experiments.guard.detector_rows import RunRows
from experiments.guard.detectors import SOURCE, examiner_of, fit_detector, make_detectors, unfitted_detector
from experiments.guard.reliability import (
    AFTER,
    ERROR_RATES,
    LOGPROB,
    Record,
    auroc_records,
    calibration_error,
    record,
    share_record,
    signals_of,
)
from probes.guard.detection.files import DetectorFile
from probes.guard.detection.training import Example, fit_rescaling
from probes.guard.routing import Outcomes, choose_threshold
from wack_lens import Question, load_questions
from wack_lens.hashing import shuffled
from wack_lens.labels.rows import LabelRow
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
        run_rows, run_detector, examiner = RunRows(run), make_detectors(run), examiner_of(run)
        taken = {text_id(row.question) for row in run_rows.by_question.values()}
        blank = {SOURCE: run_rows.training()}
        for source in sources:
            questions = unused_questions(source, size, skip, taken)
            taken |= {text_id(question.question) for question in questions}
            blank[Path(source).stem] = list(map(run_rows.questioner.row, questions))
        answered = {name: examiner.examples(rows, name, len(rows)) for name, rows in blank.items()}
        unfitted = unfitted_detector(run_rows)
    records = []
    for tested in list(answered)[1:]:
        others = [answered[name] for name in answered if name != tested]
        rows, examples = ([entry for other in others for entry in other[part]] for part in (0, 1))
        mixed = [rows[number] for number in shuffled(range(len(rows)), "controls")]
        cut = len(mixed) // 4
        controls = control_signals(mixed[cut:], mixed[:cut], answered[tested][0], unfitted.seed)
        detectors = {SOURCE: run_detector, "the other sources": fit_detector(unfitted, rows, examples, ())[0]}
        for trained_on, detector in detectors.items():
            found = scores(detector, answered[tested][1], {} if trained_on == SOURCE else controls)
            records += ({"tested": tested, "trained_on": trained_on, **entry} for entry in found)
        found = at_home(unfitted, *answered[tested])
        records += ({"tested": tested, "trained_on": "itself, out of fold", **entry} for entry in found)
    click.echo(pd.DataFrame(records).round(3).to_csv(index=False))


def unused_questions(source: str, size: int, skip: int, taken: set[str]) -> list[Question]:
    questions = load_questions(source)
    if len(questions) > skip:
        taken = taken | {text_id(question.question) for question in load_questions(source, limit=skip)}
    fresh = [question for question in questions if text_id(question.question) not in taken]
    return shuffled(fresh, "guard", name=lambda question: question.id)[:size]


def scores(
    detector: DetectorFile, examples: Sequence[Example], controls: dict[str, np.ndarray]
) -> Iterator[Record]:
    signals, right = signals_of(detector, examples), np.array([example.right for example in examples])
    yield share_record("the model", "answers right", right.sum(), len(right))
    if detector.familiarity:
        familiar = detector.familiarity.is_familiar([example.reading for example in examples])
        yield share_record("the detector", "familiar", familiar.sum(), len(right))
    yield from auroc_records(signals | controls, right, [e.question for e in examples], detector.seed)
    if len(examples) >= 2 * CALIBRATION_QUESTIONS:
        yield from after_calibration(signals, right, examples)


def at_home(
    unfitted: DetectorFile, rows: Sequence[LabelRow], examples: Sequence[Example]
) -> Iterator[Record]:
    """What the state adds with no change of source, on the answers of which the judge is sure."""
    detector, trust = fit_detector(unfitted, rows, examples, ())
    scored = [example for example, value in zip(examples, trust, strict=True) if not np.isnan(value)]
    signals = {AFTER: trust[~np.isnan(trust)], LOGPROB: signals_of(detector, scored)[LOGPROB]}
    right = np.array([example.right for example in scored])
    yield from auroc_records(signals, right, [example.question for example in scored], detector.seed)


def after_calibration(
    signals: dict[str, np.ndarray], right: np.ndarray, examples: Sequence[Example]
) -> Iterator[Record]:
    """As `calibrate` does it, on many draws, each scored on the other questions. Intervals are the draws'."""
    generator, log_odds = np.random.default_rng(0), logit(signals[AFTER].clip(1e-9, 1 - 1e-9))
    figures: dict[tuple[str, str], list[float]] = {}
    for _ in range(DRAWS):
        given, rest = np.split(generator.permutation(len(right)), [CALIBRATION_QUESTIONS])
        scale, shift = fit_rescaling(log_odds[given], right[given])
        trust = expit(scale * log_odds[rest] + shift)
        # Outcomes drawn from the probabilities themselves show how much of the error is sampling noise.
        for name, is_right in ((AFTER, right[rest]), (PERFECT, generator.random(len(rest)) < trust)):
            figures.setdefault((name, "calibration error"), []).append(
                float(calibration_error(trust, is_right))
            )
        orders = ordering_rows([examples[number] for number in given], 0)
        for name in (AFTER, LOGPROB):
            outcomes = Outcomes(signals[name], ~right)
            for rate in ERROR_RATES:
                threshold = choose_threshold(outcomes.at(given[orders]), outcomes.at(given[~orders]), rate)
                errors, answers = outcomes.at(rest).counts(np.array([threshold]))[:, 0]
                figures.setdefault((name, f"answered at {rate:.0%}"), []).append(answers / len(rest))
                figures.setdefault((name, f"draws above {rate:.0%}"), []).append(errors > rate * answers)
    for (name, measure), values in figures.items():
        limits = np.quantile(np.array(values, dtype=float), [0.025, 0.975])
        yield record(name, measure, np.mean(values), limits, len(right) - CALIBRATION_QUESTIONS)


if __name__ == "__main__":
    main()
