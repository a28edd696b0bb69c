"""How many questions get each label, for each model, data set and setting, with an example of HK+."""

from math import nan

import pandas as pd
from matplotlib.axes import Axes

from experiments.finding import Finding
from experiments.report.sentences import flip_sentence, label_sentences
from experiments.studies.figures import panels
from experiments.studies.study import Study, names_of, tidy
from probes.plots.style import COLOURS
from wack_lens.labels.rows import LABELS


def measure(study: Study, finding: Finding) -> None:
    records = []
    with panels(finding, study, [run.title for run in study.runs]) as axes:
        for run, axis in zip(study.runs, axes, strict=True):
            counts = run.labels.counts()
            for setting, label in run.missing:
                counts.loc[setting, [label, *(["hk_plus_rate"] if label in LABELS[:2] else [])]] = nan
            records += [{**names_of(run), "setting": name, **row} for name, row in counts.iterrows()]
            sentences = [*label_sentences(run), *(flip_sentence(run, name) for name in run.labels.settings)]
            finding.sentences += [f"{run.title}: {text}" for text in sentences if text]
            _draw(axis, counts[list(LABELS)].fillna(0))
    finding.table = tidy(records, ["model", "dataset", "setting"])


def _draw(axis: Axes, counts: pd.DataFrame) -> None:
    for label, colour in zip(LABELS, (COLOURS[0], COLOURS[1], "0.4", "0.8"), strict=True):
        left = counts.cumsum(axis=1)[label] - counts[label]
        axis.barh(counts.index, counts[label], left=left, color=colour, label=label)
    axis.invert_yaxis()
    axis.set_xlabel("questions")
