"""An independent model's embedding of a text, as a control for what the question alone gives away."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from jaxtyping import Float

from wack_lens.errors import WackError, first_sentence

DEFAULT_READER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # of a longer text it reads the end, where a prompt asks its question
_BATCH = 64

Embed = Callable[[Sequence[str]], Float[np.ndarray, "text feature"]]


def load_reader(name: str | os.PathLike[str] | None) -> Embed | None:
    """None if `name` is, or if the default reader cannot be had, as on a machine without a network."""
    if name in (None, "none"):
        return None
    try:
        return _load(os.fspath(name))
    except (OSError, ValueError) as error:
        if name != DEFAULT_READER:
            raise WackError(f"Cannot load the reader {name}: {first_sentence(error)}.") from error
        warnings.warn(
            f"Cannot load {name}, so there is no `reader` control: {first_sentence(error)}.", stacklevel=2
        )
        return None


@cache
def _load(name: str) -> Embed:
    from transformers import AutoModel, AutoTokenizer

    def both(**options: bool) -> tuple:
        return AutoTokenizer.from_pretrained(name, **options), AutoModel.from_pretrained(name, **options)

    try:
        tokenizer, model = both(local_files_only=True)  # spares a wait for the network
    except (OSError, ValueError):
        tokenizer, model = both()
    tokenizer.truncation_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
    known: dict[str, np.ndarray] = {}

    def embed(texts: Sequence[str]) -> Float[np.ndarray, "text feature"]:
        if len(known) > 100_000:
            known.clear()
        new = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
        for batch in (new[start : start + _BATCH] for start in range(0, len(new), _BATCH)):
            inputs = tokenizer(
                [text or " " for text in batch],
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                return_tensors="pt",
            )
            with torch.no_grad():
                states = model(**inputs).last_hidden_state.float() * inputs["attention_mask"][..., None]
            known.update(zip(batch, torch.nn.functional.normalize(states.sum(1)).numpy(), strict=True))
        return np.array([known[text] for text in texts])

    return embed
