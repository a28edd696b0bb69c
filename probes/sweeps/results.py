"""`Results`: one tidy table, from which every summary and picture is computed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import nan
from pathlib import Path

import pandas as pd

from probes.fitting.probe import Probe
from probes.stats import ALPHA, holm, points
from wack_lens.errors import WackError
from wack_lens.files import check_version, write_text

FORMAT_VERSION = 2  # of every CSV file, in its last column
KEYS = ["task", "setting", "position"]
COLUMNS = [*KEYS, "hook", "layer", "seed", "metric", "value"]
PREDICTION_COLUMNS = [*KEYS, "seed", "id", "label", "predicted"]
_ADDED = [f"added_{what}{end}" for what in ("value", "accuracy") for end in ("", "_low", "_high")]
_BEST = [
    *(*KEYS, "rows_per_class", "chosen", "accuracy", "low", "high", "auroc", "control", "control_accuracy"),
    *("margin", "margin_low", "margin_high", *_ADDED, "p_uncorrected", "pair_accuracy", "r2"),
    *("joint_accuracy", "p_value", "significant", "verdict"),
]
_HEAD = " head "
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
        A continuous target's metric is "r2". The hook of a single head reads "z head 3", and has a `head`.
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
        return found

    def best(self) -> pd.DataFrame:
        """A row for each task and position: the chosen probe, and what it adds to its controls.

        `added_value` is how far the probe lowers the log-loss of all the controls together, in nats a row.
        `p_value` tests that, corrected for the number of rows here (Holm), and decides `significant`.
        """
        curves, rows = self.curves().groupby(KEYS, sort=False), []
        for key, table in self.table.groupby(KEYS, sort=False):
            series = curves.get_group(key).set_index("hook")
            controls = series[series.index.str.startswith("control:")]["mean"]
            totals = table[table["hook"] == "best"].groupby("metric")["value"].mean()
            picks = table[table["metric"] == "selected"]
            places = Counter(map(_place, picks["hook"], picks["layer"]))
            rows.append(
                {
                    **dict(zip(KEYS, key, strict=True)),
                    "rows_per_class": int(totals["rows_per_class"]),
                    "chosen": ", ".join(places),
                    "accuracy": totals.get("accuracy", nan),
                    "low": series.loc["best", "low"],
                    "high": series.loc["best", "high"],
                    "auroc": totals.get("auroc", nan),
                    "control": controls.idxmax().removeprefix("control:"),
                    "control_accuracy": controls.max(),
                    **{name: totals[name] for name in ("margin", "margin_low", "margin_high")},
                    **{
                        name: totals.get(name, nan)
                        for name in (*_ADDED, "p_uncorrected", "pair_accuracy", "r2")
                    },
                    "joint_accuracy": controls.get("control:joint", nan),
                }
            )
        for row, p_value in zip(rows, holm([row["p_uncorrected"] for row in rows]), strict=True):
            row |= {"p_value": p_value, "significant": bool(p_value < ALPHA)}
            row["verdict"] = _verdict(row, len(rows))
        return pd.DataFrame(rows, columns=_BEST)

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


def write_csv(table: pd.DataFrame, path: Path, for_spreadsheets: bool = False) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    quoted = table.replace(f"^({_FORMULA})", r"'\1", regex=True)
    encoding = "utf-8-sig" if for_spreadsheets else "utf-8"  # without the mark, Excel garbles accents
    write_text(path, quoted.assign(format_version=FORMAT_VERSION).to_csv(index=False), encoding)


def head_series(hook: str, head: int) -> str:
    return f"{hook}{_HEAD}{head}"


def _place(series: str, layer: int) -> str:
    """Such as "mlp_out 20" or "z 9 head 6"."""
    hook, separator, head = series.partition(_HEAD)
    return hook if pd.isna(layer) else f"{hook} {layer}{separator}{head}"


def _verdict(row: dict, n_verdicts: int) -> str:
    if pd.isna(row["p_value"]):
        return "No verdict: these scores were made without a test of added value. --reprobe makes one."
    loss, score = ("log-loss", "accuracy") if pd.isna(row["r2"]) else ("squared error", "R²")
    p_value = f"p = {row['p_value']:.2g}" + f", corrected for {n_verdicts} verdicts" * (n_verdicts > 1)
    gain = points(row["added_accuracy"], row["added_accuracy_low"], row["added_accuracy_high"])
    figures = f"{loss} {-row['added_value']:+.3f}, {p_value}; {score} {gain}"
    if pd.isna(row["joint_accuracy"]):
        found = "beats chance" if row["significant"] else "cannot be told from chance"
        return f"The probe {found} ({figures}). It had no other control: give `texts` or `confounds`."
    if row["significant"]:
        return f"The probe beats its controls: it adds to all of them together ({figures})."
    return f"The probe is not shown to add anything to its controls ({figures})."
