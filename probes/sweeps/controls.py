"""What a probe has to beat: classifiers that never see the model's state."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from probes.sweeps.tasks import Control
from wack_lens.labels.rows import LabelRow
from wack_lens.matching import match

# Hashed features need no vocabulary, so rows of different settings share one feature space.
_FEATURES = 2**15
_words = HashingVectorizer(
    token_pattern=r"\w+", ngram_range=(1, 2), n_features=_FEATURES, alternate_sign=False, norm=None
)
_letters = HashingVectorizer(
    analyzer="char_wb", ngram_range=(2, 4), n_features=_FEATURES, alternate_sign=False, norm=None
)
_svm = partial(LinearSVC, random_state=0, max_iter=10_000)


def controls_for(rows: Sequence[LabelRow], position: str) -> dict[str, Control]:
    """At `pre`, a control sees nothing of the answer, as the probe does not."""
    after = position == "post"
    controls = {
        "text": Control(_text(rows, after), _TextClassifier),
        "shots": _categories(
            [[str(row.shots), *map(str, enumerate(row.shots)), *map(str, row.shots)] for row in rows]
        ),
    }
    if any(row.relation for row in rows):
        controls["relation"] = _categories([[str(row.relation)] for row in rows])
    if all(row.logprob is not None for row in rows):
        features = np.array([_confidence(row, after) for row in rows])
        controls["confidence"] = Control(
            features, lambda: make_pipeline(StandardScaler(), LogisticRegression())
        )
    return controls


def _categories(names: list[list[str]]) -> Control:
    return Control(FeatureHasher(_FEATURES, input_type="string").transform(names), _svm)


def _confidence(row: LabelRow, after: bool) -> list[float]:
    first, whole = row.first_logprob or 0.0, row.logprob or 0.0
    before = [first, np.exp(first), row.entropy or 0.0]
    return [*before, whole, np.exp(whole), whole / max(1, len(row.tokens or ()))] if after else before


def _text(rows: Sequence[LabelRow], after: bool) -> sparse.csr_matrix:
    asked = [row.prompt.rpartition("question:")[2] for row in rows]
    answers = [(row.generation or "") if after else "" for row in rows]
    # No bag of words can see that two texts are equal, so say it outright.
    repeats = [
        [_holds(answer, row.suggestion), _holds(question, answer.strip().partition("\n")[0])]
        for row, question, answer in zip(rows, asked, answers, strict=True)
    ]
    blocks = [
        _words.transform([row.prompt for row in rows]),
        _letters.transform(asked),
        _words.transform(answers),
        _letters.transform(answers),
        np.array(repeats, dtype=float),
    ]
    return sparse.hstack(blocks, format="csr")


def _holds(text: str, part: str | None) -> bool:
    return bool(part and match(text, [part], "words"))


class _TextClassifier:
    """Weighs and scales each block of `_text` on its own, so that a long prompt does not drown the answer."""

    def fit(self, x: Any, y: np.ndarray) -> "_TextClassifier":
        self._weights = [TfidfTransformer(sublinear_tf=True).fit(block) for block in self._blocks(x)]
        self._svm = _svm().fit(self._weighed(x), y)
        return self

    def decision_function(self, x: Any) -> np.ndarray:
        return self._svm.decision_function(self._weighed(x))

    def _blocks(self, x: Any) -> list[Any]:
        return [x[:, start : start + _FEATURES] for start in range(0, 4 * _FEATURES, _FEATURES)]

    def _weighed(self, x: Any) -> Any:
        blocks = [own.transform(block) for own, block in zip(self._weights, self._blocks(x), strict=True)]
        return sparse.hstack([*blocks, x[:, 4 * _FEATURES :]], format="csr")
