"""`Watch`: a detector's predictions, from the passes of a user's own `generate`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from probes.guard.detection.features import Features, question_tokens
from probes.guard.passes import PassTracker
from wack_lens.engine.decoding import most_likely
from wack_lens.errors import WackError
from wack_lens.generation import ChatEnding, Ending
from wack_lens.models.tokens import Tokens

Predict = Callable[[Sequence[Features], str], list]


class Watch(PassTracker):
    """`before` and `after` hold a prediction for each prompt of the model's last call."""

    def __init__(self, model: Any, tokenizer: Tokens, is_chat: bool, predict: Predict) -> None:
        super().__init__(model, tokenizer.tokenizer.pad_token_id)
        if not hasattr(self.network, "config"):
            raise WackError("A HookedTransformer cannot be watched; call `predict` with its answer.")
        self._predict, self._bos = predict, [] if is_chat else tokenizer.bos
        self._ending = (ChatEnding if is_chat else Ending)(tokenizer, max_tokens=0)
        self._first: list[list[float]] = []  # for each row, `most_likely` of the answer's first token
        self._states: dict[str, list[Tensor]] = {}  # at the prompt's last token, and at each one after it
        self._answer: list[tuple[list[int], list[float]]] = []  # each step's tokens and log-probabilities
        self._prompt: dict[str, list[tuple[Tensor, Tensor]]] = {}  # each of its passes' tokens and states

    @property
    def before(self) -> list[Any]:
        """The predictions before the answers."""
        return self._predict(self._features(), "pre")

    @property
    def after(self) -> list[Any]:
        """The predictions after the answers, each of which is read up to the line in which it is given."""
        if self._first and not self._answer:  # the model never reads the last token that it generates
            raise WackError("The model has read none of its answer; generate at least two tokens.")
        return self._predict(self._features(), "post")

    @contextmanager
    def tracking(self) -> Iterator[None]:
        with super().tracking(), self.network.register_forward_hook(self._on_logits):
            yield

    def on_state(self, name: str, state: Float[Tensor, "batch pos ..."]) -> None:
        """The hook for each hook point that the detector reads."""
        after_prompt = self.after_prompt(state)
        if self.options is None:  # a prompt, or the user's own loop, which feeds a cache token by token
            self._is_step, self._padding = bool(self.n_cached) and state.shape[1] == 1, after_prompt
        else:
            self._check_decoding(int(after_prompt[0]))
            self._is_step, self._padding = bool(after_prompt[0] > 0), torch.zeros_like(after_prompt)
        earlier = self._states[name] if self._is_step else []
        self._states[name] = [*earlier, self._at_last_token(state).flatten(1).cpu()]
        if not self._is_step:
            is_continued = self.options is not None and self._n_passes > 1  # a chunk of a prompt
            self._prompt[name] = self._prompt[name] if is_continued else []
            if self.tokens is not None:
                mask = self._mask[:, -state.shape[1] :] if getattr(self._mask, "ndim", 0) == 2 else None
                tokens = self.tokens if mask is None else self.tokens.where(mask.bool(), -1)  # -1 is padding
                self._prompt[name].append((tokens, state.detach()))

    def _check_decoding(self, answer_length: int) -> None:
        """Refuses a `generate` in which a pass is not the next token of the same rows as the last pass."""
        options = self.options or {}
        configs = [options.get("generation_config"), self.network.generation_config]
        beams = [options.get("num_beams"), *(getattr(config, "num_beams", None) for config in configs)]
        skips = answer_length > 0 and answer_length != len(self._answer) + 1
        guesses = any(options.get(name) for name in ("assistant_model", "prompt_lookup_num_tokens"))
        if next(filter(None, beams), 1) > 1 or skips or guesses:
            raise WackError("Only greedy decoding and sampling can be watched; call `predict` afterwards.")

    def _at_last_token(self, values: Float[Tensor, "batch pos ..."]) -> Float[Tensor, "batch ..."]:
        if self._padding.max() >= values.shape[1]:
            raise WackError("`logits_to_keep` kept only logits of the padding; pad the batch on the left.")
        return values[torch.arange(len(values)), -1 - self._padding.cpu()].detach().float()

    def _on_logits(self, module: nn.Module, inputs: Any, output: Any) -> None:
        logits = self._at_last_token(output.logits if hasattr(output, "logits") else output[0])
        if self._is_step:
            tokens = self.tokens[:, -1].to(logits.device)
            self._answer.append((tokens.tolist(), self._logprobs.gather(1, tokens[:, None])[:, 0].tolist()))
        else:  # the prompt, or a chunk of it that the next pass will replace
            self._first, self._answer = most_likely(logits).tolist(), []
            starts_text = self._bos and not self.n_cached and self.tokens is not None
            if starts_text and not (self.tokens == self._bos[0]).any(1).all():
                message = "The run's prompts begin with the tokenizer's bos_token and yours do not"
                warnings.warn(f"{message}, which shifts the detector's probabilities.", stacklevel=2)
        self._logprobs: Tensor = logits.log_softmax(-1)

    def _features(self) -> list[Features]:
        if not self._first:
            raise WackError("The model has not run inside the `watching` block.")
        states, features = {name: torch.stack(steps, 1) for name, steps in self._states.items()}, []
        for row, (_, top_logprob, entropy) in enumerate(self._first):
            said = [tokens[row] for tokens, _ in self._answer]
            end = next((n for n in range(1, len(said) + 1) if self._ending.is_closed(said[:n])), None)
            length = len(self._ending.read(said[:end]).tokens) if end else len(said)
            logprob = sum(logprobs[row] for _, logprobs in self._answer[:length])
            by_token = {name: by_row[row, : 1 + length] for name, by_row in states.items()}
            features.append(Features.of_tokens(by_token, top_logprob, entropy, logprob, self._question(row)))
        return features

    def _question(self, row: int) -> dict[str, Tensor]:
        """Returns a prompt's mean states over its question, or none if the prompt came as embeddings."""
        if not all(self._prompt.values()):
            return {}
        tokens = torch.cat([tokens[row] for tokens, _ in next(iter(self._prompt.values()))]).cpu()
        real = (tokens >= 0).nonzero()[:, 0]
        at = real[question_tokens(self._ending.tokenizer, tokens[real].tolist())]
        by_hook = {name: torch.cat([s[row] for _, s in passes]) for name, passes in self._prompt.items()}
        return {name: states[at].float().mean(0).cpu() for name, states in by_hook.items()}
