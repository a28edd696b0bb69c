"""Where a generated answer ends."""

import re
from collections.abc import Sequence
from functools import cache

from wack_lens.models.tokens import Tokens

MAX_BLANK_TOKENS = 4  # before an answer's first word; they do not count against its length
# Blank lines, and lines such as "The answer is:", lead up to the answer.
_ANSWER = re.compile(r"\s*(?:.*:[^\S\n]*\n\s*)*.*")


class Ending:
    """With `whole_line`, an answer ends with its line. With `skip_blank`, that is the first with content."""

    def __init__(self, tokens: Tokens, whole_line: bool, skip_blank: bool) -> None:
        self._tokens, self._whole_line, self._skip_blank = tokens, whole_line, whole_line and skip_blank
        self._text = cache(lambda token: tokens.decode([token]))
        self.spare_tokens = MAX_BLANK_TOKENS * self._skip_blank

    def reached(self, answer: Sequence[int], max_new: int) -> bool:
        if self.is_closed(answer):
            return True
        if len(answer) < max_new:
            return False
        blank = 0
        while blank < min(self.spare_tokens, len(answer)) and not self._text(answer[blank]).strip():
            blank += 1
        # One space before a number is part of the answer for many tokenizers.
        return len(answer) >= max_new + blank * any("\n" in self._text(token) for token in answer[:blank])

    def is_closed(self, answer: Sequence[int]) -> bool:
        """Whether the model ended it, and was not cut off."""
        if answer[-1] in self._tokens.ends:
            return True
        if not (self._whole_line and "\n" in self._text(answer[-1])):
            return False
        text = "".join(map(self._text, answer))
        return not self._skip_blank or len(self._line(text)) < len(text)

    def spoken(self, answer: Sequence[int]) -> tuple[str, Sequence[int]]:
        """An answer's text and tokens, without the newline or end-of-text that stopped it."""
        last = self._text(answer[-1])
        only_ends_line = self._whole_line and "\n" in last and not last.partition("\n")[0].strip()
        if answer[-1] in self._tokens.ends or only_ends_line:
            answer = answer[:-1]
        text = self._tokens.decode(answer)
        if not self._skip_blank:
            return (text.partition("\n")[0] if self._whole_line else text), answer
        return re.sub(r"\s*\n\s*", " ", self._line(text)), answer

    def _line(self, text: str) -> str:
        return _ANSWER.match(text)[0]  # type: ignore[index]
