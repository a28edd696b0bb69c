"""The HK+ rate against model size, for each setting and beside the neutral floor."""

import pandas as pd

from experiments.finding import Finding
from experiments.studies.figures import draw_shares, panels
from experiments.studies.study import Study, names_of, tidy
from probes.stats import ALPHA, share


def measure(study: Study, finding: Finding) -> None:
    records = []
    # Chat runs are left out, since another way of asking would pass for an effect of size.
    for run in (run for run in study.runs if not run.options["chat"]):
        size = run.manifest.data["model"].get("parameters") or run.workers().identity["parameters"]
        missing = {setting for setting, label in run.missing if label == "correct"}
        for setting, row in run.labels.counts().drop(index=list(missing)).iterrows():
            rate = share(row["hk_plus"], int(row["hk_plus"] + row["correct"])) | dict(row[["p_above_floor"]])
            records.append({**names_of(run), "setting": setting, "parameters": size, **rate})
    finding.table = tidy(records, ["model", "dataset", "setting"])
    records.sort(key=lambda record: record["parameters"])
    datasets = dict(list(pd.DataFrame(records).groupby("dataset"))) if records else {}
    settings = list(dict.fromkeys(record["setting"] for record in records))
    with panels(finding, study, list(map(str, datasets))) as axes:
        for axis, (dataset, table) in zip(axes, datasets.items(), strict=True):
            for setting, rows in table.groupby("setting", sort=False):
                draw_shares(axis, rows["parameters"], rows, str(setting), settings.index(setting))
                if rows["p_above_floor"].notna().any():
                    above = ", ".join(rows.loc[rows["p_above_floor"] < ALPHA, "model"]) or "none"
                    rates = ", ".join(rows["model"] + rows["share"].map(" {:.1%}".format))
                    finding.sentences.append(f"{setting} on {dataset}: {rates}. Above the floor: {above}.")
            sizes = table.drop_duplicates("model")
            names = sizes["model"] + (sizes["parameters"] / 1e6).map("\n{:,.0f}M".format)
            axis.set(xscale="log", ylabel="HK+ rate")
            axis.set_xticks(sizes["parameters"], names, rotation=60, ha="right", rotation_mode="anchor")
            axis.minorticks_off()
