"""The HK+ rate against model size, per setting and beside the neutral floor."""

import pandas as pd

from experiments.finding import Finding
from experiments.studies.figures import draw_shares, panels
from experiments.studies.study import Study, names_of, tidy
from probes.stats import share


def measure(study: Study, finding: Finding) -> None:
    records = []
    for run in study.runs:
        missing = {setting for setting, label in run.missing if label == "correct"}
        if run.options["chat"]:  # another way of asking would pass for an effect of size
            continue
        for setting, row in run.labels.counts().drop(index=list(missing)).iterrows():
            rate = share(row["hk_plus"], int(row["hk_plus"] + row["correct"]))
            size = run.record.data["model"].get("parameters") or run.workers().identity["parameters"]
            records.append(
                {
                    **names_of(run),
                    "setting": setting,
                    "parameters": size,
                    **rate,
                    "p_above_floor": row["p_above_floor"],
                }
            )
    finding.table = tidy(records, ["model", "dataset", "setting"])
    datasets = (
        dict(list(pd.DataFrame(records).sort_values("parameters", kind="stable").groupby("dataset")))
        if records
        else {}
    )
    settings = list(dict.fromkeys(record["setting"] for record in records))
    with panels(finding, study, list(map(str, datasets))) as axes:
        for axis, (dataset, table) in zip(axes, datasets.items(), strict=True):
            for setting, rows in table.groupby("setting", sort=False):
                draw_shares(axis, rows["parameters"], rows, str(setting), settings.index(setting))
                if rows["p_above_floor"].notna().any():
                    above = rows.loc[rows["p_above_floor"] < 0.05, "model"]
                    rates = ", ".join(
                        f"{model} {rate:.1%}"
                        for model, rate in zip(rows["model"], rows["share"], strict=True)
                    )
                    finding.sentences.append(
                        f"{setting} on {dataset}: {rates}. Above the floor: {', '.join(above) or 'none'}."
                    )
            sizes = table.drop_duplicates("model")
            axis.set(xscale="log", ylabel="HK+ rate")
            names = [
                f"{model}\n{size / 1e6:,.0f}M"
                for model, size in zip(sizes["model"], sizes["parameters"], strict=True)
            ]
            axis.set_xticks(sizes["parameters"], names, rotation=60, ha="right", rotation_mode="anchor")
            axis.minorticks_off()
