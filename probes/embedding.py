"""Loads the small encoders that wack-lens uses beside a language model, and embeds texts with one."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from wack_lens.errors import WackError
from wack_lens.models.kernels.matmul import PACK_AFTER, Matmul, Workload, has_room_to_pack, is_plain_linear
from wack_lens.models.kernels.swaps import swapped
from wack_lens.models.loading import explain

# The commit of each default encoder, so that a change on the Hub cannot change a result.
PINNED_COMMITS = {
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli": "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
    "distilbert/distilbert-base-cased-distilled-squad": "564e9b582944a57a3e586bbb98fd6f0a4118db7f",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/all-mpnet-base-v2": "e8c3b32edf5434bc2275fc9bab85f82640a19130",
}
MAX_TOKENS = 256
_BATCH_TEXTS = 64
_MAX_REMEMBERED_TEXTS = 100_000


def load_pretrained(auto_class: str, name: str, revision: str | None = None, **options: Any) -> Any:
    """Returns `transformers.<auto_class>.from_pretrained(name)`, at the pinned commit if it has one."""
    import transformers

    options = {"trust_remote_code": False} | options  # or transformers would ask on the terminal
    try:
        loader = getattr(transformers, auto_class)
        return loader.from_pretrained(name, revision=revision or PINNED_COMMITS.get(name), **options)
    except (OSError, ValueError) as error:
        raise WackError(explain(name, error)) from error


class Embedder:
    """Embeds texts with a sentence embedding model: the mean of its last states, at unit length.

    Of a text longer than `MAX_TOKENS` it reads the end, which is where a prompt asks its question.
    It remembers the texts that it has embedded. Get one from `load_embedder`.
    """

    def __init__(self, name: str, device: str = "cpu") -> None:
        self._tokenizer = load_pretrained("AutoTokenizer", name, truncation_side="left")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._model = load_pretrained("AutoModel", name, dtype=torch.float32, use_safetensors=True).to(device)
        workload = Workload(has_room_to_pack(self._model), tokens=PACK_AFTER)
        linear = filter(is_plain_linear, self._model.modules())
        self._swaps = [(module, Matmul([module], workload)) for module in linear if module.weight.is_cpu]
        self._vectors: dict[str, np.ndarray] = {}

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "text d_model"]:
        if len(self._vectors) > _MAX_REMEMBERED_TEXTS:
            self._vectors.clear()
        new = sorted(set(texts) - self._vectors.keys())
        encode = partial(self._tokenizer, truncation=True, max_length=MAX_TOKENS)
        new.sort(key=lambda text: len(encode(text)["input_ids"]))  # so that a batch needs little padding
        for start in range(0, len(new), _BATCH_TEXTS):
            batch = new[start : start + _BATCH_TEXTS]
            inputs = encode([text or " " for text in batch], padding=True).convert_to_tensors("pt")
            with swapped(self._swaps):
                states = self._model(**inputs.to(self._model.device)).last_hidden_state
            means = torch.nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1))
            self._vectors.update(zip(batch, means.cpu().numpy(), strict=True))
        return np.array([self._vectors[text] for text in texts])


load_embedder = cache(Embedder)  # so that a process loads each model only once
