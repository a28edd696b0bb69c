"""Types spans with labels that the user describes, with no training. A sentence embedding matches the two."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float
from scipy.special import log_softmax
from sklearn.preprocessing import normalize

from probes.embedding import load_embedder
from probes.spans.answers import EncodedAnswer, LabelPair
from probes.spans.tagger import Tagger
from taxonomy import Span, Taxonomy
from taxonomy.samples import CATEGORIES, checked_text, located
from wack_lens.errors import WackError
from wack_lens.files import read_toml

# The share of probability that is spread evenly over the categories, since training may never have seen a
# span like this one.
DOUBT = 0.2

# How well a label suits a span, as a log-probability. The last axis has length 1, or an entry for each of
# CATEGORIES if the matcher can tell which one a description means.
Affinities = Float[np.ndarray, "span label category"]


Examples = Mapping[str, Sequence[str]]  # spans, by the key of their label

DEFAULT_LABEL_MODEL = "sentence-transformers/all-mpnet-base-v2"
SPAN_TEMPERATURE, CATEGORY_TEMPERATURE = 0.1, 0.04  # the gain in cosine that is worth one nat
NEIGHBOURS = 3  # words to each side of a span that say what it is about
CATEGORY_WORDINGS = read_toml(Path(__file__).with_name("category_wordings.toml"))


class UserLabel(NamedTuple):
    """One of the user's labels. Its name becomes a span's subcategory."""

    name: str
    categories: tuple[str, ...]  # those that it may go with
    description: str
    examples: Sequence[str]


class AnswerSpan(NamedTuple):
    """A span, with the answer that it lies in."""

    answer: EncodedAnswer
    span: Span

    @property
    def text(self) -> str:
        return self.answer.sample.answer[self.span.start : self.span.end]


def make_labels(
    descriptions: Mapping[str, str], examples: Examples | None, known: Sequence[LabelPair] = ()
) -> list[UserLabel]:
    """Checks the user's descriptions and examples, and returns them as labels.

    A key "category/name" fixes the category. A bare name keeps the category that it has in the taxonomy or
    among the `known` pairs, and a new one may go with any.
    """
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
            raise WackError(f"The label {key!r} needs a text as its description, and a list of examples.")
        with located(f"The label {key!r}"):
            checked_text(" ".join((name, description, *shown)))
        usual = tuple(sorted({pair[0] for pair in (*Taxonomy().pairs, *known) if pair[1] == name}))
        labels.append(UserLabel(name, (category,) if category else usual or CATEGORIES, description, shown))
    return labels


def retyped(
    tagger: Tagger, spans: Sequence[AnswerSpan], labels: Sequence[UserLabel], affinities: Affinities
) -> list[Span]:
    """Returns the spans, each with the best of the user's labels as its category and subcategory."""
    found = []
    for (answer, span), affinity in zip(spans, affinities, strict=True):
        shares = tagger.category_shares(tagger.score(answer).kinds[answer.words.inside(span)])
        category, name = best_pair(labels, affinity, shares)
        found.append(span.model_copy(update={"category": category, "subcategory": name}))
    return found


def best_pair(
    labels: Sequence[UserLabel], affinity: Float[np.ndarray, "label category"], shares: Mapping[str, float]
) -> LabelPair:
    """Returns the pair with the highest affinity, weighted by the tagger's probability of each category."""
    affinity = np.broadcast_to(affinity, (len(labels), len(CATEGORIES)))
    options = [
        (row[at] + np.log((1 - DOUBT) * shares.get(category, 0) + DOUBT / 3), category, label.name)
        for label, row in zip(labels, affinity, strict=True)
        for at, category in enumerate(CATEGORIES)
        if category in label.categories
    ]
    return max(options)[1:]


def embedding_affinities(
    model: str, device: str, labels: Sequence[UserLabel], spans: Sequence[AnswerSpan]
) -> Affinities:
    """Returns how near each span lies to each label's description and examples, in the embedding `model`."""
    embed = load_embedder(model, device)
    described = embed([f"{label.name}: {label.description}" for label in labels])
    categories = normalize([embed(CATEGORY_WORDINGS[name]).mean(0) for name in CATEGORIES])
    allowed = np.array([[name in label.categories for name in CATEGORIES] for label in labels])
    category_cosines = np.where(allowed, described @ categories.T, -np.inf)

    for vector, label in zip(described, labels, strict=True):
        if label.examples:
            shown = embed([*label.examples, *(_glossed("", text, "") for text in label.examples)])
            vector[:] = (vector + shown.mean(0)) / 2
    views = embed([view for span in spans for view in _views(span)]).reshape(len(spans), 3, -1)
    cosines = np.average(views, axis=1, weights=[2, 1, 1]) @ described.T
    return cosines[..., None] / SPAN_TEMPERATURE + log_softmax(category_cosines / CATEGORY_TEMPERATURE, 1)


def _views(found: AnswerSpan) -> tuple[str, str, str]:
    """Returns three texts that stand for a span: with its form named, alone, and among its neighbours."""
    text = found.answer.sample.answer
    before, after = text[: found.span.start], text[found.span.end :]
    around = [*before.split()[-NEIGHBOURS:], found.text, *after.split()[:NEIGHBOURS]]
    return _glossed(before, found.text, after), found.text, " ".join(around)


def _glossed(before: str, text: str, after: str) -> str:
    """Returns the text with its form named, as in "42 (a number)". Descriptions often speak of the form."""
    looks_like_code = after.startswith("(") or regex.search(r"\w_\w|\p{Ll}\p{Lu}", text)
    if looks_like_code and regex.fullmatch(r"[\w.]+", text):
        form = "a name in code"
    elif regex.search(r"\w\(|\w = |;$", text):
        form = "a statement of code"
    elif len(text.split()) >= 5:
        form = "a sentence"
    elif regex.search(r"\d", text):
        form = "a number"
    elif before and text[:1].isupper():
        form = "a name"
    else:
        form = "a word" if len(text.split()) == 1 else "a phrase"
    return f"{text} ({form})"
