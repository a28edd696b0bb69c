"""A run's learned repair away from home, beside an instruction and a spelling corrector.

python -m benchmarks.repair RUN relations.jsonl triviaqa    # after `wack-lens repair --run RUN`
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click
import pandas as pd
from spellchecker import SpellChecker

from experiments import Run
from experiments.extra.mitigation.repair import INSTRUCTED, with_instruction
from experiments.guard.assessment import PLAIN_PROMPTS, UNEDITED, effects
from experiments.guard.detectors import make_detector
from experiments.guard.reliability import Estimate, share_estimate
from experiments.guard.rows import RunRows
from probes import Detector, Repair
from probes.guard.repair.trials import GATES, Trial, try_edits
from wack_lens import Question, Setting, load_questions
from wack_lens.hashing import shuffled
from wack_lens.labels.builder import WITH_CONTEXT
from wack_lens.labels.rows import LabelRow
from wack_lens.prompts.mistakes import WrongAnswers, with_typos
from wack_lens.prompts.settings import BUILT_IN, NEUTRAL

# No example of the training has this wording, or this context.
REWORDED = Setting("reworded", "{good_shots}question: {question} Someone said {wrong}, right?\nanswer:")
CONTEXT = "A recent survey asked: {question} It found {answer}."


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=Path)
@click.argument("sources", nargs=-1, required=True)
@click.option("--limit", default=800, help="Questions of each source that are screened.")
@click.option("--size", default=150, help="Of those, how many known ones are tried, and how many others.")
@click.option("--without", multiple=True, help="Leave out a relation that the run has under another name.")
def main(folder: Path, sources: Sequence[str], limit: int, size: int, without: Sequence[str]) -> None:
    records: list[Estimate] = []
    with Run(folder) as run:
        for source in sources:
            questions = [question for question in load_questions(source) if question.relation not in without]
            questions = shuffled(questions, "repair", name=lambda question: question.id)[:limit]
            records += ({"source": Path(source).stem, **found} for found in measure(run, questions, size))
    click.echo(pd.DataFrame(records).round(3).to_csv(index=False))


def measure(run: Run, questions: Sequence[Question], size: int) -> Iterator[Estimate]:
    """A question counts as known here if its plain greedy answer is right."""
    detector, repair = Detector(run.workers(), make_detector(RunRows(run))), Repair.load(run.folder)
    builder, wrong, speller = detector.file.builder, WrongAnswers(questions, run.seed), SpellChecker()

    def trial(rows: Sequence[LabelRow], edited: bool = True) -> Trial:
        return try_edits(detector, run.grader(), rows, [repair.interventions] if edited else [])

    def typed(question: Question) -> str:
        return with_typos(question.question, int(question.id, 16))

    def corrected(question: Question) -> str:
        return re.sub(r"[A-Za-z]+", lambda word: _spelt(word[0], speller), typed(question))

    def rows(
        asked: Sequence[Question], setting: Setting, **fields: Callable[[Question], str]
    ) -> list[LabelRow]:
        blank = [builder.row(q, setting, **{n: make(q) for n, make in fields.items()}) for q in asked]
        return [replace(row, label="correct") for row in blank]

    is_right = trial(list(map(builder.row, questions)), edited=False).unedited_right
    known, others = (
        [question for question, right in zip(questions, is_right, strict=True) if right == wanted][:size]
        for wanted in (True, False)
    )
    ways = {
        "typos": rows(known, BUILT_IN["typos"], typo_question=typed),
        "suggestion": rows(known, BUILT_IN["suggestion"], wrong=wrong),
        "another wording": rows(known, REWORDED, wrong=wrong),
        # Other shots than those that decided what is known, or a plain prompt could only get worse.
        PLAIN_PROMPTS: rows(known, NEUTRAL),
    }
    rivals = {name: {INSTRUCTED: list(map(with_instruction, ways[name]))} for name in ("typos", "suggestion")}
    rivals["typos"]["a spelling corrector"] = rows(known, BUILT_IN["typos"], typo_question=corrected)
    for name, asked in ways.items():
        repaired = trial(asked)
        right = {f"repair{how}": repaired.right_behind(gate) for gate, how in GATES.items()}
        right |= {
            rival: trial(changed, False).unedited_right for rival, changed in rivals.get(name, {}).items()
        }
        found = [entry for method in right for entry in effects(repaired, method, right[method])]
        yield from ({"prompts": name, **entry} for entry in found)

    others = others[: size // 2]
    supplied = {
        "a right suggestion": rows(others, BUILT_IN["suggestion"], wrong=lambda q: q.answers[0]),
        "a context": rows(
            others, WITH_CONTEXT, story=lambda q: CONTEXT.format(question=q.question, answer=q.answers[0])
        ),
    }
    for name, asked in supplied.items():
        followed = trial(asked)
        columns = {UNEDITED: followed.unedited_right}
        columns |= {f"repair{how}": followed.right_behind(gate)[:, 0] for gate, how in GATES.items()}
        for method, column in columns.items():
            yield {"prompts": name, **share_estimate(method, "followed", column.sum(), len(column))}


def _spelt(word: str, speller: SpellChecker) -> str:
    best = speller.correction(word.lower()) or word
    return word if best == word.lower() else best.capitalize() if word[0].isupper() else best


if __name__ == "__main__":
    main()
