"""Text to token ids and back, by the model's own rules and without truncation."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from wack_lens.errors import WackError
from wack_lens.prompts.prompt import ChatFormat, Prompt, Range, is_conversation
from wack_lens.questions.question import LONE_SURROGATE

MAX_CHARACTERS = 2_000_000  # per prompt; checked first, since tokenising a huge text is slow

Piece = tuple[str, bool]  # a text, and whether special tokens that it spells are read as such


class Tokens:
    """A model's tokenizer, with its rules for BOS, special tokens and the chat template."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.spell = cache(lambda token: self.decode([token]))  # the text of one token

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

    @property
    def has_chat_template(self) -> bool:
        return bool(self.tokenizer.chat_template)

    @cached_property
    def chat(self) -> ChatFormat:
        """The model's chat template."""
        if not self.has_chat_template:
            raise WackError("This model has no chat template; ask it as a base model.")
        tokenizer = self.tokenizer
        return ChatFormat(tokenizer.get_chat_template(), tokenizer.bos_token, tokenizer.eos_token)

    def as_prompt(self, given: Any) -> Prompt:
        """Returns a text or a list of messages as a `Prompt`. Messages go through the chat template."""
        if isinstance(given, str):
            return Prompt(given)
        if is_conversation(given):
            return self.chat.prompt(given)
        if not isinstance(given, Prompt):
            raise WackError(f"A prompt is a text or a list of messages, not {given!r:.60}.")
        return given

    def encode(self, prompts: Sequence[Any], *, special: bool = False) -> list[list[int]]:
        """Returns the token ids of whole prompts.

        A text gets the model's BOS, and a conversation only what its template gives it. A special token that
        a user's text spells stays text, unless `special` is set or the prompt is raw.
        """
        framed = list(map(self.as_prompt, prompts))
        pieces = [self._pieces(prompt, special) for prompt in framed]
        ids = {
            parsed: iter(self.plain([t for parts in pieces for t, p in parts if p == parsed], special=parsed))
            for parsed in (False, True)
        }
        return [
            self._opening(prompt, special) + [token for _, parsed in parts for token in next(ids[parsed])]
            for prompt, parts in zip(framed, pieces, strict=True)
        ]

    def _opening(self, prompt: Prompt, special: bool) -> list[int]:
        """Returns the BOS, unless a chat template decides on it or the text already begins with one."""
        if prompt.is_chat or (special and self.bos and prompt.text.startswith(self.spell(self.bos[0]))):
            return []
        return self.bos

    def offsets(self, prompt: Prompt, *, special: bool = False) -> list[Range]:
        """Returns the characters of `prompt.text` that each token of `encode` covers."""
        ranges, start = [(0, 0)] * len(self._opening(prompt, special)), 0
        for text, parsed in self._pieces(prompt, special):
            found = self._tokenise([text], split_special_tokens=not parsed, return_offsets_mapping=True)
            ranges += [(start + low, start + high) for low, high in found["offset_mapping"][0]]
            start += len(text)
        return ranges

    def _pieces(self, prompt: Prompt, special: bool) -> list[Piece]:
        """Splits a prompt into the template's text, whose special tokens count, and the user's."""
        if special or prompt.raw or not prompt.messages:
            return [(prompt.text, special or prompt.raw)]
        pieces, rest = [], prompt.text
        if any(self._special_text.search(message.content) for message in prompt.messages):
            frame = self.chat.frame(prompt.messages)
            for before, message in zip(frame, prompt.messages, strict=False):
                content = message.content.strip()
                if (start := rest.find(content, len(before.strip()))) >= 0:
                    pieces += [(rest[:start], True), (content, False)]
                    rest = rest[start + len(content) :]
        return [*pieces, (rest, True)]

    def continuations(self, prompts: Sequence[Any], texts: Sequence[str]) -> list[list[int]]:
        """Returns the tokens in which the model would write each text as its answer to the prompt.

        Unlike `answer_ids`, this adds the space that the answer needs before it.
        """
        found = []
        for prompt, text in zip(map(self.as_prompt, prompts), texts, strict=True):
            if prompt.is_chat and not prompt.text[-1:].isalnum():  # a turn of its own, and no prefilled one
                found += self.plain([text])
                continue
            start, joined = self.encode([prompt.text, f"{prompt.text} {text}"])
            found += [joined[len(start) :]] if joined[: len(start)] == start else self.plain([" " + text])
        return found

    def answer_ids(self, text: str) -> list[int]:
        """Returns the tokens of an exact continuation. A special token such as `<|im_end|>` is one token.

        On its own, SentencePiece would give the text a leading space, so it is then read after a newline.
        """
        alone, anchor, joined = self.plain([text, "\n", "\n" + text], special=True)
        is_exact = self.decode(alone) == text or joined[: len(anchor)] != anchor
        return alone if is_exact else joined[len(anchor) :]

    def plain(self, texts: Sequence[str], *, special: bool = False) -> list[list[int]]:
        """Returns token ids without a BOS. `<|endoftext|>` stays text unless `special` is set."""
        if not texts:
            return []
        return self._tokenise(texts, split_special_tokens=not special)["input_ids"]

    def with_offsets(self, text: str) -> tuple[list[int], list[Range]]:
        """Returns the ids that `plain` gives, and the characters that each token covers."""
        found = self._tokenise([text], split_special_tokens=True, return_offsets_mapping=True)
        return found["input_ids"][0], found["offset_mapping"][0]

    def _tokenise(self, texts: Sequence[str], **options: bool) -> Any:
        if (longest := max(map(len, texts))) > MAX_CHARACTERS:
            raise WackError(f"A prompt has {longest:,} characters; the limit is {MAX_CHARACTERS:,}.")
        if broken := next(filter(LONE_SURROGATE.search, texts), None):
            raise WackError(f"{broken!a:.80} holds half of a character, or bytes that are not UTF-8.")
        options |= {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(list(texts), **options)

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of tokens that continue another, with the space that SentencePiece would strip."""
        text = self.tokenizer.decode([*self._anchor, *ids], clean_up_tokenization_spaces=False)
        return text.partition(":")[2]

    @cached_property
    def _anchor(self) -> list[int]:
        return self.plain([":"])[0]

    @cached_property
    def _special_text(self) -> re.Pattern[str]:
        texts = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile("|".join(map(re.escape, texts)) or "(?!)")
