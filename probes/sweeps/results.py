"""`Results`: one tidy table, from which every summary and picture is computed."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import nan
from pathlib import Path

import pandas as pd

from probes.fitting.probe import Probe
from probes.stats import ALPHA, holm, points
from wack_lens import migrate
from wack_lens.errors import WackError
from wack_lens.files import FORMAT_VERSION, check_version, write_text

KEYS = ["task", "setting", "position"]
COLUMNS = [*KEYS, "hook", "layer", "seed", "metric", "value"]
PREDICTION_COLUMNS = [*KEYS, "seed", "id", "label", "predicted", "weight"]
KNEW, ERRED = "hk_plus_vs_hk_minus", "hk_plus_vs_correct"  # the two tasks that a run is mainly about
UNBALANCED = "relations not balanced"  # stands beside an accuracy that may partly reflect the relation
_ADDED = [f"added_{what}{end}" for what in ("value", "accuracy") for end in ("", "_low", "_high")]
_BEST = [
    *(*KEYS, "rows_per_class", "chosen", "accuracy", "low", "high", "auroc", "control", "control_accuracy"),
    *("margin", "margin_low", "margin_high", *_ADDED, "p_uncorrected", "pair_accuracy", "r2"),
    *("joint_accuracy", "p_value", "significant", "verdict", "unbalanced_relations", "main"),
]
_OF_RELATION = ["rows_per_class", "accuracy", "low", "high", "auroc", "joint_accuracy", "added_value"]
_SHOWN = [*KEYS, "main", "accuracy", "low", "high", "joint_accuracy", "added_value", "p_value"]
_NUMBERS = {"layer": "Int64", "seed": "Int64", "value": "float", "weight": "float", "format_version": "int"}
_OF_TASK = ["rows_per_class", "unbalanced_relations"]  # the metrics that `curves` repeats on every row
_HEAD = " head "
_FORMULA = r"[=+\-@\t\r']"


@dataclass(repr=False)
class Results:
    """The scores of a sweep.

    Attributes
    ----------
    table
        One score a row, with the columns of a run's results.csv.
    probes
        Each seed's probe, by "task/setting/position/seed". Under cross-fitting it is trained on all the
        rows, at the hook point that did best out of fold, so score it on other rows only.
    predictions
        What each test row was called by a probe that never saw it, and the row's weight in the accuracy.
    skipped
        Sentences that say which settings and classes had too few rows to probe.

    Examples
    --------
    >>> Results.load("run/results.csv").best()[["task", "setting", "accuracy", "verdict"]]
    """

    table: pd.DataFrame
    probes: dict[str, Probe] = field(default_factory=dict, kw_only=True)
    predictions: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=PREDICTION_COLUMNS), kw_only=True
    )
    skipped: list[str] = field(default_factory=list, kw_only=True)

    def __post_init__(self) -> None:
        self.table = self.table.astype({"layer": "Int64", "seed": "Int64", "value": float})

    def __repr__(self) -> str:
        shown = self.best()[_SHOWN].to_string(index=False, float_format="{:.3f}".format, max_rows=30)
        return f"Results\n{shown}" if len(self.table) else "Results of no task"

    def _repr_html_(self) -> str:
        return self.best()[_SHOWN].to_html(index=False, float_format="{:.3f}".format)

    @classmethod
    def join(cls, parts: Iterable[Results]) -> Results:
        """Returns several sweeps as one.

        Parameters
        ----------
        parts
            The sweeps.

        Returns
        -------
        Results
            All their scores. Their verdicts are then corrected together.
        """
        joined = [cls(pd.DataFrame(columns=COLUMNS)), *parts]
        return cls(
            pd.concat([part.table for part in joined], ignore_index=True),
            probes={key: probe for part in joined for key, probe in part.probes.items()},
            predictions=pd.concat([part.predictions for part in joined], ignore_index=True),
            skipped=[reason for part in joined for reason in part.skipped],
        )

    def curves(self, metric: str = "accuracy") -> pd.DataFrame:
        """Returns the score of each hook point, of the chosen probe ("best") and of each "control:NAME".

        Parameters
        ----------
        metric
            "accuracy", "auroc" or another metric of the table. A continuous target's is "r2".

        Returns
        -------
        DataFrame
            Each series' `mean`, `low` and `high`. The interval is the 95% bootstrap one where there is one,
            and else one standard deviation over seeds. The hook of a single head reads "z head 3", and has
            a `head`. Each row also has its task's `rows_per_class` and `unbalanced_relations`.
        """
        table, keys = self.table, [*KEYS, "hook", "layer"]
        metrics = set(table["metric"])
        metric = "r2" if metric == "accuracy" and metrics & {"accuracy", "r2"} == {"r2"} else metric
        if len(table) and metric not in metrics:
            raise WackError(f"These results have no metric {metric!r}.")

        def gather(name: str) -> pd.api.typing.SeriesGroupBy:
            return table[table["metric"] == name].groupby(keys, dropna=False, sort=False)["value"]

        found = gather(metric).agg(["mean", "std"]).fillna(0).reset_index()
        for name, sign in (("low", -1), ("high", 1)):
            bound = gather(f"{metric}_{name}").first().rename(name).reset_index()
            found = found.merge(bound, how="left", on=keys)
            found["bootstrap"] = found[name].notna() & (found["hook"] != "control:shuffled")
            found[name] = found[name].fillna(found["mean"] + sign * found["std"])
        found["head"] = found["hook"].astype(str).str.extract(rf"{_HEAD}(\d+)$")[0].astype("Int64")
        totals = table[table["seed"].isna()].pivot_table("value", KEYS, "metric").reindex(columns=_OF_TASK)
        found = found.join(totals, on=KEYS)
        return found.assign(unbalanced_relations=found["unbalanced_relations"] == 1)

    def best(self) -> pd.DataFrame:
        """Returns a row for each task and position: the chosen probe, and what it adds to its controls.

        Returns
        -------
        DataFrame
            `accuracy` is the probe's, with the ends `low` and `high` of its interval, and `joint_accuracy`
            that of all the controls together. `added_value` is how far the probe lowers their log-loss, in
            nats a row. `p_value` tests that, and `significant` says whether it is below 0.05. `main` marks
            the verdicts that were named in advance, which are corrected among themselves by Holm's method.
            The others are exploration, and are corrected among all. `rows_per_class` counts the smallest
            class. `unbalanced_relations` is true where the rows were too few to make the classes equal
            within each relation, so that `accuracy` may partly reflect the relation.
        """
        needed = self.table[self.table["layer"].isna() | (self.table["metric"] == "selected")]
        curves, rows = Results(needed).curves().set_index("hook").groupby(KEYS, sort=False), []
        for key, table in needed.groupby(KEYS, sort=False):
            series, picks = curves.get_group(key), table[table["metric"] == "selected"]
            controls = series["mean"].filter(regex="^control:")
            row = table[table["hook"] == "best"].groupby("metric")["value"].mean().to_dict()
            row |= series.loc["best", [*KEYS, "low", "high", *_OF_TASK]].to_dict()
            row["chosen"] = ", ".join(dict.fromkeys(map(_place, picks["hook"], picks["layer"])))
            row |= {"control": controls.idxmax().removeprefix("control:"), "control_accuracy": controls.max()}
            rows.append(row | {"joint_accuracy": controls.get("control:joint", nan)})
        best = pd.DataFrame(rows, columns=_BEST).astype({"rows_per_class": int, "unbalanced_relations": bool})
        best["main"], best["p_value"] = best["main"] != 0, holm(best["p_uncorrected"].tolist())
        best.loc[best["main"], "p_value"] = holm(best.loc[best["main"], "p_uncorrected"].tolist())
        best["significant"] = best["p_value"] < ALPHA
        among = {True: int(best["main"].sum()), False: len(best)}
        best["verdict"] = [_verdict(row, among[row["main"]]) for row in best.to_dict("records")]
        return best

    def by_relation(self) -> pd.DataFrame:
        """Returns the chosen probes' scores on each relation, since one relation can carry a whole effect.

        Returns
        -------
        DataFrame
            A row for each task, position and relation that has five rows of each class, largest first. The
            columns are as in `best`. They come from the same probes, which were trained on all relations.
        """
        named = self.table["metric"].astype(str).str.extract(r"(?s)^relation_(?P<name>\w+):(?P<relation>.*)")
        lines = self.table.join(named).dropna(subset="name")
        table = lines.pivot_table("value", [*KEYS, "relation"], "name", sort=False).reindex(
            columns=_OF_RELATION
        )
        table = table.astype({"rows_per_class": int}).rename_axis(columns=None).reset_index()
        return table.sort_values("rows_per_class", ascending=False, kind="stable", ignore_index=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the table as a CSV file. `save_probes` writes the probes.

        Parameters
        ----------
        path
            The file to write.
        """
        write_csv(self.table, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Results:
        """Reads a table that `save` wrote.

        Parameters
        ----------
        path
            The file, such as a run's results.csv.

        Returns
        -------
        Results
            The scores, without probes or predictions.
        """
        return cls(read_csv(Path(path), COLUMNS))


def read_csv(path: Path, columns: list[str]) -> pd.DataFrame:
    """Reads the `columns` of a file that `write_csv` wrote. Text such as "NA" stays text."""
    types = {name: _NUMBERS.get(name, "str") for name in (*columns, "format_version")}
    blank = {name: [""] for name in _NUMBERS}
    try:
        table = migrate.table(pd.read_csv(path, dtype=types, keep_default_na=False, na_values=blank))
        check_version(max(table["format_version"].tolist(), default=FORMAT_VERSION), path)
        texts = {name: table[name].str.removeprefix("'") for name in columns if name not in _NUMBERS}
        return table.assign(**texts)[columns]
    except WackError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise WackError(f"{path} is not the table that wack-lens wrote: {error}") from error


def write_csv(table: pd.DataFrame, path: Path, for_spreadsheets: bool = False) -> None:
    """Writes a table, with the format version as its last column.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    quoted = table.replace(f"^({_FORMULA})", r"'\1", regex=True)
    encoding = "utf-8-sig" if for_spreadsheets else "utf-8"  # without the mark, Excel garbles accents
    write_text(path, quoted.assign(format_version=FORMAT_VERSION).to_csv(index=False), encoding)


def head_series(hook: str, head: int) -> str:
    """Returns the name under which one head stands in the table's `hook` column."""
    return f"{hook}{_HEAD}{head}"


def _place(series: str, layer: int) -> str:
    """Returns a probe's place as text, such as "mlp_out 20" or "z 9 head 6"."""
    hook, separator, head = series.partition(_HEAD)
    return hook if pd.isna(layer) else f"{hook} {layer}{separator}{head}"


def _verdict(row: dict, n_verdicts: int) -> str:
    if pd.isna(row["p_value"]):
        return (
            "No verdict: these scores were made without a test of added value. Probe the run again for one."
        )
    unit, score = ("nats", "accuracy") if pd.isna(row["r2"]) else ("of the variance", "R²")
    p_value = f"p = {row['p_value']:.2g}" + f", corrected for {n_verdicts} verdicts" * (n_verdicts > 1)
    gain = points(row["added_accuracy"], row["added_accuracy_low"], row["added_accuracy_high"])
    figures = f"added value {row['added_value']:+.3f} {unit}, {p_value}; {score} {gain}"
    if pd.isna(row["joint_accuracy"]):
        found = "beats chance" if row["significant"] else "cannot be told from chance"
        return f"The probe {found} ({figures}). It had no other control: give `texts` or `confounds`."
    if row["significant"]:
        return f"The probe beats its controls: it adds to all of them together ({figures})."
    return f"The probe is not shown to add anything to its controls ({figures})."
