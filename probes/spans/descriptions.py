"""How well a label's description suits a span, by a sentence embedding of each."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import regex
import torch
from jaxtyping import Float
from scipy.special import log_softmax
from torch.nn.functional import normalize

from probes.spans.labels import Case, Label
from taxonomy.samples import CATEGORIES
from wack_lens.errors import WackError
from wack_lens.models.loading import choose_device, explain

DEFAULT_MODEL = "sentence-transformers/all-mpnet-base-v2"
SPAN_TEMPERATURE, CATEGORY_TEMPERATURE = 0.1, 0.04  # the gain in cosine that is worth one nat
NEIGHBOURS = 3  # words to each side of a span that say what it is about
# How a description may put each category. One that is near these says how a span stands to its context.
CATEGORY_WORDINGS = {
    "contradiction": (
        "contradicts the context",
        "disagrees with what is written",
        "the opposite of the evidence",
        "wrong",
        "an incorrect value",
        "gives a different one than the original",
    ),
    "unsupported_addition": (
        "not mentioned in the context",
        "unsupported by the evidence",
        "has no basis in what is written",
        "an addition",
        "extra information",
        "goes beyond the original",
    ),
    "fabricated_reference": (
        "refers to something that does not exist",
        "an invented name",
        "a made-up reference",
        "fabricated",
        "not defined anywhere",
        "cites what is not there",
    ),
}
_BATCH = 16


class Descriptions:
    """The model is loaded on first use, so that a detector without user labels never downloads it."""

    def __init__(self, name: str = DEFAULT_MODEL, device: str | None = None) -> None:
        self.name, self.device = name, choose_device(None if device == "auto" else device)

    def affinities(
        self, labels: Sequence[Label], cases: Sequence[Case]
    ) -> Float[np.ndarray, "case label category"]:
        described = self._embed([f"{label.name}: {label.description}" for label in labels])
        categories = np.array([self._embed(CATEGORY_WORDINGS[name]).mean(0) for name in CATEGORIES])
        categories /= np.linalg.norm(categories, axis=1, keepdims=True)
        allowed = np.array([[name in label.categories for name in CATEGORIES] for label in labels])
        category_cosines = np.where(allowed, described @ categories.T, -np.inf)

        for vector, label in zip(described, labels, strict=True):
            if label.examples:
                shown = self._embed([*label.examples, *(_glossed("", text, "") for text in label.examples)])
                vector[:] = (vector + shown.mean(0)) / 2
        views = self._embed([view for case in cases for view in _views(case)]).reshape(len(cases), 3, -1)
        cosines = np.average(views, axis=1, weights=[2, 1, 1]) @ described.T
        return cosines[..., None] / SPAN_TEMPERATURE + log_softmax(category_cosines / CATEGORY_TEMPERATURE, 1)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoModel, AutoTokenizer

        try:
            model = AutoModel.from_pretrained(self.name, dtype=torch.float32, use_safetensors=True)
            return AutoTokenizer.from_pretrained(self.name), model.to(self.device).eval()
        except (OSError, ValueError) as error:
            raise WackError(explain(self.name, error)) from error

    @torch.no_grad()
    def _embed(self, texts: Sequence[str]) -> Float[np.ndarray, "text d_model"]:
        """The mean over tokens, at unit length. The start of a very long span is enough to type it."""
        tokenizer, model = self._loaded
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        vectors: dict[str, np.ndarray] = {}
        for first in range(0, len(distinct), _BATCH):
            batch = distinct[first : first + _BATCH]
            inputs = tokenizer(batch, padding=True, truncation=True, max_length=96, return_tensors="pt")
            states = model(**inputs.to(self.device)).last_hidden_state
            means = normalize((states * inputs["attention_mask"][..., None]).sum(1))
            vectors.update(zip(batch, means.cpu().numpy(), strict=True))
        return np.array([vectors[text] for text in texts])


def _views(case: Case) -> tuple[str, str, str]:
    """The span with its form named, alone, and among its neighbours."""
    answer = case.reading.sample.answer
    before, after = answer[: case.span.start], answer[case.span.end :]
    around = [*before.split()[-NEIGHBOURS:], case.text, *after.split()[:NEIGHBOURS]]
    return _glossed(before, case.text, after), case.text, " ".join(around)


def _glossed(before: str, text: str, after: str) -> str:
    """An embedding says what a text is about. Descriptions often say what form it has, so that is added."""
    if regex.fullmatch(r"[\w.]+", text) and (
        after.startswith("(") or regex.search(r"\w_\w|\p{Ll}\p{Lu}", text)
    ):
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
