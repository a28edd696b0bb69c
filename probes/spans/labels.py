"""Typing spans with labels that the user describes, with no training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from probes.spans.fit import Fit
from probes.spans.readings import Pair, Reading
from taxonomy import Span, Taxonomy, TaxonomyError
from taxonomy.samples import CATEGORIES, checked_text
from wack_lens.errors import WackError

DOUBT = 0.2  # the share of belief withheld from the trained categories, which may never have had such a span


@dataclass(frozen=True)
class Label:
    name: str
    categories: tuple[str, ...]  # those that it makes a valid pair with
    description: str
    examples: tuple[str, ...]


class Case(NamedTuple):
    """A span to be typed."""

    reading: Reading
    span: Span

    @property
    def text(self) -> str:
        return self.reading.sample.answer[self.span.start : self.span.end]


def make_labels(
    descriptions: Mapping[str, str], examples: Mapping[str, Sequence[str]] | None, known: Sequence[Pair]
) -> list[Label]:
    """A key "category/name" fixes the category. A bare name keeps its own, or if new may go with any."""
    examples = examples or {}
    if not isinstance(descriptions, Mapping) or not descriptions:
        raise WackError("`labels` is empty or no dict; give {name: description}.")
    if stray := set(examples) - set(descriptions):
        raise WackError(f"There are examples for {min(stray)!r}, which is not one of the labels.")
    labels = []
    for key, description in descriptions.items():
        category, _, name = str(key).rpartition("/")
        shown = examples.get(key, ())
        if not name or category not in ("", *CATEGORIES):
            raise WackError(f"The label {key!r} must be a name, or one of {', '.join(CATEGORIES)} and /name.")
        is_list = isinstance(shown, Sequence) and not isinstance(shown, str)
        if not is_list or not all(isinstance(text, str) for text in (description, *shown)):
            raise WackError(
                f"The label {key!r} needs a text as its description, and a list of example texts."
            )
        try:
            checked_text(" ".join((name, description, *shown)))
        except TaxonomyError:
            raise WackError(f"The label {key!r} holds a lone surrogate, which is half a character.") from None
        homes = sorted({pair[0] for pair in (*Taxonomy().pairs, *known) if pair[1] == name})
        labels.append(
            Label(name, (category,) if category else tuple(homes) or CATEGORIES, description, tuple(shown))
        )
    return labels


def retyped(
    fitted: Fit,
    cases: Sequence[Case],
    labels: Sequence[Label],
    affinities: Float[np.ndarray, "case label category"],
) -> list[Span]:
    found = []
    for (reading, span), affinity in zip(cases, affinities, strict=True):
        shares = fitted.judge(reading).kinds[reading.words.inside(span)].mean(0)
        category, name = choose(labels, affinity, fitted.category_shares(shares))
        found.append(span.model_copy(update={"category": category, "subcategory": name}))
    return found


def choose(
    labels: Sequence[Label], affinity: Float[np.ndarray, "label category"], belief: Mapping[str, float]
) -> Pair:
    """`belief` is the trained scorer's in each category, and knows how the span stands to its context."""
    affinity = np.broadcast_to(affinity, (len(labels), len(CATEGORIES)))
    options = [
        (row[at] + np.log((1 - DOUBT) * belief.get(category, 0) + DOUBT / 3), category, label.name)
        for label, row in zip(labels, affinity, strict=True)
        for at, category in enumerate(CATEGORIES)
        if category in label.categories
    ]
    return max(options)[1:]
