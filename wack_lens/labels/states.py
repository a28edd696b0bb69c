"""The states of labelled rows, before and after the answer."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.labels.asking import encode
from wack_lens.labels.rows import LabelRow
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.store.collection import collect_items
from wack_lens.store.items import Item
from wack_lens.store.reader import Store
from wack_lens.workers import as_workers


def collect_answers(
    model: Any,
    rows: Iterable[LabelRow],
    path: str | os.PathLike[str] | None = None,
    *,
    hooks: str | Iterable[str] = DEFAULT_HOOKS,
    layers: int | Iterable[int] | None = None,
    dtype: str = "float32",
    batch_tokens: int | None = None,
    progress: bool = False,
) -> Store:
    """A store of one setting's rows at `pre`, the prompt's last token, and `post`, the answer's last.

    The answer is the token ids that the model emitted. Rows are stored in the order of their prompts.
    """
    ordered = sorted(rows, key=lambda row: (row.prompt, row.id))
    settings = {row.setting for row in ordered}
    if len(settings) != 1:
        raise WackError(f"A store holds the rows of one setting, and these have {len(settings)}.")
    if unanswered := sum(row.tokens is None for row in ordered):
        raise WackError(f"{unanswered:,} rows have no answer; leave them out, or label with answer_all=True.")
    workers = as_workers(model, batch_tokens)
    collect = partial(collect_items, hooks=hooks, layers=layers, dtype=dtype, stacked=True)
    size = (len(ordered), 2 * len(ordered))
    return collect(
        workers, workers.call(_items, ordered), path, size, progress, stage=f"Collecting {settings.pop()}"
    )


def _items(engine: Engine, rows: Sequence[LabelRow]) -> list[Item]:
    items = []
    for row, prompt in zip(rows, encode(engine, rows), strict=True):
        tokens = [*prompt, *(row.tokens or ())]
        items.append(
            Item(row.id, row.label, tokens, [("pre", [len(prompt) - 1]), ("post", [len(tokens) - 1])])
        )
    return items
