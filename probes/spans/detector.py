"""`SpanDetector`: where an answer is wrong about its context, and how."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from scipy.special import expit

from probes.spans.backend import STATES, Backend, open_backend
from probes.spans.descriptions import Descriptions
from probes.spans.fit import Fit, check_types
from probes.spans.labels import Case, make_labels, retyped
from probes.spans.rule import Rule
from probes.spans.scope import Scope
from probes.spans.storage import read_detector, write_detector
from taxonomy import Sample, Span, Taxonomy, TaxonomyError
from taxonomy.samples import context_text
from taxonomy.validation import located
from wack_lens.errors import WackError

_BATCH = 512  # samples whose features are held at a time while detecting


class SpanDetector:
    """Get one from `train` or `load`. Its public members are those two, `save`, `predict` and `detect`."""

    def __init__(self, backend: Backend, fitted: Fit, scope: Scope, inputs: str = "") -> None:
        self.backend, self.fitted, self.scope = backend, fitted, scope
        self.affinities = backend.affinities
        self.inputs = inputs  # a fingerprint of what `spans train` was given

    @classmethod
    def train(
        cls,
        model: Any,
        samples: Sequence[Sample],
        folder: str | os.PathLike[str] | None = None,
        *,
        layers: Sequence[int] | None = None,
        window: int | None = None,
        taxonomy: Taxonomy | None = None,
        seed: int = 0,
        device: str | None = None,
        progress: bool = False,
        backend: str = STATES,
    ) -> SpanDetector:
        """Trains on all of `samples` but their `test` split.

        The "states" back end probes a language model. Validation chooses among `layers` (by default four),
        and `window` caps the tokens read at once. For "entailment", `model` is the name or folder of an
        entailment model, or None for the built-in detector's. With `folder`, the features are kept there,
        so that the same call resumes. `device` is where the fit runs, and a model given by name.
        """
        usable = [sample for sample in samples if sample.split != "test"]
        if not usable:
            raise WackError("There is nothing to train on: no sample is outside the test split.")
        check_types(usable, taxonomy)
        reader = open_backend(backend, model, layers, window, device=device)
        with reader.read(usable, None if folder is None else Path(folder), progress) as readings:
            fitted = reader.fit(readings, seed, device)
        return cls(reader, fitted, Scope() if backend == STATES else Scope.of(usable))

    def save(self, path: str | os.PathLike[str]) -> None:
        """`path` is a .safetensors file, or a folder."""
        tensors, about_scorer = self.fitted.scorer.stored()
        header = {**self.backend.settings, **about_scorer, "pairs": self.fitted.pairs}
        header |= {"rule": asdict(self.fitted.rule), "trials": self.fitted.trials, "inputs": self.inputs}
        if self.scope.sets:
            header["scope"] = self.scope.model_dump()
        if self.fitted.rules:
            header["rules"] = {genre: asdict(rule) for genre, rule in self.fitted.rules.items()}
        write_detector(path, tensors, header)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Any = None,
        *,
        device: str | None = None,
        dtype: str | None = None,
        label_model: str | os.PathLike[str] | None = None,
    ) -> SpanDetector:
        """`path` is where one was saved, or "builtin" for the one that needs no training.

        The model that it was trained on is loaded, with `device` and `dtype`. `model` may be that model
        already, or the name or folder that it has moved to. `label_model` is a sentence embedding model
        with which to match your own labels, in place of the back end's way.
        """
        tensors, header = read_detector(path)
        name, revision = (
            (header["model"]["name"], header["model"]["revision"]) if model is None else (model, None)
        )
        options = {"revision": revision, "device": device, "dtype": dtype}
        backend = open_backend(
            header.get("backend", STATES), name, header["layers"], header.get("window"), **options
        )
        backend.check_model(header["model"], str(path))
        pairs = [(category, subcategory) for category, subcategory in header["pairs"]]
        rules = {genre: Rule(**rule) for genre, rule in header.get("rules", {}).items()}
        fitted = Fit(backend.restore(tensors, header), pairs, Rule(**header["rule"]), header["trials"], rules)
        detector = cls(backend, fitted, Scope(**header.get("scope", {})), header["inputs"])
        if label_model is not None:
            detector.affinities = Descriptions(os.fspath(label_model), device).affinities
        return detector

    def predict(
        self,
        context: str | Sequence[str] | Mapping[str, Any],
        answer: str,
        question: str | None = None,
        output_format: str = "spans",
        *,
        labels: Mapping[str, str] | None = None,
        examples: Mapping[str, Sequence[str]] | None = None,
    ) -> list[dict[str, Any]]:
        """The wrong spans, each with start, end, text, confidence, category and subcategory.

        The entailment back end adds `evidence`, the passage that contradicts the span or comes nearest.
        `context` is a text, a list of passages or a dict of fields. `labels`, as {name: description},
        replaces the trained subcategories; `examples` gives some of them a few example spans. With
        `output_format="tokens"`, the result is each word as {token, pred, prob}.
        """
        if output_format not in ("spans", "tokens"):
            raise WackError(f"output_format is 'spans' or 'tokens', not {output_format!r}.")
        sample = sample_to_check(context, answer, question)
        if output_format == "spans":
            (spans,) = self.detect([sample], labels=labels, examples=examples)
            return [span.model_dump(exclude={"label"}) for span in spans]
        self.scope.warn_outside([sample])
        with self.backend.read([sample]) as (reading,):
            judgement, words, rule = self.fitted.judge(reading), reading.words, self.fitted.rule_for(reading)
        flags = rule.flags(judgement.words, words, judgement.answer)
        columns = words.start, words.end, flags, expit(rule.smooth(judgement.words, words))
        return [
            {"token": answer[start:end], "pred": int(flag), "prob": float(chance)}
            for start, end, flag, chance in zip(*columns, strict=True)
        ]

    def detect(
        self,
        samples: Sequence[Sample],
        *,
        labels: Mapping[str, str] | None = None,
        examples: Mapping[str, Sequence[str]] | None = None,
        progress: bool = False,
    ) -> list[list[Span]]:
        """The spans of each sample."""
        user_labels = []
        if labels is not None or examples:
            user_labels = make_labels(labels or {}, examples, self.fitted.pairs)
        self.scope.warn_outside(samples)
        if any(sample.labels for sample in samples):
            self.scope.warn_seen(samples)
        found = []
        for at in range(0, len(samples), _BATCH):
            with self.backend.read(samples[at : at + _BATCH], None, progress) as readings:
                spans = list(map(self.fitted.spans, readings))
                cases = [Case(readings[number], span) for number, each in enumerate(spans) for span in each]
                if user_labels and cases:
                    affinities = self.affinities(user_labels, cases)
                    typed = iter(retyped(self.fitted, cases, user_labels, affinities))
                    spans = [list(islice(typed, len(each))) for each in spans]
                found += spans
        return found


def sample_to_check(context: object, answer: str, question: str | None) -> Sample:
    try:
        with located("Cannot check the answer"):
            fields = {"prompt": "", "context": context_text(context), "question": question, "answer": answer}
            return Sample.model_validate({**fields, "labels": [], "split": "test", "task_type": ""})
    except TaxonomyError as error:
        raise WackError(str(error)) from None
