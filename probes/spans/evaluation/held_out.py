"""How well a label works that the detector was never trained on, given only its description."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from probes.spans.backend import Backend
from probes.spans.evaluation.predictions import Fold
from probes.spans.labels import Case, Label, make_labels, retyped
from probes.spans.readings import Reading
from probes.stats import interval, resample_weights
from taxonomy import Span, Taxonomy
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled

EXAMPLES = 3


def hold_out(
    backend: Backend,
    readings: Sequence[Reading],
    folds: Sequence[Fold],
    names: Sequence[str],
    taxonomy: Taxonomy,
    seed: int,
    device: str | None = None,
) -> pd.DataFrame:
    """For each "category/subcategory" of `names`, trains without the samples that have it.

    `found` is the share of its spans that the detector still touches. The gold spans of each modality are
    then typed among that modality's subcategories, which gives the label's precision, recall and F1, and
    the accuracy over all those spans.
    """
    cases = {
        number: [
            Case(reading, s) for s in reading.sample.labels if s.subcategory and reading.words.inside(s).any()
        ]
        for number, reading in enumerate(readings)
    }
    present = {_name(case.span) for each in cases.values() for case in each}
    if absent := set(names) - present:
        raise WackError(f"No span is a {min(absent)}; the samples have {', '.join(sorted(present))}.")
    labels = _labels_by_modality(cases, {number for _, tested in folds for number in tested}, taxonomy, seed)
    outcomes = []
    for training, tested in folds:
        by_modality: dict[str, list[Case]] = defaultdict(list)
        for case in (case for number in tested for case in cases[number]):
            by_modality[case.reading.sample.context_modality].append(case)
        affinities = {
            key: backend.affinities(labels[key], by_modality[key[0]])
            for key in labels
            if key[0] in by_modality
        }
        for name in names:
            fitted = backend.fit(
                [r for r in training if name not in map(_name, r.sample.labels)], seed, device
            )
            for (modality, given), affinity in affinities.items():
                members, choices = by_modality[modality], labels[modality, given]
                for (reading, gold), said in zip(
                    members, retyped(fitted, members, choices, affinity), strict=True
                ):
                    flagged = fitted.spans(reading) if _name(gold) == name else []
                    touched = any(span.start < gold.end and gold.start < span.end for span in flagged)
                    outcome = (reading.source, _name(gold), _name(said), touched, len(choices))
                    outcomes.append((name, modality, given, *outcome))
    keys = ["held_out", "modality", "given"]
    table = pd.DataFrame(outcomes, columns=[*keys, "source", "gold", "said", "touched", "choices"])
    return pd.DataFrame(
        dict(zip(keys, key, strict=True)) | _scores(rows, key[0], seed)
        for key, rows in table.groupby(keys, sort=False)
        if (rows["gold"] == key[0]).any()
    )


def _scores(rows: pd.DataFrame, name: str, seed: int) -> dict[str, float]:
    is_gold, is_said = (rows["gold"] == name).to_numpy(), (rows["said"] == name).to_numpy()
    hits, gold, said = (is_gold & is_said).sum(), is_gold.sum(), is_said.sum()
    weights = resample_weights(list(rows["source"]), seed)
    low, high = interval(2 * weights @ (is_gold & is_said) / (weights @ is_gold + weights @ is_said).clip(1))
    return {
        "spans": gold,
        "found": rows["touched"].sum() / gold,
        "precision": hits / max(1, said),
        "recall": hits / gold,
        "f1": 2 * hits / (gold + said),
        "f1_low": low,
        "f1_high": high,
        "chance_f1": 2 * gold / (len(rows) + gold * rows["choices"].iloc[0]),  # of a uniform guess
        "accuracy": np.mean(rows["gold"] == rows["said"]),
    }


def _labels_by_modality(
    cases: dict[int, list[Case]], tested: set[int], taxonomy: Taxonomy, seed: int
) -> dict[tuple[str, str], list[Label]]:
    """With and without examples. Those come from a few source documents, whose cases are then removed.

    Documents that no fold tests are used first.
    """
    examples: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    used = set()
    numbers = shuffled(filter(cases.get, cases), seed, "examples", name=lambda n: cases[n][0].reading.source)
    for case in (case for number in sorted(numbers, key=tested.__contains__) for case in cases[number]):
        texts = examples[case.reading.sample.context_modality][_name(case.span)]
        if len(texts) < EXAMPLES:
            texts.append(case.text)
            used.add(case.reading.source)
    cases.update({number: [] for number in numbers if cases[number][0].reading.source in used})
    labels = {}
    for modality, shown in examples.items():
        descriptions = {name: taxonomy.describe(*name.split("/", 1)) for name in sorted(shown)}
        labels[modality, "description"] = make_labels(descriptions, None, [])
        labels[modality, "examples"] = make_labels(descriptions, shown, [])
    return labels


def _name(span: Span) -> str:
    return f"{span.category}/{span.subcategory}"
