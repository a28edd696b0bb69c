"""Text to token ids and back, by the model's own rules and without truncation."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from wack_lens.errors import WackError

MAX_CHARACTERS = 2_000_000  # per prompt; checked first, since tokenising a huge text is slow


class Tokens:
    def __init__(self, model: Any) -> None:
        self._model = model

    @property
    def tokenizer(self) -> Any:
        if self._model.tokenizer is None:
            raise WackError("This model has no tokenizer, so its prompts must be lists of token ids.")
        return self._model.tokenizer

    @cached_property
    def bos(self) -> list[int]:
        """What the model's own `to_tokens` puts before a text: its BOS, or nothing."""
        if self._model.tokenizer is None:
            return []
        first = int(self._model.to_tokens("a")[0, 0])
        return [] if first == self.plain(["a"])[0][0] else [first]

    @cached_property
    def ends(self) -> frozenset[int]:
        """The tokens that end a text."""
        config = getattr(getattr(self._model, "original_model", None), "generation_config", None)
        listed = getattr(config, "eos_token_id", None)
        ids = [self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]
        return frozenset(token for token in ids if token is not None)

    def plain(self, texts: Sequence[str], *, special: bool = False) -> list[list[int]]:
        """No BOS. Text such as `<|endoftext|>` stays text unless `special` is set."""
        if not texts:
            return []
        return self._tokenise(texts, split_special_tokens=not special)["input_ids"]

    def with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """As `plain`, with the characters that each token covers."""
        found = self._tokenise([text], split_special_tokens=True, return_offsets_mapping=True)
        return found["input_ids"][0], found["offset_mapping"][0]

    def _tokenise(self, texts: Sequence[str], **options: bool) -> Any:
        if (longest := max(map(len, texts))) > MAX_CHARACTERS:
            raise WackError(f"A prompt has {longest:,} characters; the limit is {MAX_CHARACTERS:,}.")
        options |= {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(list(texts), **options)

    def encode(self, texts: Sequence[str], *, special: bool = False, chat: bool = False) -> list[list[int]]:
        """Whole prompts. With `chat`, each is one user turn, and the template brings its own BOS."""
        if not chat:
            return [self.bos + ids for ids in self.plain(texts, special=special)]
        head, tail = self._chat_frame
        framed = self.plain([head + text + tail for text in texts], special=True)
        for index, text in enumerate(texts):
            if any(token in text for token in self._special_texts):
                before, after = self.plain([head, tail], special=True)
                framed[index] = before + self.plain([text])[0] + after
        return framed

    def decode(self, ids: Sequence[int]) -> str:
        """A continuation's text. The anchor keeps the leading space that SentencePiece would strip."""
        text = self.tokenizer.decode([*self._anchor, *ids], clean_up_tokenization_spaces=False)
        return text.partition(":")[2]

    @cached_property
    def _anchor(self) -> list[int]:
        return self.plain([":"])[0]

    @cached_property
    def _special_texts(self) -> list[str]:
        return [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]

    @cached_property
    def _chat_frame(self) -> tuple[str, str]:
        if not self.tokenizer.chat_template:
            raise WackError("This model has no chat template; ask it as a base model.")
        turn = [{"role": "user", "content": "\x00"}]
        framed = self.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
        head, _, tail = framed.partition("\x00")
        return head, tail
