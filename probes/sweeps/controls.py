"""The features of each control. A control is a classifier that never sees the model's state."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from probes.sweeps.reader import Embed
from wack_lens.hashing import uniform
from wack_lens.labels.places import BEFORE_ANSWER
from wack_lens.labels.rows import LabelRow, as_asked
from wack_lens.matching import match

# A control is blocks of features, each scaled on its own so that a long prompt does not drown the answer.
# A sparse block holds counts, a DataFrame numbers, and an array an embedding. Counts are hashed, so rows
# of different settings share one feature space.
Block = Any
Controls = Mapping[str, Sequence[Block]]

_FEATURES = 2**15
_RELATION_SLOTS = 128  # relations are hashed into these, as counts are
_LANDMARKS = 3000
_STEPS = np.linspace(0, 1, 21)[1:-1]
_counter = partial(HashingVectorizer, n_features=_FEATURES, alternate_sign=False, norm=None)
_words = _counter(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2))
_letters = _counter(analyzer="char_wb", ngram_range=(2, 4))


def row_controls(
    rows: Sequence[LabelRow], position: str, embed: Embed | None, surprisal: pd.DataFrame | None = None
) -> Controls:
    """Returns the controls for a run's rows, by name. `embed` is the reader, if there is one.

    At a `position` before the answer, a control sees nothing of the answer, just as the probe does not.
    `surprisal` is `Store.surprisal`, if that control is wanted.
    """
    after = position not in BEFORE_ANSWER
    asked = list(map(as_asked, rows))
    answers = [(row.generation or "").strip() if after else "" for row in rows]
    # No bag of words can see that two texts are equal, so say it outright.
    repeats = list(map(_repeats, asked, answers, (row.suggestion for row in rows)))
    text = [_words.transform([row.prompt for row in rows]), _letters.transform(asked), _shapes(asked)]
    text += [*_text_blocks(answers), pd.DataFrame(repeats, dtype=float)] if after else []
    shots = [[str(row.shots), *map(str, enumerate(row.shots)), *map(str, row.shots)] for row in rows]
    controls = {"text": text, "shots": [_categories(shots)]}
    if any(row.relation for row in rows):
        controls["relation"] = [_categories([[str(row.relation)] for row in rows])]
    if all(row.logprob is not None for row in rows):  # rounded, or scaling would blow a batch's noise up
        controls["confidence"] = [pd.DataFrame([_confidence(row, after) for row in rows]).round(3)]
    if surprisal is not None:
        controls["surprisal"] = _surprisal(surprisal.loc[[row.id for row in rows]].round(3), rows)
    if embed:
        replies = [f"{question} {answer}" for question, answer in zip(asked, answers, strict=True)]
        controls["reader"] = [embed(asked), embed(replies)] if after else [embed(asked)]
    return controls


def prompt_controls(
    texts: Sequence[str] | None, tokens: Sequence[str] | None, confounds: pd.DataFrame, embed: Embed | None
) -> Controls:
    """Returns the controls for a user's own prompts. `tokens` is the text at each row's own position."""
    controls = {}
    if texts is not None:
        at_position = [] if tokens is None else [_letters.transform(tokens), _shapes(tokens)]
        controls["text"] = _text_blocks(texts) + at_position
        if embed:
            controls["reader"] = [embed(texts)]
    if len(confounds.columns):
        numbers = confounds.select_dtypes(["number", "bool"]).astype(float)
        names = [_categories([[str(value)] for value in confounds[c]]) for c in confounds if c not in numbers]
        missing = numbers.isna().astype(float).add_suffix(" is missing")
        filled = pd.concat([numbers.fillna(numbers.median()).fillna(0), missing], axis=1)
        controls["confounds"] = names + [filled] * (len(numbers.columns) > 0)
    return controls


def _text_blocks(texts: Sequence[str]) -> list[Block]:
    """Returns the word n-grams, the letter n-grams and the shapes of `texts`."""
    return [_words.transform(texts), _letters.transform(texts), _shapes(texts)]


def _shapes(texts: Sequence[str]) -> pd.DataFrame:
    """Returns each text's lengths and counts, which n-grams that are scaled to length 1 cannot show."""

    def shape(text: str) -> list[int]:
        words, names = re.findall(r"\w+", text), re.findall(r"(?<!^)\b[A-Z]\w*(?: [A-Z]\w*)*", text)
        longest = [max(map(len, found), default=0) for found in (words, names)]
        digits, capitals = (sum(map(test, text)) for test in (str.isdigit, str.isupper))
        return [len(text), len(words), *longest, digits, capitals]

    return pd.DataFrame(list(map(shape, texts)), dtype=float)


