"""An answer's words, which are what the detector flags, and what the text alone says about each."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import regex
from jaxtyping import Bool, Float, Int

from taxonomy import Span

# Whole graphemes, so that no span splits an accent or an emoji. Scripts without spaces go by character.
_LETTER = r"(?=[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]])\X"
_WORD = regex.compile(rf"(?V1)(?:{_LETTER})+|(?=\S)\X|\X(*SKIP)(*FAIL)")
_SENTENCE_END = regex.compile(r"[.!?](?=\s)|[。！？\n]")
_STEM = 5


@dataclass(frozen=True)
class Words:
    """The words of one answer, punctuation included: their offsets, sentence numbers and features."""

    start: Int[np.ndarray, " word"]
    end: Int[np.ndarray, " word"]
    sentence: Int[np.ndarray, " word"]
    features: Float[np.ndarray, "word feature"]  # the first: the context lacks the word

    def __len__(self) -> int:
        return len(self.start)

    def inside(self, span: Span) -> Bool[np.ndarray, " word"]:
        """Returns which words overlap the span."""
        return (self.start < span.end) & (span.start < self.end)

    def offsets(self, run: slice) -> tuple[int, int]:
        """Returns where a run of words starts and ends in the answer."""
        return int(self.start[run][0]), int(self.end[run][-1])


def find_words(answer: str, context: str) -> Words:
    """Splits an answer into words, and notes which of them, their stems and their n-grams the context lacks.

    Each word also gets the means of those notes over its sentence and its answer, and its place.
    """
    start, end = np.array([found.span() for found in _WORD.finditer(answer)], dtype=int).reshape(-1, 2).T
    ends = [found.end() for found in _SENTENCE_END.finditer(answer)]
    sentence = np.asarray(np.searchsorted(ends, start, "right"))
    texts = [answer[a:b] for a, b in zip(start, end, strict=True)]
    lexical = [at for at, text in enumerate(texts) if text[0].isalnum() or text[0] == "_"]
    keys = [texts[at].casefold() for at in lexical]
    folded, grams, stems = _index(context)
    overlap = np.zeros((len(texts), 9), dtype=np.float32)
    for rank, (at, key) in enumerate(zip(lexical, keys, strict=True)):
        absent = (key,) not in grams
        windows = ((rank - 1, rank + 1), (rank, rank + 2), (rank - 1, rank + 2))
        overlap[at] = [
            absent,
            absent and key[0].isdigit(),
            absent and texts[at][0].isupper(),
            key[:_STEM] not in stems,
            absent and key not in folded,  # "seating" is in "OutdoorSeating"
            *(tuple(keys[max(0, a) : b]) not in grams for a, b in windows),
            1,
        ]
    around = [group_means(overlap, groups) for groups in (sentence, np.zeros_like(sentence))]
    place = np.linspace(0, 1, len(texts), dtype=np.float32)[:, None]
    return Words(start, end, sentence, np.hstack([overlap, *around, place]))


def group_means(values: Float[np.ndarray, "word ..."], groups: Int[np.ndarray, " word"]) -> np.ndarray:
    """Returns the mean of each word's group. Groups are runs of equal numbers."""
    if not len(values):
        return values
    first = np.flatnonzero(np.diff(groups, prepend=groups[0] - 1))
    sizes = np.diff(first, append=len(groups))
    return np.repeat((np.add.reduceat(values, first).T / sizes).T, sizes, axis=0).astype(values.dtype)


@lru_cache(8)
def _index(context: str) -> tuple[str, set[tuple[str, ...]], set[str]]:
    """Returns the context in lower case, its n-grams of up to three words, and its stems."""
    folded = context.casefold()
    keys = [word for word in _WORD.findall(folded) if word[0].isalnum() or word[0] == "_"]
    grams = {tuple(keys[at : at + size]) for size in (1, 2, 3) for at in range(len(keys))}
    return folded, grams, {key[:_STEM] for key in keys}
