"""Typing spans with labels that the user describes, with no training.

The model is shown a label's description and examples, and scored on how readily it goes on with the span.
Scoring the span, not the label, needs no correction for names that are likelier than others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probes.spans.reading import Reading
from probes.spans.training import Fit, Pair, category_shares
from taxonomy import Span, Taxonomy
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.workers import Workers

DOUBT = 0.2  # the share of belief kept from the category probe, which may never have seen such a span


@dataclass(frozen=True)
class Label:
    subcategory: str
    categories: tuple[str, ...]  # those that it makes a valid pair with
    prompt: str


def make_labels(
    descriptions: Mapping[str, str], examples: Mapping[str, Sequence[str]] | None, known: Sequence[Pair]
) -> list[Label]:
    """ "category/name" fixes the category. A bare name keeps its own, or may go with any if it is new."""
    taxonomy, examples = Taxonomy(), examples or {}
    if not descriptions:
        raise WackError("`labels` is empty; give {name: description}.")
    if stray := set(examples) - set(descriptions):
        raise WackError(f"There are examples for {min(stray)!r}, which is not one of the labels.")
    labels = []
    for key, description in descriptions.items():
        category, _, name = key.rpartition("/")
        shown = examples.get(key, ())
        if not name or category not in ("", *taxonomy.categories):
            raise WackError(
                f"The label {key!r} must be a name, or one of {', '.join(taxonomy.categories)} and /name."
            )
        if isinstance(shown, str) or not all(isinstance(text, str) for text in (description, *shown)):
            raise WackError(
                f"The label {key!r} needs a text as its description, and a list of example texts."
            )
        homes = sorted({own for own, subcategory in (*taxonomy.pairs, *known) if subcategory == name})
        lines = "".join(f'- "{text}"\n' for text in shown)
        prompt = f'Errors of the kind "{name}": {description}.\nExcerpts with such an error:\n{lines}- "'
        labels.append(Label(name, (category,) if category else tuple(homes) or taxonomy.categories, prompt))
    return labels


def affinities(workers: Workers, labels: Sequence[Label], texts: Sequence[str]) -> dict[str, np.ndarray]:
    """For each text, its log-probability behind each label's prompt."""
    distinct = sorted(set(texts))
    found = workers.each(_score, [(label.prompt, text) for label in labels for text in distinct])
    return dict(zip(distinct, np.reshape(found, (len(labels), -1)).T, strict=True))


def retyped(
    fitted: Fit,
    reading: Reading,
    spans: Sequence[Span],
    labels: Sequence[Label],
    affinity: Mapping[str, np.ndarray],
) -> list[Span]:
    kinds, found = fitted.read(reading)[1], []
    for span in spans:
        shares = dict(zip(fitted.pairs, kinds[reading.words.inside(span)].mean(0), strict=True))
        pair = choose(labels, affinity[reading.sample.answer[span.start : span.end]], category_shares(shares))
        found.append(span.model_copy(update={"category": pair[0], "subcategory": pair[1]}))
    return found


def choose(labels: Sequence[Label], affinity: np.ndarray, categories: Mapping[str, float]) -> Pair:
    """`categories` is the trained probe's belief, which knows the context as the prompts do not."""
    options = [
        (score + np.log((1 - DOUBT) * categories.get(category, 0) + DOUBT / 3), category, label.subcategory)
        for label, score in zip(labels, affinity, strict=True)
        for category in label.categories
    ]
    return max(options)[1:]


def _score(engine: Engine, pairs: list[tuple[str, str]]) -> list[float]:
    prompts = engine.tokens.encode([prompt for prompt, _ in pairs])
    texts = engine.tokens.plain([f'{text}"' for _, text in pairs])
    sequences = [prompt + text for prompt, text in zip(prompts, texts, strict=True)]
    return list(map(sum, engine.score(sequences, list(map(len, prompts)))))
