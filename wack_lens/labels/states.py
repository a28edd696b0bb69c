"""The states of labelled rows, before and after the answer."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from wack_lens.engine.core import Engine
from wack_lens.engine.interventions import Intervention, as_interventions, bind, edits_of
from wack_lens.errors import WackError
from wack_lens.labels.places import DEFAULT_POSITIONS, as_row_positions, locate_rows, token_at
from wack_lens.labels.rows import LabelRow
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.store.collection import Size, collect_items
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
    positions: str | Sequence[str] = DEFAULT_POSITIONS,
    interventions: Intervention | Iterable[Intervention] | None = None,
) -> Store:
    """Collects the states of one setting's rows, and returns them as a `Store`.

    By default they are read at `pre`, the prompt's last token, and at `post`, the answer's last.

    Other `positions` are subject, question_end, answer_first and answer_exact. The answer is the token ids
    that the model emitted. Rows are stored in the order of their prompts.
    """
    ordered, names = in_store_order(rows), as_row_positions(positions)
    settings = {row.setting for row in ordered}
    if len(settings) != 1:
        raise WackError(f"A store holds the rows of one setting, and these have {len(settings)}.")
    if unanswered := sum(row.tokens is None for row in ordered):
        raise WackError(f"{unanswered:,} rows have no answer; leave them out, or label with answer_all=True.")
    if "subject" in names and not any(row.subject for row in ordered):
        raise WackError("These questions have no subjects; give them a `subject` column.")
    workers = as_workers(model, batch_tokens)
    edits = as_interventions(interventions or None)
    bound = workers.call(partial(bind_rows, edits), ordered) if edits else []
    items = workers.call(partial(row_items, positions=names, bound=bound), ordered)
    options: dict[str, Any] = {"hooks": hooks, "layers": layers, "dtype": dtype, "interventions": bound}
    stage = f"Collecting {settings.pop()}"
    return collect_items(workers, items, path, Size.of(items), progress, stacked=True, stage=stage, **options)


def in_store_order(rows: Iterable[LabelRow]) -> list[LabelRow]:
    """Returns the rows sorted by prompt, so that those which begin alike meet in one batch."""
    return sorted(rows, key=lambda row: (row.prompt, row.id))


def stored_text(row: LabelRow) -> str:
    """Returns the text that a store records for a row: its prompt, followed by its answer."""
    return row.prompt + (row.generation or "")


def bind_rows(
    interventions: Sequence[Intervention], engine: Engine, rows: Sequence[LabelRow]
) -> list[Intervention]:
    """Checks the interventions against the model, as `bind` does, with the rows' prompts."""
    return bind(engine, interventions, locate_rows(engine.tokens, rows))


def row_items(
    engine: Engine, rows: Sequence[LabelRow], positions: Sequence[str], bound: Sequence[Intervention] = ()
) -> list[Item]:
    """Returns what to collect from each row: its prompt and answer as tokens, and where to read them."""
    items = []
    for row, prompt in zip(rows, locate_rows(engine.tokens, rows), strict=True):
        answer, picks = row.tokens or (), [(name, [token_at(name, row, prompt)]) for name in positions]
        edits = edits_of(bound, prompt, len(answer))
        items.append(Item(row.id, row.label, [*prompt.tokens, *answer], picks, stored_text(row), edits))
    return items
