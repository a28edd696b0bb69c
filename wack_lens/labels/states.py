"""The states of labelled rows, before and after the answer."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from wack_lens.engine.core import Engine
from wack_lens.engine.edits import Edits
from wack_lens.engine.interventions import Intervention, as_interventions, bind, edits_of
from wack_lens.engine.positions import Located
from wack_lens.errors import WackError
from wack_lens.labels.places import DEFAULT_POSITIONS, as_row_positions, first_mention, locate_rows, tokens_at
from wack_lens.labels.rows import LabelRow
from wack_lens.models.hook_names import DEFAULT_HOOKS
from wack_lens.store.collection import Item, Size, collect_items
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
    """Collects the states of one setting's labelled rows, each read with the answer that the model gave.

    Parameters
    ----------
    model
        A hooked model, a Hugging Face model, or `Workers`.
    rows
        The rows. Each must have an answer.
    positions
        Where to read. `pre` is the prompt's last token, and `post` the answer's last. The others are
        `subject`, `question_mean`, `question_end`, `answer_first` and `answer_exact`.
    path
        The store's file. Without one, the store is deleted when it closes. With one, the same call resumes
        after a crash and reopens a finished store. A store of anything else is an error, and is left as it
        is.
    hooks
        The hook points to read. A short name such as "resid_post" stands for that hook point in each of
        `layers`.
    layers
        By default, all.
    dtype
        How states are stored: "float32" or "float16".
    batch_tokens
        The tokens in one forward pass. By default that follows from the free memory.
    progress
        Whether to show a progress bar.
    interventions
        Edits that are made in every prompt. The stored states are those after them.

    Returns
    -------
    Store
        The rows in the order of their prompts, with the `surprisal` of their questions.

    Examples
    --------
    >>> rows = [row for row in labels.under("typos").values() if row.known]
    >>> store = collect_answers(model, rows, positions=["question_mean", "pre"])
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
    items = workers.call(partial(_items, names=names, bound=bound), ordered)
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


def row_item(number: int, row: LabelRow, prompt: Located, positions: Sequence[str], edits: Edits) -> Item:
    """Returns what to collect from a row: its prompt and answer as tokens, and where to read them."""
    tokens, picks = [*prompt.tokens, *(row.tokens or ())], [(p, tokens_at(p, row, prompt)) for p in positions]
    scored = {place: first_mention(place, row, prompt) for place in ("question", "subject")}
    return Item(number, row.id, row.label, tokens, picks, stored_text(row), edits, row.subject or "", scored)


def _items(engine: Engine, rows: list[LabelRow], names: list[str], bound: list[Intervention]) -> list[Item]:
    pairs = enumerate(zip(rows, locate_rows(engine.tokens, rows), strict=True))
    return [row_item(n, row, at, names, edits_of(bound, at, len(row.tokens or ()))) for n, (row, at) in pairs]
