"""`Results`: one tidy table, from which every summary and picture is computed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from probes.fitting.saving import Probe
from wack_lens.errors import WackError
from wack_lens.files import check_version, write_text

FORMAT_VERSION = 1  # of every CSV file, in its last column
KEYS = ["task", "setting", "position"]
COLUMNS = [*KEYS, "hook", "layer", "seed", "metric", "value"]
PREDICTION_COLUMNS = [*KEYS, "seed", "id", "label", "predicted"]
_FORMULA = r"[=+\-@\t\r']"


@dataclass
class Results:
    """`table` has the columns of results.csv, which docs/formats.md describes.

    `probes` are each seed's chosen probe and `predictions` its answers on the test rows; `skipped` says
    which tasks had too few rows. `save` writes the table alone.
    """

    table: pd.DataFrame
    probes: dict[str, Probe] = field(default_factory=dict, kw_only=True, repr=False)
    predictions: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=PREDICTION_COLUMNS), kw_only=True, repr=False
    )
    skipped: list[str] = field(default_factory=list, kw_only=True)

    def __post_init__(self) -> None:
        self.table = self.table.astype({"layer": "Int64", "seed": "Int64", "value": float})

    @classmethod
    def join(cls, parts: Iterable[Results]) -> Results:
        joined = [cls(pd.DataFrame(columns=COLUMNS)), *parts]
        return cls(
            pd.concat([part.table for part in joined], ignore_index=True),
            probes={key: probe for part in joined for key, probe in part.probes.items()},
            predictions=pd.concat([part.predictions for part in joined], ignore_index=True),
            skipped=[reason for part in joined for reason in part.skipped],
        )

    def curves(self, metric: str = "accuracy") -> pd.DataFrame:
        """Mean, low and high for each hook point, for "best" and for each "control:...".

        The interval is the 95% bootstrap one where there is one, and else one standard deviation over seeds.
        """
        table, keys = self.table, [*KEYS, "hook", "layer"]
        if len(table) and metric not in set(table["metric"]):
            raise WackError(f"These results have no metric {metric!r}.")

        def gather(name: str) -> pd.api.typing.SeriesGroupBy:
            return table[table["metric"] == name].groupby(keys, dropna=False, sort=False)["value"]

        found = gather(metric).agg(["mean", "std"]).fillna(0).reset_index()
        for name, sign in (("low", -1), ("high", 1)):
            bound = gather(f"{metric}_{name}").first().rename(name).reset_index()
            found = found.merge(bound, how="left", on=keys)
            found["bootstrap"] = found[name].notna()
            found[name] = found[name].fillna(found["mean"] + sign * found["std"])
        return found

    def best(self) -> pd.DataFrame:
        """A row for each task and position: the chosen probe beside its best control, and a verdict."""
        curves, rows = self.curves().groupby(KEYS, sort=False), []
        for key, table in self.table.groupby(KEYS, sort=False):
            own = curves.get_group(key).set_index("hook")
            controls = own[own.index.str.startswith("control:")]["mean"]
            totals = table[table["hook"] == "best"].groupby("metric")["value"].mean()
            picks = table[table["metric"] == "selected"]
            places = Counter(
                f"{h} {n}".removesuffix(" <NA>") for h, n in zip(picks["hook"], picks["layer"], strict=True)
            )
            row = {
                **dict(zip(KEYS, key, strict=True)),
                "rows_per_class": int(totals["rows_per_class"]),
                "chosen": ", ".join(places),
                "accuracy": own.loc["best", "mean"],
                "low": own.loc["best", "low"],
                "high": own.loc["best", "high"],
                "auroc": totals.get("auroc", float("nan")),
                "control": controls.idxmax().removeprefix("control:"),
                "control_accuracy": controls.max(),
                **{name: totals[name] for name in ("margin", "margin_low", "margin_high")},
            }
            rows.append({**row, "verdict": _verdict(row)})
        return pd.DataFrame(rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_csv(self.table, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Results:
        return cls(read_csv(Path(path), COLUMNS))


def read_csv(path: Path, columns: list[str]) -> pd.DataFrame:
    """The inverse of `write_csv`. Text such as "NA" stays text."""
    numbers = [name for name in columns if name in ("layer", "seed", "value")]
    texts = [name for name in columns if name not in numbers]
    try:
        table = pd.read_csv(
            path,
            usecols=[*columns, "format_version"],
            dtype={
                **dict.fromkeys(texts, str),
                "seed": "Int64",
                "layer": "Int64",
                "value": float,
                "format_version": int,
            },
            keep_default_na=False,
            na_values={name: [""] for name in numbers},
        )
    except (ValueError, TypeError) as error:
        raise WackError(f"{path} is not the table that wack-lens wrote: {error}") from error
    check_version(max(table["format_version"].tolist(), default=1), FORMAT_VERSION, path)
    return table.assign(**{name: table[name].str.removeprefix("'") for name in texts})[columns]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    quoted = table.replace(f"^({_FORMULA})", r"'\1", regex=True)
    write_text(path, quoted.assign(format_version=FORMAT_VERSION).to_csv(index=False))


def points(gap: float, low: float, high: float) -> str:
    return f"{100 * gap:+.1f} points, 95% interval {100 * low:+.1f} to {100 * high:+.1f}"


def _verdict(row: dict) -> str:
    gap = points(row["margin"], row["margin_low"], row["margin_high"])
    if row["margin_low"] > 0:
        return f"The probe beats its best control, {row['control']} ({gap})."
    if row["margin_high"] < 0:
        return f"The probe does worse than its best control, {row['control']} ({gap})."
    return f"The probe cannot be told from its best control, {row['control']} ({gap})."
