"""Trains the default judge on people's verdicts, and measures it by cross-validation over questions.

    python -m training.judge ../shared/data/judged [--write] [--third] [--second facebook/bart-large-mnli]

The folder holds nq301, evouna_nq and evouna_tq as .jsonl.gz, with `question, golds, answer, correct`.
"""

import dataclasses
import gzip
import json
from pathlib import Path
from typing import Any, Literal

import click
import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier

from wack_lens.hashing import uniform
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.golds import read_key
from wack_lens.judge.rules import ruling
from wack_lens.judge.second_model import SecondModel
from wack_lens.judge.trees import Weights, features
from wack_lens.matching import match
from wack_lens.questions.question import text_id

FILES = ("nq301", "evouna_nq", "evouna_tq")
WEIGHTS_PATH = Path(__file__).parents[1] / "wack_lens" / "judge" / "weights.json"
CREDIT = (
    "Trained by training/judge.py on people's verdicts: NQ301 (Kamalloo et al. 2023, ehsk/OpenQA-eval, MIT) "
    "and EVOUNA (Wang et al. 2023, wangcunxiang/QA-Eval, Apache-2.0). Their questions are from Natural "
    "Questions (CC BY-SA 3.0) and TriviaQA (Apache-2.0)."
)
RULES: tuple[Literal["substring", "words"], ...] = ("substring", "words")
FOLDS, INNER_FOLDS = 5, 3
RIGHT_FROM = 0.7
# The threshold for "wrong" is the lowest that still catches this share of each file's wrong answers.
MIN_WRONG_CAUGHT = 0.75


