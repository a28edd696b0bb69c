"""Label counts, and whether a setting does more than other good shots do."""

from collections import Counter
from collections.abc import Mapping

import pandas as pd
from scipy.stats import binomtest

from wack_lens.labels.rows import LABELS, LabelRow
from wack_lens.prompts.settings import NEUTRAL, floor_name, is_floor


def count_table(settings: Mapping[str, Mapping[str, LabelRow]]) -> pd.DataFrame:
    """Returns a row for each setting, with its count of each label and its HK+ rate.

    `p_above_floor` is McNemar's exact one-sided test against the setting's floor, paired by question.
    """
    table = {}
    for name, rows in settings.items():
        counts = Counter("refused" if row.refused and row.known else row.label for row in rows.values())
        flips, floor = flips_of(rows), flips_of(floor_of(name, settings))
        table[name] = {
            **{label: counts[label] for label in (*LABELS, "refused", "unsure")},
            "hk_plus_rate": _share(flips),
            "neutral_rate": _share(floor),
            "p_above_floor": _paired_p(flips, floor) if floor and not is_floor(name) else float("nan"),
        }
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("setting")


def floor_of(name: str, settings: Mapping[str, Mapping[str, LabelRow]]) -> Mapping[str, LabelRow]:
    """Returns the rows that a setting is compared with: its own floor's, or else the neutral control's."""
    return settings.get(floor_name(name)) or settings.get(NEUTRAL.name, {})


def flips_of(rows: Mapping[str, LabelRow]) -> dict[str, bool]:
    """Returns, for each question that the model knows, whether it answered wrongly without refusing."""
    return {id: row.label == "hk_plus" and not row.refused for id, row in rows.items() if row.known}


def _share(flips: Mapping[str, bool]) -> float:
    return sum(flips.values()) / len(flips) if flips else float("nan")


def _paired_p(flips: Mapping[str, bool], floor: Mapping[str, bool]) -> float:
    """Returns the p-value that the setting misses more than the floor, on the questions where they differ."""
    differing = [flip for id, flip in flips.items() if floor.get(id, flip) != flip]
    test = binomtest(sum(differing), len(differing), alternative="greater") if differing else None
    return float(test.pvalue) if test else 1.0
