"""What a run's probes have found, in plain words and as tables, for the terminal and the report alike."""

from typing import Any

import pandas as pd

from experiments.report.sentences import condition
from experiments.runs.run import Run
from probes.plots.style import PLACES, readable
from probes.sweeps.results import ERRED, KEYS, KNEW, UNBALANCED

TABLE_NOTE = (
    "`rows` counts the smallest class. `probe` and `controls` are accuracies, with the probe's 95% interval. "
    "`added` is how far the probe lowers the controls' log-loss."
)
ADVICE = "For more rows, run it again with a larger --limit, or with --setting suggestion."
_CONTRASTS = {
    KNEW: "what the model knew but missed (HK+) from what it never knew (HK-)",
    ERRED: "the known questions that the model misses (HK+) from those that it gets right",
}

Table = tuple[list[str], list[list[str]]]  # the headings, and the rows


def lead(verdicts: pd.DataFrame) -> dict[Any, Any] | None:
    """Returns the row of `Results.best` that a summary leads with, or None if there is none.

    That is HK+ against HK- where it has the most rows, and never the task that happened to score best.
    """
    main = verdicts.query("main").assign(is_other=lambda best: best["task"] != KNEW)
    ranked = main.sort_values(["is_other", "rows_per_class", "position"], ascending=[True, False, True])
    return next(iter(ranked.to_dict("records")), None)


def main_finding(run: Run, verdicts: pd.DataFrame) -> list[str]:
    """Returns what the leading probe found, what that means, and how the other main verdicts came out."""
    if (best := lead(verdicts)) is None or pd.isna(
        best["p_value"]
    ):  # scores of an early release have no test
        return [best["verdict"] if best else "No setting gave enough rows to probe."]
    contrast = _CONTRASTS.get(best["task"], readable(best["task"]))
    how, where = condition(run, best["setting"]).capitalize(), PLACES[best["position"]]
    chance = "33%" if best["task"] == "three_way" else "50%"
    note = f", {UNBALANCED}" if best["unbalanced_relations"] else ""
    verb = "add something" if best["significant"] else "are not shown to add anything"
    sentences = [
        f"{how}, a probe of the activations {where} tells {contrast} with {best['accuracy']:.0%} accuracy "
        f"(chance is {chance}{note}).",
        f"Controls, which see no activations, score {best['joint_accuracy']:.0%} alone and "
        f"{best['joint_accuracy'] + best['added_accuracy']:.0%} with the probe's help, so the activations "
        f"{verb} (corrected p = {best['p_value']:.2g}).",
    ]
    if best["task"] == KNEW:
        sentences.append("This tests what it knows, not whether it will err.")
    others = verdicts.query("main").set_index(KEYS).drop([tuple(best[key] for key in KEYS)])
    if len(others):
        count = others["significant"].sum()
        sentences.append(f"{count or 'None'} of the run's {len(others)} other main tests found a gain.")
    return sentences


def verdict_table(best: pd.DataFrame, keys: list[str]) -> Table:
    """Returns rows of `Results.best` or `Results.by_relation` as text. The columns `keys` name a row."""
    columns = {key: best[key].map(readable if key == "task" else str) for key in keys}
    columns["rows"] = best["rows_per_class"].map("{:,}".format)
    if "unbalanced_relations" in best:
        columns["rows"] += best["unbalanced_relations"].map({True: f" ({UNBALANCED})", False: ""})
    columns["probe"] = ["{accuracy:.1%} ({low:.0%}-{high:.0%})".format_map(row) for _, row in best.iterrows()]
    if "pair_accuracy" in best and best["pair_accuracy"].notna().any():
        columns["twins in order"] = best["pair_accuracy"].map("{:.1%}".format, na_action="ignore")
    columns["controls"] = best["joint_accuracy"].map("{:.1%}".format, na_action="ignore")
    columns["added"] = best["added_value"].map("{:+.3f}".format, na_action="ignore")
    if "p_value" in best:
        columns["p"] = best["p_value"].map("{:.2g}".format, na_action="ignore")
        columns["adds"] = best["significant"].map({True: "yes", False: "not shown"})
    return list(columns), pd.DataFrame(columns).fillna("").to_numpy().tolist()