def read_verdicts(folder: Path) -> pd.DataFrame:
    """Returns a row for each answer, with what the rules say of it and its features."""
    rows = []
    for name in FILES:
        with gzip.open(folder / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
            rows += [json.loads(line) | {"file": name} for line in lines]
    for row in rows:
        comparison = Comparison(read_key(row["question"], tuple(row["golds"])), row["answer"])
        row["question_id"] = text_id(row["question"])  # The two NQ files share questions.
        row["ruling"] = ruling(comparison)
        row["features"] = features(comparison) if comparison.overlaps else None
    return pd.DataFrame(rows)


def train(rows: pd.DataFrame) -> Weights:
    """Returns trees fitted to all the rows. Their threshold is chosen on held-out answers."""
    held_out = [(_fit(rest), fold) for rest, fold in _folds(rows, INNER_FOLDS, "inner")]
    for wrong_below in np.arange(0.1, 0.5, 0.01).round(2):
        judged = pd.concat(
            _judged(dataclasses.replace(weights, wrong_below=wrong_below), fold[~fold.correct])
            for weights, fold in held_out
        )
        if (judged.verdict == "wrong").groupby(judged.file).mean().min() >= MIN_WRONG_CAUGHT:
            break
    return dataclasses.replace(_fit(rows), wrong_below=float(wrong_below))


def cross_validate(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows, each with the probability and verdict of a judge that never saw its question."""
    return pd.concat(_judged(train(rest), fold) for rest, fold in _folds(rows, FOLDS, "fold")).sort_index()


def is_set_aside(question_id: str) -> bool:
    """Returns whether a question is in the third that is kept unread, as a fair test of the rules."""
    return uniform("unread", question_id) < 1 / 3


def with_second_model(judged: pd.DataFrame, name: str) -> pd.DataFrame:
    model, unsure = SecondModel(name, None), judged[judged.verdict == "unsure"]
    decided = judged.copy()
    probability = np.array([model(row.question, row.answer, row.golds) for row in unsure.itertuples()])
    decided.loc[unsure.index, "probability"] = probability
    decided.loc[unsure.index, "verdict"] = np.where(probability >= 0.5, "right", "wrong")
    return decided


def scores(rows: pd.DataFrame, judged: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Returns percentages for each file and judge. Accuracy counts an unsure answer as right from 0.5 up."""
    calls: dict[str, list[Any]] = {
        how: [match(r.answer, r.golds, how) is not None for r in rows.itertuples()] for how in RULES
    }
    calls |= {published: list(rows[published]) for published in ("bem", "gpt4")}
    baselines = {
        name: rows.assign(probability=np.array(right, float), verdict=np.where(right, "right", "wrong"))
        for name, right in calls.items()
    }
    table = {}
    for name, frame in (baselines | judged).items():
        for file, part in frame.dropna(subset="probability").groupby("file"):
            agrees = (part.probability >= 0.5) == part.correct
            table[file, name] = {
                "accuracy": agrees.mean(),
                "95% within": _half_interval(agrees, part.question_id),
                "unsure": (part.verdict == "unsure").mean(),
                "right among called wrong": part.correct[part.verdict == "wrong"].mean(),
                "wrong ones caught": (part.verdict[~part.correct] == "wrong").mean(),
                "wrong among called right": (~part.correct[part.verdict == "right"]).mean(),
            }
    return (100 * pd.DataFrame(table).T).round(1).sort_index(level=0, sort_remaining=False)


def _half_interval(agrees: pd.Series, question_ids: pd.Series) -> float:
    """Returns half the width of the accuracy's 95% interval. Errors are summed by question first."""
    return 1.96 * np.sqrt(((agrees - agrees.mean()).groupby(question_ids).sum() ** 2).sum()) / len(agrees)


def _folds(rows: pd.DataFrame, count: int, salt: str) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    fold = rows.question_id.map(lambda question_id: int(uniform(salt, question_id) * count))
    return [(rows[fold != index], rows[fold == index]) for index in range(count)]


def _fit(rows: pd.DataFrame) -> Weights:
    weighable = rows[rows.features.notna()]
    table = pd.DataFrame(list(weighable.features), dtype=float)
    boosted = GradientBoostingClassifier(
        n_estimators=150,
        learning_rate=0.06,
        max_depth=4,
        min_samples_leaf=25,
        max_features=0.3,
        subsample=0.7,
        random_state=0,
    ).fit(table, weighable.correct)

    def nested(tree: Any, node: int = 0) -> Any:
        if tree.children_left[node] < 0:
            return round(float(tree.value[node, 0, 0]) * boosted.learning_rate, 4)
        branches = [nested(tree, children[node]) for children in (tree.children_left, tree.children_right)]
        return [table.columns[tree.feature[node]], round(float(tree.threshold[node]), 4), *branches]

    share_right = weighable.correct.mean()
    intercept = round(float(np.log(share_right / (1 - share_right))), 4)
    trees = [nested(estimator.tree_) for estimator in boosted.estimators_[:, 0]]
    return Weights(CREDIT, 0.5, RIGHT_FROM, _rule_shares(rows), intercept, trees)


def _rule_shares(rows: pd.DataFrame) -> dict[str, float]:
    """Returns the share of each rule's answers that are right, smoothed so that no rule is certain."""
    ruled = rows[rows.ruling.map(lambda ruled: ruled is not None and ruled.verdict != "unsure")]
    by_rule = ruled.correct.groupby(ruled.ruling.map(lambda ruled: ruled.rule))
    return ((by_rule.sum() + 0.5) / (by_rule.size() + 1)).round(3).to_dict()


def _judged(weights: Weights, rows: pd.DataFrame) -> pd.DataFrame:
    probability = list(map(weights.probability, rows.ruling, rows.features))
    return rows.assign(probability=probability, verdict=list(map(weights.verdict, probability)))


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--write", is_flag=True, help="Train on all the rows and replace the package's weights.")
@click.option("--second", help="Also measure this NLI or chat model on the unsure answers.")
@click.option("--third", is_flag=True, help="Score only the third of the questions that is set aside.")
def main(folder: Path, write: bool, second: str | None, third: bool) -> None:
    rows = read_verdicts(folder)
    if write:
        fields = dataclasses.asdict(train(rows))
        WEIGHTS_PATH.write_text(json.dumps(fields, separators=(",", ":")) + "\n", encoding="utf-8")
    judged = {"judge": cross_validate(rows)}
    if third:
        rows = rows[rows.question_id.map(is_set_aside)]
        judged["judge"] = judged["judge"].loc[rows.index]
    if second:
        judged[f"judge + {second}"] = with_second_model(judged["judge"], second)
    click.echo(scores(rows, judged).to_string())


if __name__ == "__main__":
    main()
