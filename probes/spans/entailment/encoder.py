"""An entailment model from the Hub, and what it makes of a hypothesis behind a premise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models.loading import choose_device, choose_dtype, explain

CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 1_000, 16_000


@dataclass(frozen=True)
class Side:
    """The premise or the hypothesis of a pair."""

    offsets: Int[Tensor, "token 2"]
    states: Float[Tensor, "token depth d_model"]


@dataclass(frozen=True)
class Encoded:
    premise: Side
    hypothesis: Side
    summary: Float[Tensor, " d_model"]  # the first token's last state
    verdict: Float[Tensor, " verdict"]  # log-probabilities: entailment first, contradiction (if any) last


class Encoder:
    def __init__(
        self,
        name: str,
        revision: str | None = None,
        *,
        device: str | None = None,
        dtype: str | None = None,
        batch_tokens: int | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

        self.name, self.device = name, choose_device(None if device == "auto" else device)
        self.batch_tokens = batch_tokens or (CPU_BATCH_TOKENS if self.device == "cpu" else GPU_BATCH_TOKENS)
        precision = choose_dtype(dtype, self.device)
        source: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
        try:
            config = AutoConfig.from_pretrained(name, **source)
            self._verdicts = _verdict_order(config.id2label, name)
            self.tokenizer = AutoTokenizer.from_pretrained(name, **source)
            self.model = AutoModelForSequenceClassification.from_pretrained(
                name, dtype=precision, use_safetensors=True, **source
            )
        except WackError:
            raise
        except (OSError, ValueError) as error:
            raise WackError(explain(name, error)) from error
        self.model.to(self.device).eval()
        self.revision = None if Path(name).is_dir() else getattr(config, "_commit_hash", None) or revision
        self.n_layers: int = getattr(config, "decoder_layers", None) or config.num_hidden_layers
        self.max_tokens: int = min(self.tokenizer.model_max_length, config.max_position_embeddings)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The weights are sampled in bfloat16, so that the usual precisions agree on them."""
        matrices = [weight for weight in self.model.parameters() if weight.dim() == 2]
        weights = digest([matrix[len(matrix) // 2, :64].bfloat16().tolist() for matrix in matrices])
        name = str(Path(self.name).resolve()) if Path(self.name).is_dir() else self.name
        dtype = str(self.model.dtype).removeprefix("torch.")
        return {"name": name, "revision": self.revision, "weights": weights, "dtype": dtype}

    def tokenise(self, premise: str, hypothesis: str) -> Any:
        """Text such as `[SEP]` stays text."""
        return self.tokenizer(
            [premise], [hypothesis], return_offsets_mapping=True, split_special_tokens=True, verbose=False
        )

    def fits(self, premise: str, hypothesis: str) -> bool:
        return len(self.tokenise(premise, hypothesis)["input_ids"][0]) <= self.max_tokens

    def contradicts(self, premise: str, hypothesis: str) -> bool:
        """False for a pair that is too long to read."""
        if not self.fits(premise, hypothesis):
            return False
        ((_, encoded),) = self.encode([(premise, hypothesis)], [])
        return bool(encoded.verdict[-1].exp() > 0.5)

    def encode(
        self, pairs: Sequence[tuple[str, str]], depths: Sequence[int]
    ) -> Iterator[tuple[int, Encoded]]:
        """Each pair's number and result, in any order. Depth 0 is the embedding, and 1 the first layer."""
        tokenised = [self.tokenise(*pair) for pair in pairs]
        lengths = [len(tokens["input_ids"][0]) for tokens in tokenised]
        pending = sorted(range(len(pairs)), key=lambda number: -lengths[number])
        if pending and lengths[pending[0]] > self.max_tokens:
            raise WackError(
                f"{pairs[pending[0]][1][:40]!r}... and its evidence take {lengths[pending[0]]:,} tokens, "
                f"and {self.name} reads {self.max_tokens:,}."
            )
        while pending:
            size = max(1, self.batch_tokens // lengths[pending[0]])
            batch, pending = pending[:size], pending[size:]
            yield from zip(batch, self._run([tokenised[number] for number in batch], depths), strict=True)

    @torch.no_grad()
    def _run(self, batch: list[Any], depths: Sequence[int]) -> list[Encoded]:
        inputs = {
            name: torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(tokens[name][0]) for tokens in batch],
                batch_first=True,
                padding_value=self.tokenizer.pad_token_id if name == "input_ids" else 0,
            ).to(self.device)
            for name in self.tokenizer.model_input_names
        }
        output = self.model(**inputs, output_hidden_states=True)
        hidden = output.get("hidden_states") or output.decoder_hidden_states
        states = torch.stack([hidden[depth] for depth in (*depths, -1)], 2).cpu().float()
        verdicts = output.logits.cpu().float().log_softmax(-1)[:, self._verdicts]
        if not (states.isfinite().all() and verdicts.isfinite().all()):
            raise WackError(f"{self.name} overflows in {self.identity['dtype']}; use --dtype float32.")
        found = []
        for tokens, row, verdict in zip(batch, states, verdicts, strict=True):
            offsets, sides = torch.tensor(tokens["offset_mapping"][0]), []
            for side in (0, 1):
                places = [place for place, owner in enumerate(tokens.sequence_ids(0)) if owner == side]
                sides.append(Side(offsets[places], row[places, :-1]))
            found.append(Encoded(sides[0], sides[1], row[0, -1].clone(), verdict))
        return found


def _verdict_order(names: dict[int, str], model: str) -> list[int]:
    """Models number their outputs in different orders."""
    rank = {
        number: name.lower().startswith("contra") - name.lower().startswith("entail")
        for number, name in names.items()
    }
    if -1 not in rank.values():
        raise WackError(f"{model} is no entailment model: none of its outputs is named 'entailment'.")
    return sorted(rank, key=rank.__getitem__)
