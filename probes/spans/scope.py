"""Records what a detector was trained on, and warns of a text outside that."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from langdetect import DetectorFactory, LangDetectException, detect_langs

from probes.spans.answers import context_of, modality_of
from taxonomy import Sample
from wack_lens.hashing import digest

MIN_SHARE = 0.05  # of a data set; a rarer language is more likely a wrong guess
MIN_LETTER_BYTES = 24  # below which a language cannot be told
_EXCERPT = 500  # characters of the answer, and of the context, from which the language is guessed


@dataclass(frozen=True)
class Scope:
    """What a detector was trained on. An empty scope warns of nothing."""

    sets: Sequence[dict] = ()  # each has a `dataset`, `modality`, `synthetic`, `samples` and `languages`
    contexts: Sequence[str] = ()  # a digest of each

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Scope":
        languages: dict[tuple[str, str, bool], Counter[str | None]] = defaultdict(Counter)
        for sample in samples:
            languages[sample.dataset, sample.context_modality, sample.synthetic][language_of(sample)] += 1
        sets = []
        for (dataset, modality, synthetic), counts in languages.items():
            common = sorted(name for name, n in counts.items() if name and n >= MIN_SHARE * counts.total())
            about = {"dataset": dataset, "modality": modality, "synthetic": synthetic}
            sets.append(about | {"samples": counts.total(), "languages": common})
        return cls(sets, sorted({digest(context_of(sample)) for sample in samples}))

    @property
    def languages(self) -> list[str]:
        return sorted({language for each in self.sets for language in each["languages"]})

    def describe(self) -> str:
        """Returns a phrase that lists the training samples."""
        counts: Counter[str] = Counter()
        for each in self.sets:
            origin = "synthetic" if each["synthetic"] else each["dataset"]
            counts[f"{origin} {each['modality']}"] += each["samples"]
        listed = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        return f"trained on these samples: {listed} (language: {', '.join(self.languages) or 'unknown'})"

    def warn(self, samples: Sequence[Sample]) -> None:
        """Warns of each language and modality that training lacked, and of labelled samples that it had."""
        modalities = sorted({each["modality"] for each in self.sets})
        checks = ("language", self.languages, language_of), ("modality", modalities, modality_of)
        for kind, known, guess in checks:
            for name, count in Counter(map(guess, samples) if known else ()).items():
                texts = "The text seems" if len(samples) == 1 else f"{count:,} of {len(samples):,} texts seem"
                if name is not None and name not in known:
                    warnings.warn(
                        f"{texts} to have the {kind} {name!r}, and the detector was trained only on "
                        f"{', '.join(known)}. Its spans may be far less reliable there.",
                        stacklevel=3,
                    )
        trained_on = set(self.contexts) if any(sample.labels for sample in samples) else ()
        if seen := sum(digest(context_of(sample)) in trained_on for sample in samples):
            warnings.warn(
                f"The detector was trained on the contexts of {seen:,} of these {len(samples):,} samples, "
                "so a score on them is not a held-out score.",
                stacklevel=3,
            )


def language_of(sample: Sample) -> str | None:
    """Returns the sample's language, or None for code and very short texts.

    English is the default, so there the text decides.
    """
    if (declared := sample.language.lower().replace("_", "-").partition("-")[0]) != "en":
        return declared
    text = f"{sample.answer[:_EXCERPT]} {context_of(sample)[:_EXCERPT]}"
    if modality_of(sample) == "code" or len("".join(filter(str.isalpha, text)).encode()) < MIN_LETTER_BYTES:
        return None
    DetectorFactory.seed = 0  # which is how langdetect is made repeatable
    try:
        guesses = [guess.lang.partition("-")[0] for guess in detect_langs(text)]
    except LangDetectException:  # a script that it has no profile for
        return "other"
    return declared if declared in guesses or not guesses else guesses[0]
