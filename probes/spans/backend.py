"""The base class of the back ends. Training, evaluation and storage know no more of a back end than this."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from probes.fitting.files import load_tensors, save_tensors
from probes.spans.answers import FEATURES_KIND, Answers, EncodedAnswer, PerWord, Tensors, context_of, words_of
from probes.spans.labels import Affinities, AnswerSpan, UserLabel
from probes.spans.tagger import Tagger, WordScorer
from taxonomy import Sample, Span
from wack_lens.errors import DamagedFile
from wack_lens.hashing import digest
from wack_lens.progress import bar

FEATURES_FOLDER = "features"
BATCH_ANSWERS = 32  # computed together, so a crash can cost this many

Batch = dict[str, Sample]  # by the name under which each one's features are kept


class Backend(Protocol):
    """A frozen model that gives features for an answer's words, and the way to train a scorer on those."""

    settings: dict[str, Any]  # `backend`, `model`, `layers` and `window`, for a saved detector's header
    model_key: str  # equal for two models only if they give the same features
    device: str | None  # where to fit
    baseline: str  # the name of `baseline_scores` in an evaluation

    def encode(
        self, samples: Sequence[Sample], folder: Path | None = None, progress: bool = False
    ) -> Answers:
        """Runs the model on each sample, which is the slow step, and returns the answers with their features.

        With `folder`, each answer's features go to a file that is named by all that they were made from. So
        they are computed only once, and an interrupted call resumes.
        """
        how = self.model_key, self.settings["layers"], self.settings["window"]
        names = [digest(how, context_of(s), s.question, s.answer, s.context_modality) for s in samples]
        words = list(map(words_of, samples))
        missing = {name: s for name, s, found in zip(names, samples, words, strict=True) if len(found)}
        paths = {name: folder / FEATURES_FOLDER / f"{name}.safetensors" for name in missing} if folder else {}
        for name, path in paths.items():
            with suppress(DamagedFile):  # One that is missing or damaged is computed.
                load_tensors(path, FEATURES_KIND)
                del missing[name]
        # Answers to one context stand together, so that the model can share its work on that context.
        todo = sorted(missing.items(), key=lambda entry: context_of(entry[1]))
        batches = [dict(todo[at : at + BATCH_ANSWERS]) for at in range(0, len(todo), BATCH_ANSWERS)]
        stored: dict[str, Tensors | Path] = dict(paths)
        with bar("Reading", len(todo), "answers", progress) as shown:
            for computed in self.compute(batches):
                for name in computed.keys() & paths.keys():
                    save_tensors(paths[name], FEATURES_KIND, computed[name], {})
                stored |= {} if folder else computed
                shown.update(len(computed))
        return list(map(EncodedAnswer, samples, words, (stored.get(name, {}) for name in names)))

    def find_spans(self, tagger: Tagger, answer: EncodedAnswer) -> list[Span]:
        """Returns the answer's wrong spans. A back end may add fields to them."""
        return tagger.spans(answer)

    def compute(self, batches: Sequence[Batch]) -> Iterator[dict[str, Tensors]]:
        """Yields the features of each batch's samples, by name, in any order. Every answer has a word."""

    def fit(self, answers: Answers, seed: int) -> Tagger:
        """Trains a tagger. Every choice is made on these answers alone."""

    def restore(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> WordScorer:
        """Returns the scorer whose `stored` gave these tensors and header fields."""

    def baseline_scores(self, answer: EncodedAnswer) -> PerWord:
        """Returns how wrong the model itself finds each word, with nothing trained on top of it."""

    def affinities(self, labels: Sequence[UserLabel], spans: Sequence[AnswerSpan]) -> Affinities:
        """Returns how well each of the user's labels suits each span."""
