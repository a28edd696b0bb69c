"""`SpanDetector`: where an answer is wrong about its context, and how."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from probes.fitting.files import load_tensors, save_tensors
from probes.spans.backend import Backend
from probes.spans.entailment.backend import EntailmentBackend
from probes.spans.labels import AnswerSpan, Examples, embedding_affinities, make_labels, retyped
from probes.spans.scope import Scope
from probes.spans.states import StatesBackend
from probes.spans.tagger import Rule, Tagger, check_labels
from taxonomy import Sample, Span, Taxonomy
from taxonomy.samples import context_text, located
from wack_lens.errors import WackError
from wack_lens.models.devices import choose_device
from wack_lens.models.identity import check_same_model

BACKENDS: dict[str, Any] = {"entailment": EntailmentBackend, "states": StatesBackend}
FILE, KIND = "span_detector.safetensors", "a span detector"
BUILTIN, BUILTIN_FILE = "builtin", Path(__file__).parent / "entailment" / "builtin.safetensors"
_SAMPLES_IN_MEMORY = 128  # whose features are held at a time while detecting


class SpanDetector:
    """Finds the spans of an answer that its context does not support, and says how each is wrong.

    Get one from `load` or `train`. Its other public methods are `predict`, `detect` and `save`.

    Examples
    --------
    >>> detector = SpanDetector.load("builtin")
    >>> [span["text"] for span in detector.predict("The bridge opened in 1932.", "It opened in 1954.")]
    ['1954']
    """

    def __init__(self, backend: Backend, tagger: Tagger, scope: Scope) -> None:
        self.backend, self.tagger, self.scope = backend, tagger, scope
        self._affinities = backend.affinities

    def __repr__(self) -> str:
        return "SpanDetector({backend} back end on {model[name]})".format_map(self.backend.settings)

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
        backend: str | None = None,
    ) -> Self:
        """Trains a detector on all of `samples` but their `test` split.

        Parameters
        ----------
        model
            A language model, loaded or by name. For the "entailment" back end, the name or folder of an
            entailment model. None stands for the built-in detector's entailment model.
        samples
            Samples whose spans have categories, as `taxonomy.read_samples` returns them.
        folder
            Where to keep the model's features, so that the same call resumes.
        layers
            The layers to read. By default "states" chooses among four, and "entailment" reads three.
        window
            The most tokens that "states" reads at once.
        taxonomy
            The one that the samples were converted with, if it is not the built-in one.
        seed
            Chooses the validation rows and the starting weights.
        device
            Where to fit, and where to load a model that is given by name.
        progress
            Whether to show a progress bar.
        backend
            "entailment" or "states". By default "states" if a `model` is given, and else "entailment".

        Returns
        -------
        SpanDetector
            The trained detector.
        """
        usable = training_samples(samples)
        check_labels(usable, taxonomy or Taxonomy())
        opened = backend_class(backend, model)(model, layers, window, device=device)
        with TemporaryDirectory(prefix="wack-lens-") as scratch:
            tagger = opened.fit(opened.encode(usable, Path(folder or scratch), progress), seed)
        return cls(opened, tagger, Scope.of(usable))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the detector, without its frozen model.

        Parameters
        ----------
        path
            A .safetensors file, or a folder for one.
        """
        tensors, header = self.tagger.scorer.stored()
        header |= self.backend.settings | {"pairs": self.tagger.pairs, "trials": self.tagger.trials}
        header |= {"rule": asdict(self.tagger.rule), "scope": asdict(self.scope)}
        header["rules"] = {genre: asdict(rule) for genre, rule in self.tagger.rules.items()}
        save_tensors(file_of(path), KIND, tensors, header)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Any = None,
        *,
        device: str | None = None,
        dtype: str | None = None,
        label_model: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Loads a saved detector, and the model that it was trained on.

        Parameters
        ----------
        path
            Where the detector was saved, or "builtin" for the one that needs no training.
        model
            The detector's model if it is loaded already, or the name or folder that it has moved to.
        device, dtype
            Where and how to load the model.
        label_model
            A sentence embedding model with which to match your own labels with spans.

        Returns
        -------
        SpanDetector
            The detector, ready to `predict`.
        """
        tensors, header = read_detector(path)
        made_with = header["model"]
        model, revision = (made_with["name"], made_with["revision"]) if model is None else (model, None)
        how = {"revision": revision, "device": device, "dtype": dtype}
        backend = backend_class(header["backend"], model)(model, header["layers"], header["window"], **how)
        check_same_model(made_with, backend.settings["model"], str(path))
        scorer, pairs = backend.restore(tensors, header), list(map(tuple, header["pairs"]))
        rules = {genre: Rule(**rule) for genre, rule in header["rules"].items()}
        tagger = Tagger(scorer, pairs, Rule(**header["rule"]), header["trials"], rules)
        detector = cls(backend, tagger, Scope(**header["scope"]))
        if label_model is not None:
            place = choose_device(None if device == "auto" else device)
            detector._affinities = partial(embedding_affinities, os.fspath(label_model), place)
        return detector

    def predict(
        self,
        context: str | Sequence[str] | Mapping[str, Any],
        answer: str,
        question: str | None = None,
        output_format: str = "spans",
        *,
        labels: Mapping[str, str] | None = None,
        examples: Examples | None = None,
    ) -> list[dict[str, Any]]:
        """Checks one answer against its context.

        Parameters
        ----------
        context
            The evidence, as a text, a list of passages or a dict of fields.
        answer
            The text to check.
        question
            What was asked. It is no evidence, but gives a short answer its meaning.
        output_format
            "spans", or "tokens" for a dict of `token`, `pred` and `prob` for each word.
        labels
            `{name: description}`, to type the spans with in place of the trained subcategories.
        examples
            `{name: [span, ...]}`, a few example spans for some of the `labels`.

        Returns
        -------
        list of dict
            Each wrong span, with `start`, `end`, `text`, `confidence`, `category` and `subcategory`. The
            entailment back end adds `evidence`, the passage that contradicts the span or comes nearest.
        """
        if output_format not in ("spans", "tokens"):
            raise WackError(f"output_format is 'spans' or 'tokens', not {output_format!r}.")
        sample = sample_to_check(context, answer, question)
        if output_format == "spans":
            (spans,) = self.detect([sample], labels=labels, examples=examples)
            return [span.model_dump(exclude={"label"}) for span in spans]
        self.scope.warn([sample])
        (encoded,) = self.backend.encode([sample])
        words = zip(encoded.words.start, encoded.words.end, *self.tagger.flags(encoded)[:2], strict=True)
        return [{"token": answer[a:b], "pred": int(flag), "prob": float(prob)} for a, b, flag, prob in words]

    def detect(
        self,
        samples: Sequence[Sample],
        *,
        labels: Mapping[str, str] | None = None,
        examples: Examples | None = None,
        progress: bool = False,
    ) -> list[list[Span]]:
        """Checks many answers at once, which is faster than `predict` for each.

        Parameters
        ----------
        samples
            The answers with their contexts, as `taxonomy.read_samples` returns them.
        labels, examples
            As in `predict`.
        progress
            Whether to show a progress bar.

        Returns
        -------
        list of list of Span
            The wrong spans of each sample, which `taxonomy.score` takes.
        """
        has_labels = labels is not None or examples
        own_labels = make_labels(labels or {}, examples, self.tagger.pairs) if has_labels else []
        self.scope.warn(samples)
        found = []
        for at in range(0, len(samples), _SAMPLES_IN_MEMORY):
            answers = self.backend.encode(samples[at : at + _SAMPLES_IN_MEMORY], None, progress)
            spans = [self.backend.find_spans(self.tagger, answer) for answer in answers]
            flat = [AnswerSpan(answers[number], span) for number, each in enumerate(spans) for span in each]
            if own_labels and flat:
                typed = iter(retyped(self.tagger, flat, own_labels, self._affinities(own_labels, flat)))
                spans = [list(islice(typed, len(each))) for each in spans]
            found += spans
        return found


def backend_class(name: str | None, model: Any) -> type[EntailmentBackend | StatesBackend]:
    """Returns the back end of this name. With no name, a given model is taken for a language model."""
    if (name := name or ("entailment" if model is None else "states")) not in BACKENDS:
        raise WackError(f"There is no back end {name!r}; this wack-lens has {' and '.join(BACKENDS)}.")
    return BACKENDS[name]


def training_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Returns the samples outside the test split."""
    if not (usable := [sample for sample in samples if sample.split != "test"]):
        raise WackError("There is nothing to train on: no sample is outside the test split.")
    return usable


def file_of(path: str | os.PathLike[str]) -> Path:
    """Returns the file of a detector that is named by its file or its folder."""
    return Path(path) if Path(path).suffix == ".safetensors" else Path(path, FILE)


def read_detector(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a detector's tensors and header. "builtin" is the package's, unless such a folder holds one."""
    is_builtin = os.fspath(path) == BUILTIN and not file_of(path).exists()
    return load_tensors(BUILTIN_FILE if is_builtin else file_of(path), KIND)


def sample_to_check(context: object, answer: str, question: str | None) -> Sample:
    """Returns an unlabelled sample with these texts."""
    with located("Cannot check the answer"):
        texts = {"prompt": "", "context": context_text(context), "question": question, "answer": answer}
        return Sample.model_validate(texts | {"labels": [], "split": "test", "task_type": ""})
