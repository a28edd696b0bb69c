"""Measures how well a label works that the detector was never trained on, given only its description."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from probes.spans.answers import Answers
from probes.spans.backend import Backend
from probes.spans.evaluation.comparison import Fold
from probes.spans.labels import AnswerSpan, make_labels, retyped
from probes.stats import interval, resample_weights
from taxonomy import Span, Taxonomy
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled

EXAMPLES = 3


def hold_out(
    backend: Backend, answers: Answers, folds: list[Fold], names: Sequence[str], taxonomy: Taxonomy, seed: int
) -> pd.DataFrame:
    """For each "category/subcategory" of `names`, trains without the samples that have it, and scores it.

    In the table, `found` is the share of its spans that the detector still touches. The gold spans of each
    modality are then typed among that modality's subcategories, from descriptions alone and with examples.
    That gives the label's precision, recall and F1, and the accuracy over all those spans.
    """
    golds = _gold_spans(answers)
    present = {_name(span) for _, span in golds}
    if absent := set(names) - present:
        raise WackError(f"No span is a {min(absent)}; the samples have {', '.join(sorted(present))}.")
    examples, used = _examples(golds, {answers[n].source for _, tested in folds for n in tested}, seed)
    outcomes = []
    for training, tested in folds:
        scored = _gold_spans([answers[n] for n in tested if answers[n].source not in used])
        without = {name: [a for a in training if name not in map(_name, a.sample.labels)] for name in names}
        taggers = {name: backend.fit(rest, seed) for name, rest in without.items()}
        for modality, shown in examples.items():
            descriptions = {name: taxonomy.describe(*name.split("/", 1)) for name in sorted(shown)}
            members = [gold for gold in scored if gold.answer.sample.context_modality == modality]
            for given in ("description", "examples") if members else ():
                labels = make_labels(descriptions, shown if given == "examples" else None)
                affinities = backend.affinities(labels, members)
                for name, tagger in taggers.items():
                    typed = retyped(tagger, members, labels, affinities)
                    for (answer, gold), said in zip(members, typed, strict=True):
                        flagged = tagger.spans(answer) if _name(gold) == name else []
                        touched = any(span.start < gold.end and gold.start < span.end for span in flagged)
                        outcome = (answer.source, _name(gold), _name(said), touched, len(labels))
                        outcomes.append((name, modality, given, *outcome))
    keys = ["held_out", "modality", "given"]
    table = pd.DataFrame(outcomes, columns=[*keys, "source", "gold", "said", "touched", "choices"])
    groups = [(key, rows) for key, rows in table.groupby(keys) if (rows["gold"] == key[0]).any()]
    return pd.DataFrame(dict(rows[keys].iloc[0]) | _scores(rows, name, seed) for (name, *_), rows in groups)


def _gold_spans(answers: Answers) -> list[AnswerSpan]:
    """Returns the labelled spans that have a subcategory and hold a word."""
    golds = [AnswerSpan(answer, span) for answer in answers for span in answer.sample.labels]
    return [gold for gold in golds if gold.span.subcategory and gold.answer.words.inside(gold.span).any()]


def _examples(golds: list[AnswerSpan], tested: set[str], seed: int) -> tuple[dict[str, dict], set[str]]:
    """Returns a few spans of each modality and label, and their sources, which must then not be scored.

    Sources that no fold tests are used first.
    """
    examples: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    used = set()
    order = shuffled(golds, seed, "examples", name=lambda gold: gold.answer.source)
    for gold in sorted(order, key=lambda gold: gold.answer.source in tested):
        if len(texts := examples[gold.answer.sample.context_modality][_name(gold.span)]) < EXAMPLES:
            texts.append(gold.text)
            used.add(gold.answer.source)
    return examples, used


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
        "accuracy": (rows["gold"] == rows["said"]).mean(),
    }


def _name(span: Span) -> str:
    return f"{span.category}/{span.subcategory}"
