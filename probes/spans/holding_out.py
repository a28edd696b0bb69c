"""How well a label works that the detector was never trained on, given only its description."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from probes.spans.evaluation import Fold
from probes.spans.reading import Reading
from probes.spans.relabelling import affinities, make_labels, retyped
from probes.spans.training import fit
from taxonomy import Counts, Span, Taxonomy
from wack_lens.errors import WackError
from wack_lens.hashing import shuffled
from wack_lens.workers import Workers

EXAMPLES = 3


def hold_out(
    workers: Workers,
    readings: Sequence[Reading],
    folds: Sequence[Fold],
    names: Sequence[str],
    taxonomy: Taxonomy,
    seed: int,
    device: str | None = None,
) -> pd.DataFrame:
    """For each "category/subcategory" of `names`, trains without the samples that have it.

    `found` is the share of its spans that the detector still touches. The gold spans are then typed among
    all the data's subcategories, which gives its precision, recall and F1, and the accuracy over all spans.
    """
    spans = {
        n: [s for s in r.sample.labels if s.subcategory and r.words.inside(s).any()]
        for n, r in enumerate(readings)
    }
    descriptions = {
        _name(span): taxonomy.describe(str(span.category), span.subcategory)
        for own in spans.values()
        for span in own
    }
    if absent := set(names) - set(descriptions):
        raise WackError(f"No span is a {min(absent)}; the samples have {', '.join(sorted(descriptions))}.")
    examples = _take_examples(readings, spans, seed)
    texts = [_text(readings[n], span) for _, tested in folds for n in tested for span in spans[n]]
    ways = {
        "description": make_labels(descriptions, None, []),
        "examples": make_labels(descriptions, examples, []),
    }
    affinity = {way: affinities(workers, labels, texts) for way, labels in ways.items()}
    rows = []
    for name in names:
        typed: dict[str, list[tuple[str, str]]] = defaultdict(list)
        touched = []
        for training, tested in folds:
            fitted = fit([r for r in training if name not in map(_name, r.sample.labels)], seed, device)
            for n in (n for n in tested if spans[n]):
                flagged = fitted.spans(readings[n])
                held = (span for span in spans[n] if _name(span) == name)
                touched += [any(s.start < span.end and span.start < s.end for s in flagged) for span in held]
                for way, labels in ways.items():
                    said = retyped(fitted, readings[n], spans[n], labels, affinity[way])
                    typed[way] += zip(map(_name, spans[n]), map(_name, said), strict=True)
        for way, pairs in typed.items():
            true, said_so = (sum(pair[side] == name for pair in pairs) for side in (0, 1))
            counts = Counts(pairs.count((name, name)), said_so, true)
            rows.append(
                {
                    "held_out": name,
                    "given": way,
                    "spans": true,
                    "found": sum(touched) / max(1, true),
                    "precision": counts.precision,
                    "recall": counts.recall,
                    "f1": counts.f1,
                    "chance_f1": 2 * true / (len(pairs) + true * len(descriptions)),  # of a uniform guess
                    "accuracy": sum(gold == guess for gold, guess in pairs) / len(pairs),
                }
            )
    return pd.DataFrame(rows)


def _take_examples(
    readings: Sequence[Reading], spans: dict[int, list[Span]], seed: int
) -> dict[str, list[str]]:
    """Fills each label's examples from a few source documents, which leave `spans` for good."""
    examples: dict[str, list[str]] = defaultdict(list)
    used = set()
    for n in shuffled(spans, seed, "examples", name=lambda n: readings[n].source):
        for span in spans[n]:
            if len(examples[_name(span)]) < EXAMPLES:
                examples[_name(span)].append(_text(readings[n], span))
                used.add(readings[n].source)
    spans.update({n: [] for n in spans if readings[n].source in used})
    return examples


def _name(span: Span) -> str:
    return f"{span.category}/{span.subcategory}"


def _text(reading: Reading, span: Span) -> str:
    return reading.sample.answer[span.start : span.end]
