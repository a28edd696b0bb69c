"""Matches the user's labels with spans, by a sentence embedding of each."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import regex
from scipy.special import log_softmax
from sklearn.preprocessing import normalize

from probes.embedding import load_embedder
from probes.spans.labels import Affinities, AnswerSpan, UserLabel
from taxonomy.samples import CATEGORIES
from wack_lens.files import read_toml

DEFAULT_LABEL_MODEL = "sentence-transformers/all-mpnet-base-v2"
SPAN_TEMPERATURE, CATEGORY_TEMPERATURE = 0.1, 0.04  # the gain in cosine that is worth one nat
NEIGHBOURS = 3  # words to each side of a span that say what it is about
CATEGORY_WORDINGS = read_toml(Path(__file__).with_name("category_wordings.toml"))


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