def _categories(names: list[list[str]]) -> sparse.csr_matrix:
    return FeatureHasher(_FEATURES, input_type="string", alternate_sign=False).transform(names)


def _confidence(row: LabelRow, after: bool) -> list[float]:
    first, whole = row.first_logprob or 0.0, row.logprob or 0.0
    before = [first, np.exp(first), row.entropy or 0.0]
    return [*before, whole, np.exp(whole), whole / max(1, len(row.tokens or ()))] if after else before


def _surprisal(table: pd.DataFrame, rows: Sequence[LabelRow]) -> list[Block]:
    """Returns how unexpected each row's subject and question were, and how long they are.

    A name that is rare for a country is common for a village. So each number is also given against its
    relation's mean, and once more in a column of that relation's own, where it can have its own slope.
    """
    numbers = table.astype(float).reset_index(drop=True)
    for part in ("subject", "question"):
        numbers[f"{part} per token"] = numbers[f"{part}_logprob"] / numbers[f"{part}_tokens"].clip(lower=1)
    relations = np.array([row.relation or "" for row in rows])
    by_relation = numbers.groupby(relations)
    within = (numbers - by_relation.transform("mean")) / numbers.std().clip(lower=1e-9)
    slots = np.eye(_RELATION_SLOTS)[[int(uniform(name) * _RELATION_SLOTS) for name in relations]]
    own_slopes = (slots[:, :, None] * within.to_numpy()[:, None]).reshape(len(rows), -1)
    return [numbers, within, own_slopes / numbers.shape[1]]


def _repeats(question: str, answer: str, suggestion: str | None) -> list[float]:
    """Returns whether the answer repeats the suggestion, or the question, and the share of its new words."""
    asked, said = (re.findall(r"\w+", text.casefold()) for text in (question, answer))
    pairs = (answer, suggestion), (question, answer.partition("\n")[0])
    holds = [bool(part and match(text, [part], "words")) for text, part in pairs]
    return [*holds, sum(word not in asked for word in said) / max(1, len(said))]


def as_matrix(sides: Sequence[Sequence[Block]], stepped: bool) -> sparse.csr_matrix:
    """Returns one control's features, for the rows of each side in turn. The scaling uses no label.

    `stepped` gives the features for a sparse fit. Each number then also gets steps at its quantiles, which
    let a linear classifier bend. Embeddings are left out, since no one column of theirs means anything.
    """
    columns = []
    for parts in zip(*sides, strict=True):
        if sparse.issparse(parts[0]):
            counts = sparse.vstack(parts, format="csr")
            shared = counts[:, counts.getnnz(0) > 1]  # a feature of one row can teach nothing
            columns += [TfidfTransformer(sublinear_tf=True).fit_transform(shared)] if shared.shape[1] else []
            continue
        if stepped and isinstance(parts[0], np.ndarray):
            continue
        values = np.vstack([np.asarray(part, dtype=float) for part in parts])
        if isinstance(parts[0], pd.DataFrame):
            steps = [(c[:, None] > np.unique(np.quantile(c, _STEPS, method="lower"))) / 2 for c in values.T]
            standardised = values / values.std(0).clip(min=1e-9) / 2
            values = np.hstack([standardised, *(steps if stepped else [])]) / np.sqrt(values.shape[1])
        values = values - values.mean(0)
        columns.append(sparse.csr_matrix(values[:, values.std(0) > 1e-9]))
    rows = sum(side[0].shape[0] for side in sides)
    return sparse.hstack([sparse.csr_matrix((rows, 1)), *columns], format="csr")


def narrowed(matrix: Any) -> Float[np.ndarray, "row feature"]:
    """Returns dense rows that have the same inner products as those of `matrix`, in few columns.

    A fit with a squared penalty depends on nothing else, so it stays the same. With more than `_LANDMARKS`
    rows and columns, the rows are projected onto that many of them (Nyström's method).
    """
    if sparse.issparse(matrix) and matrix.shape[1] <= _LANDMARKS:
        matrix = matrix.toarray()
    marks = np.linspace(0, matrix.shape[0] - 1, min(matrix.shape[0], _LANDMARKS)).astype(int)
    if matrix.shape[1] <= len(marks):
        return matrix.astype(np.float32)
    products = matrix @ matrix[marks].T
    products = torch.from_numpy(products.toarray() if sparse.issparse(products) else products).double()
    root = torch.linalg.cholesky(products[marks] + 1e-4 * torch.eye(len(marks)))  # rows may repeat
    return torch.linalg.solve_triangular(root, products.T, upper=False).T.float().contiguous().numpy()
