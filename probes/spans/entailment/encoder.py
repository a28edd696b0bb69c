"""Runs an entailment model on pairs of a premise and a hypothesis."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize, pad

from probes.embedding import PINNED_COMMITS, load_pretrained
from wack_lens.errors import WackError
from wack_lens.hashing import digest
from wack_lens.models.devices import choose_device, choose_dtype
from wack_lens.models.loading import hub_commit

CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 1_000, 16_000
MATCH_DEPTHS = (0, 0.25, 0.5)  # as shares of the model, at which tokens are matched with the premise's


Pair = tuple[str, str]  # a premise and a hypothesis


class EncodedPair(NamedTuple):
    """What the model makes of a pair. The tokens are those of the hypothesis."""

    offsets: Int[Tensor, "token 2"]
    states: Float[Tensor, "token feature"]  # the wanted layers, side by side
    matches: Float[Tensor, "token depth"]  # the cosine with the most similar token of the premise
    summary: Float[Tensor, " d_model"]  # the last state of the pair's first token
    verdict: Float[Tensor, " verdict"]  # log-probabilities: entailment first, contradiction (if any) last


class Encoder:
    """An entailment model from the Hub or a folder. Text such as `[SEP]` is read as plain text.

    `source` holds options of `from_pretrained`, such as `revision` and `trust_remote_code`.
    """

    def __init__(
        self, name: str, device: Any = None, dtype: Any = None, batch_tokens: int | None = None, **source: Any
    ) -> None:
        self.name, self.device = name, choose_device(None if device == "auto" else device)
        self.batch_tokens = batch_tokens or (CPU_BATCH_TOKENS if self.device == "cpu" else GPU_BATCH_TOKENS)
        precision = choose_dtype(dtype, self.device)
        source |= {"name": name, "revision": source.get("revision") or PINNED_COMMITS.get(name)}
        config = load_pretrained("AutoConfig", **source)
        self._verdict_order = _verdict_order(config.id2label, name)
        self.tokenizer = load_pretrained("AutoTokenizer", **source, padding_side="right")
        source |= {"dtype": precision, "use_safetensors": True}
        self.model = load_pretrained("AutoModelForSequenceClassification", **source).to(self.device)
        self.n_layers: int = getattr(config, "decoder_layers", None) or config.num_hidden_layers
        self.max_tokens: int = min(self.tokenizer.model_max_length, config.max_position_embeddings)
        # The weights are sampled in bfloat16, so that the usual precisions agree on them.
        matrices = [weight for weight in self.model.parameters() if weight.dim() == 2]
        self.identity = {
            "name": str(Path(name).resolve()) if Path(name).is_dir() else name,
            "revision": hub_commit(name, source["revision"]),
            "weights": digest([matrix[len(matrix) // 2, :64].bfloat16().tolist() for matrix in matrices]),
            "dtype": str(precision).removeprefix("torch."),
        }

    def fits(self, premise: str, hypothesis: str) -> bool:
        """Returns whether the model has room for the pair."""
        return self._length(premise, hypothesis) <= self.max_tokens

    def verdict(self, premise: str, hypothesis: str) -> list[float]:
        """Returns the probabilities, from entailment to contradiction. A pair that is too long is cut."""
        (encoded,) = self._run([(premise, hypothesis)], [])
        return encoded.verdict.exp().tolist()

    def encode(self, pairs: Sequence[Pair], layers: Sequence[int]) -> dict[Pair, EncodedPair]:
        """Returns the result of each distinct pair. Pairs of like length are run together."""
        lengths = {pair: self._length(*pair) for pair in pairs}
        pending, found = sorted(lengths, key=lambda pair: -lengths[pair]), dict[Pair, EncodedPair]()
        while pending:
            if (longest := lengths[pending[0]]) > self.max_tokens:
                what = f"{pending[0][1][:40]!r}... and its evidence"
                raise WackError(f"{what} take {longest:,} tokens, and {self.name} reads {self.max_tokens:,}.")
            size = max(1, self.batch_tokens // longest)
            batch, pending = pending[:size], pending[size:]
            found.update(zip(batch, self._run(batch, layers), strict=True))
        return found

    def _length(self, premise: str, hypothesis: str) -> int:
        tokens = self.tokenizer([premise], [hypothesis], split_special_tokens=True, verbose=False)
        return len(tokens["input_ids"][0])

    @torch.no_grad()
    def _run(self, pairs: list[Pair], layers: Sequence[int]) -> Iterator[EncodedPair]:
        options = {"split_special_tokens": True, "return_offsets_mapping": True, "return_tensors": "pt"}
        tokens = self.tokenizer(pairs, padding=True, truncation=True, max_length=self.max_tokens, **options)
        inputs = {name: tokens[name].to(self.device) for name in self.tokenizer.model_input_names}
        output = self.model(**inputs, output_hidden_states=True)
        hidden = output.get("hidden_states") or output.decoder_hidden_states  # the embedding comes first
        depths = [*(round(share * self.n_layers) for share in MATCH_DEPTHS), *(n + 1 for n in layers), -1]
        states = torch.stack([hidden[depth] for depth in depths], 2).cpu().float()
        verdicts = output.logits.cpu().float().log_softmax(-1)[:, self._verdict_order]
        if not (states.isfinite().all() and verdicts.isfinite().all()):
            raise WackError(f"{self.name} overflows in {self.identity['dtype']}; use --dtype float32.")
        for number, (row, verdict) in enumerate(zip(states, verdicts, strict=True)):
            sides = tokens.sequence_ids(number)
            premise, claim = ([at for at, side in enumerate(sides) if side == which] for which in (0, 1))
            early = normalize(row[:, : len(MATCH_DEPTHS)], dim=-1)
            cosines = torch.einsum("cld,pld->clp", early[claim], early[premise])
            matches = pad(cosines, (0, 1)).amax(-1)  # an empty premise matches at 0
            offsets, wanted = tokens["offset_mapping"][number, claim], row[claim, len(MATCH_DEPTHS) : -1]
            yield EncodedPair(offsets, wanted.flatten(1), matches, row[0, -1].clone(), verdict)


def _verdict_order(names: dict[int, str], model: str) -> list[int]:
    """Returns the numbers of the model's outputs, from entailment to contradiction. Models differ in this."""
    lowered = {number: name.lower() for number, name in names.items()}
    rank = {number: name.startswith("contra") - name.startswith("entail") for number, name in lowered.items()}
    if -1 not in rank.values():
        raise WackError(f"{model} is no entailment model: none of its outputs is named 'entailment'.")
    return sorted(rank, key=rank.__getitem__)
