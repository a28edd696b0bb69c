"""What a detector was trained on, and the warning for a text outside that."""

import warnings
from collections import Counter
from collections.abc import Sequence
from functools import cache

import regex
from langdetect import PROFILES_DIRECTORY, DetectorFactory, LangDetectException
from pydantic import BaseModel

from probes.spans.readings import context_of, group_of
from probes.spans.text.fields import parse_record
from taxonomy import Sample
from wack_lens.hashing import digest

MIN_SHARE = 0.05  # of a data set; a rarer language is more likely a wrong guess
MIN_LETTER_BYTES = 24  # below which a language cannot be told
_EXCERPT = 500
_MARKDOWN_LINE = regex.compile(r"^(?:#{1,6} \S|```|\|? ?:?-{3,}:? ?\|)", regex.MULTILINE)
_CODE_LINE = regex.compile(
    r"^\s*(?:def|class|import|return|func|fn|const|let)\b|^\s*[\w.]+ = |[{};]\s*$|\w\(.*\):?$"
)


class TrainingSet(BaseModel):
    dataset: str
    modality: str
    synthetic: bool
    samples: int
    languages: list[str]


class Scope(BaseModel):
    """Empty where it was not recorded, and then it warns of nothing."""

    sets: list[TrainingSet] = []
    contexts: list[str] = []  # a fingerprint of each

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Scope":
        languages: dict[tuple[str, bool, str], Counter[str | None]] = {}
        for sample in samples:
            languages.setdefault((sample.dataset, *group_of(sample)), Counter())[language_of(sample)] += 1
        sets = [
            TrainingSet(
                dataset=dataset,
                modality=modality,
                synthetic=synthetic,
                samples=counts.total(),
                languages=sorted(
                    name for name, n in counts.items() if name and n >= MIN_SHARE * counts.total()
                ),
            )
            for (dataset, synthetic, modality), counts in languages.items()
        ]
        return cls(sets=sets, contexts=sorted({digest(context_of(sample)) for sample in samples}))

    @property
    def languages(self) -> list[str]:
        return sorted({language for each in self.sets for language in each.languages})

    def describe(self) -> str:
        counts: Counter[str] = Counter()
        for each in self.sets:
            counts[f"{'synthetic' if each.synthetic else each.dataset} {each.modality}"] += each.samples
        listed = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        return f"trained on these samples: {listed} (language: {', '.join(self.languages) or 'unknown'})"

    def warn_outside(self, samples: Sequence[Sample]) -> None:
        """One warning for each language and each modality that `samples` have and training lacked."""
        modalities = sorted({each.modality for each in self.sets})
        for kind, known, guess in (
            ("language", self.languages, language_of),
            ("modality", modalities, modality_of),
        ):
            for name, count in Counter(map(guess, samples) if known else ()).items():
                if name is not None and name not in known:
                    texts = (
                        "The text seems" if len(samples) == 1 else f"{count:,} of {len(samples):,} texts seem"
                    )
                    warnings.warn(
                        f"{texts} to have the {kind} {name!r}, and the detector was trained only on "
                        f"{', '.join(known)}. Its spans may be far less reliable there.",
                        stacklevel=3,
                    )

    def warn_seen(self, samples: Sequence[Sample]) -> None:
        """For samples that are about to be scored."""
        trained_on = set(self.contexts)
        if seen := sum(digest(context_of(sample)) in trained_on for sample in samples):
            warnings.warn(
                f"The detector was trained on the contexts of {seen:,} of these {len(samples):,} samples, "
                "so a score on them is not a held-out score.",
                stacklevel=3,
            )


def modality_of(sample: Sample) -> str:
    """A sample says prose when it was given no modality, so then its context is looked at."""
    context = context_of(sample)
    if sample.context_modality != "prose" or parse_record(context) is not None:
        return sample.context_modality
    lines = [line[:200] for line in context[: 20 * _EXCERPT].splitlines() if line.strip()]
    if "```" not in context and 2 * sum(bool(_CODE_LINE.search(line)) for line in lines) > len(lines):
        return "code"
    return "markdown" if _MARKDOWN_LINE.search(context) else "prose"


def language_of(sample: Sample) -> str | None:
    """Likewise for English. Code and very short texts have none."""
    if (declared := sample.language.lower().replace("_", "-").partition("-")[0]) != "en":
        return declared
    text = f"{sample.answer[:_EXCERPT]} {context_of(sample)[:_EXCERPT]}"
    if modality_of(sample) == "code" or len("".join(filter(str.isalpha, text)).encode()) < MIN_LETTER_BYTES:
        return None
    guesser = _language_profiles().create()
    guesser.append(text)
    try:
        guesses = [guess.lang.partition("-")[0] for guess in guesser.get_probabilities()]
    except LangDetectException:  # a script that it has no profile for
        return "other"
    return declared if declared in guesses or not guesses else guesses[0]


@cache
def _language_profiles() -> DetectorFactory:
    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    factory.set_seed(0)
    return factory
