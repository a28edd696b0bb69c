"""A comparison of two models' knowledge, in the terminal and as a page that works offline."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from experiments.report.page import write_page
from experiments.report.text import one_line
from wack_lens.knowledge.comparison import SMALLEST_CHANGE
from wack_lens.terminal import say, show_table

CHANGES = ("lost", "gained", "same")
WORST_LOSSES = 5  # shown in the terminal


def headline(table: pd.DataFrame) -> str:
    """Returns the counts and the mean scores, as two sentences."""
    lost, gained, same = ((table["change"] == change).sum() for change in CHANGES)
    before, after = table[["score_before", "score_after"]].mean()
    return (
        f"Of {len(table):,} facts: {lost:,} lost ({lost / len(table):.1%}), {gained:,} gained "
        f"({gained / len(table):.1%}), {same:,} the same. "
        f"On average, the chance of a right answer went from {before:.0%} to {after:.0%}."
    )


def show_comparison(table: pd.DataFrame, names: Sequence[str]) -> None:
    """Prints the counts and the worst losses. `names` describe the two models."""
    say(f"Before: {names[0]}", f"After:  {names[1]}", headline(table))
    worst = table[table["change"] == "lost"].nsmallest(WORST_LOSSES, "difference")
    texts = worst[["question", "gold", "answer_before", "answer_after"]].map(one_line)
    scores = map("{:.2f} → {:.2f}".format, worst["score_before"], worst["score_after"])
    headings = ["worst losses", "right answer", "answer before", "answer after", "chance right"]
    if len(worst):
        show_table(headings, texts.assign(scores=list(scores)).to_numpy().tolist(), text_columns=4)


def write_comparison(path: Path, table: pd.DataFrame, names: Sequence[str], seed: int) -> None:
    """Writes the page: the scores plotted against each other, the counts by relation, and every fact."""
    table = table.assign(relation=table["relation"].fillna(""), size=table["difference"].abs())
    table["change"] = pd.Categorical(table["change"], CHANGES)
    facts = table.sort_values(["change", "size"], ascending=[True, False]).to_dict("records")
    shown = {"facts": facts, "relations": _by_relation(table), "headline": headline(table)}
    write_page(path, "comparison.html", names=names, seed=seed, smallest_change=SMALLEST_CHANGE, **shown)


def _by_relation(table: pd.DataFrame) -> list[dict]:
    """The counts and mean scores of each relation, the one with the most losses first."""
    counts = pd.crosstab(table["relation"], table["change"], dropna=False)
    means = table.groupby("relation")[["score_before", "score_after"]].mean()
    ranked = means.join(counts).sort_values(["lost", "gained"], ascending=False)
    return ranked.reset_index().to_dict("records")
