"""How many HK+ answers are given with high probability, where uncertainty methods miss them? And does the
probe flag those?"""

from math import exp

import pandas as pd

from experiments.finding import Finding
from experiments.studies.comparisons import probed_settings, stored_sweep
from experiments.studies.figures import draw_shares, panels
from experiments.studies.study import Study, names_of, tidy
from probes.stats import share, share_text

THRESHOLDS = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
HEADLINE = 0.5  # the threshold that the sentences and the probe's figures are about


def measure(study: Study, finding: Finding) -> None:
    records = []
    with panels(finding, study, [run.title for run in study.runs]) as axes:
        for run, axis in zip(study.runs, axes, strict=True):
            with_probe = probed_settings(run, finding)
            axis.set(xlabel="the answer's probability is at least", ylabel="share of HK+ answers")
            for number, setting in enumerate(run.labels.settings):
                rows, key = run.labels.under(setting), {**names_of(run), "setting": setting}
                known = [row for row in rows.values() if row.known and not row.refused]
                sure = {row.id: exp(row.logprob or 0) for row in known}
                if not (errors := [value for id, value in sure.items() if rows[id].label == "hk_plus"]):
                    continue
                shares = {t: share(sum(value >= t for value in errors), len(errors)) for t in THRESHOLDS}
                records += [{**key, "of": "hk_plus", "threshold": t, **found} for t, found in shares.items()]
                draw_shares(axis, THRESHOLDS, pd.DataFrame(shares.values()), setting, number)
                text = f"{share_text(shares[HEADLINE])} HK+ answers have probability {HEADLINE} or more."
                if setting in with_probe:
                    tested = stored_sweep(run, "hk_plus_vs_correct", "post", setting).predictions
                    # A question tested under several seeds counts once, with its first seed's probe.
                    tested = tested[tested["id"].map(sure) >= HEADLINE].drop_duplicates("id")
                    for label, what in (("hk_plus", "errors"), ("correct", "correct answers")):
                        said = tested.loc[tested["label"] == label, "predicted"]
                        found = share((said == "hk_plus").sum(), len(said))
                        records.append({**key, "of": f"flagged {label}", "threshold": HEADLINE, **found})
                        text += f" The probe flags {share_text(found)} held-out {what} that are as confident."
                finding.sentences.append(f"{run.title}, {setting}: {text}")
    finding.table = tidy(records, ["model", "dataset", "setting", "of", "threshold"])
