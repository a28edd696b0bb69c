"""HK+ answers given with high probability, which uncertainty methods miss, and the probe on just those."""

from math import exp

import pandas as pd

from experiments.finding import Finding
from experiments.studies.comparisons import probed_settings, stored_sweep
from experiments.studies.figures import draw_shares, panels
from experiments.studies.study import Study, names_of, tidy
from probes.stats import share, share_text
from probes.sweeps.wack_labels import BINARY

THRESHOLDS = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
HEADLINE = 0.5


def measure(study: Study, finding: Finding) -> None:
    records = []
    with panels(finding, study, [run.title for run in study.runs]) as axes:
        for run, axis in zip(study.runs, axes, strict=True):
            with_probe = probed_settings(run, finding)
            for number, setting in enumerate(run.labels.settings):
                rows = run.labels.under(setting)
                sure = {
                    id: exp(row.logprob or 0) for id, row in rows.items() if row.known and not row.refused
                }
                errors = [value for id, value in sure.items() if rows[id].label == "hk_plus"]
                if not errors:
                    continue
                key = {**names_of(run), "setting": setting}
                shares = {
                    level: share(sum(value >= level for value in errors), len(errors)) for level in THRESHOLDS
                }
                records += [
                    {**key, "of": "hk_plus", "threshold": level, **found} for level, found in shares.items()
                ]
                draw_shares(axis, THRESHOLDS, pd.DataFrame(shares.values()), setting, number)
                text = f"{run.title}, {setting}: {share_text(shares[HEADLINE])} HK+ answers "
                text += f"have probability {HEADLINE} or more."
                if setting in with_probe:
                    tested = stored_sweep(run, "hk_plus_vs_correct", "post", setting).predictions
                    # A question tested under several seeds counts once, with its first seed's probe.
                    tested = tested[tested["id"].map(sure) >= HEADLINE].drop_duplicates("id")
                    flagged = {
                        label: share((part["predicted"] == "hk_plus").sum(), len(part))
                        for label in BINARY
                        for part in [tested[tested["label"] == label]]
                    }
                    records += [
                        {**key, "of": f"flagged {name}", "threshold": HEADLINE, **found}
                        for name, found in flagged.items()
                    ]
                    text += (
                        f" The probe flags {share_text(flagged['hk_plus'])} such held-out errors, and "
                        f"{share_text(flagged['correct'])} correct answers that are as confident."
                    )
                finding.sentences.append(text)
            axis.set(xlabel="the answer's probability is at least", ylabel="share of HK+ answers")
    finding.table = tidy(records, ["model", "dataset", "setting", "of", "threshold"])
