"""`SpanDetector`: where an answer is wrong about its context, and how."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scipy.special import expit

from probes.fitting.files import load_tensors, save_tensors
from probes.spans.reading import check_layers, read_groups, read_samples_with
from probes.spans.relabelling import affinities, make_labels, retyped
from probes.spans.rule import Rule
from probes.spans.training import Fit, WordProbe, check_types, fit
from taxonomy import Sample, Span, Taxonomy
from wack_lens.errors import WackError
from wack_lens.models.identity import check_same_model, load_same_model
from wack_lens.workers import Workers, as_workers

FILE = "span_detector.safetensors"
_KIND = "a span detector"
_FIELDS = ("start", "end", "text", "confidence", "category", "subcategory")
_BATCH = 512  # samples whose states are on disk at a time while detecting


class SpanDetector:
    """Get one from `train` or `load`. Its public members are those two, `save`, `predict` and `detect`."""

    def __init__(self, workers: Workers, fitted: Fit, layers: Sequence[int], window: int | None) -> None:
        self.workers, self.fitted, self.layers, self.window = workers, fitted, list(layers), window
        self.inputs = ""  # a fingerprint of what `spans train` was given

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
    ) -> SpanDetector:
        """Trains on all of `samples` but their `test` split.

        Validation is their `dev` split, or else a fifth of the source documents. It chooses among `layers`
        (by default four). `window` caps the tokens read at once. With `folder`, the states are kept there,
        so that the same call resumes. `device` is where the probes are fitted.
        """
        workers = as_workers(model)
        chosen = check_layers(workers, layers)
        usable = [sample for sample in samples if sample.split != "test"]
        if not usable:
            raise WackError("There is nothing to train on: no sample is outside the test split.")
        check_types(usable, taxonomy)
        with read_groups(workers, usable, chosen, window, folder, progress) as readings:
            return cls(workers, fit(readings, seed, device), chosen, window)

    def save(self, path: str | os.PathLike[str]) -> None:
        """`path` is a .safetensors file, or a folder."""
        own = self.fitted
        tensors: dict[str, Any] = {}
        for name, probe in (("wrong", own.wrong), ("kind", own.kind)):
            tensors |= {f"{name}/{block}": w for block, w in {**probe.weights, "bias": probe.bias}.items()}
        info: dict[str, Any] = {"model": self.workers.identity, "layers": self.layers, "window": self.window}
        info |= {"blocks": list(own.wrong.weights), "pairs": own.pairs, "rule": asdict(own.rule)}
        _file(path).parent.mkdir(parents=True, exist_ok=True)
        save_tensors(_file(path), _KIND, tensors, {**info, "trials": own.trials, "inputs": self.inputs})

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: Any = None) -> SpanDetector:
        """Loads the model that it was trained on, unless `model` is that one already."""
        tensors, info = load_tensors(_file(path), _KIND)
        workers = as_workers(load_same_model(info["model"]) if model is None else model)
        check_same_model(info["model"], workers.identity, str(path))
        wrong, kind = (
            WordProbe(
                {block: tensors[f"{name}/{block}"] for block in info["blocks"]}, tensors[f"{name}/bias"]
            )
            for name in ("wrong", "kind")
        )
        pairs = [(category, subcategory) for category, subcategory in info["pairs"]]
        fitted = Fit(wrong, kind, pairs, Rule(**info["rule"]), info["trials"])
        detector = cls(workers, fitted, info["layers"], info["window"])
        detector.inputs = info["inputs"]
        return detector

    def predict(
        self,
        context: str | Sequence[str],
        answer: str,
        question: str | None = None,
        output_format: str = "spans",
        *,
        labels: Mapping[str, str] | None = None,
        examples: Mapping[str, Sequence[str]] | None = None,
    ) -> list[dict[str, Any]]:
        """The wrong spans, each with start, end, text, confidence, category and subcategory.

        `context` is a text or a list of passages. `labels`, as {name: description}, replaces the trained
        subcategories; `examples` gives some of them a few example spans. With `output_format="tokens"`,
        the result is each word as {token, pred, prob}.
        """
        if output_format not in ("spans", "tokens"):
            raise WackError(f"output_format is 'spans' or 'tokens', not {output_format!r}.")
        text = context if isinstance(context, str) else "\n\n".join(context)
        fields = {"prompt": text, "answer": answer, "question": question, "split": "test", "task_type": ""}
        sample = Sample.model_validate({**fields, "labels": []})
        if output_format == "spans":
            (spans,) = self.detect([sample], labels=labels, examples=examples)
            return [{field: getattr(span, field) for field in _FIELDS} for span in spans]
        with read_samples_with(self.workers, [sample], self.layers, self.window) as (reading,):
            scores, words, rule = self.fitted.read(reading)[0], reading.words, self.fitted.rule
        columns = words.start, words.end, rule.flags(scores, words), expit(rule.smooth(scores, words))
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
        """The spans of each sample. A context that several share is read once."""
        own = (
            None
            if labels is None and not examples
            else make_labels(labels or {}, examples, self.fitted.pairs)
        )
        found = []
        for at in range(0, len(samples), _BATCH):
            batch = samples[at : at + _BATCH]
            with read_samples_with(self.workers, batch, self.layers, self.window, None, progress) as readings:
                spans = list(map(self.fitted.spans, readings))
                if own is not None:
                    affinity = affinities(self.workers, own, [s.text or "" for each in spans for s in each])
                    pairs = zip(readings, spans, strict=True)
                    spans = [retyped(self.fitted, reading, each, own, affinity) for reading, each in pairs]
                found += spans
        return found


def model_of(path: Path) -> dict[str, Any]:
    return load_tensors(_file(path), _KIND)[1]["model"]


def _file(path: str | os.PathLike[str]) -> Path:
    return Path(path) if Path(path).suffix == ".safetensors" else Path(path, FILE)
