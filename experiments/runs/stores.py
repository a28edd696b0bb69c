"""The stage that collects states. It computes only the rows that no store or kept part has yet."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.runs.context import RunContext
from experiments.runs.keeper import STATES
from experiments.runs.manifest import positions_of
from wack_lens.errors import DamagedFile, StaleJournal, WackError
from wack_lens.files import drop_journal, parts_folder, set_aside
from wack_lens.hashing import digest
from wack_lens.labels.places import DEFAULT_POSITIONS
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.states import collect_answers, in_store_order, stored_text
from wack_lens.models.identity import difference
from wack_lens.store.collection import check_space, numbers_per_row
from wack_lens.store.reader import Store
from wack_lens.store.writer import gather
from wack_lens.workers import Workers


def make_store(run: RunContext, name: str, rows: Sequence[LabelRow]) -> Store:
    """Returns the store NAME.h5, which holds at least `rows` at the run's hook points and positions.

    A store is its own stamp: it records its model and each row's text, and those are compared here.
    """
    path, rows = run.folder / f"{name}.h5", in_store_order(rows)
    positions, dtype = positions_of(run.options, rows), run.options["store_dtype"]
    old, names = open_store(run, name), run.hook_names()
    kept = parts_folder(run.folder / STATES) / name
    if not rows or (old is None and not kept.exists()):
        return _collect(run, rows, path, names, positions)
    with ExitStack() as stack:
        intact = set() if old is None else _intact(run, stack.enter_context(old), rows)
        # New rows may be mostly of one class, and in half precision their rounding would give that away.
        if len(intact) < len(rows) and run.options["dtype"] != "float32":
            intact = set()
        new_names = [name for name in names if name not in (old or ())]
        if old is not None and len(intact) == len(rows):
            labels = dict(zip(old.rows["id"], old.rows["label"], strict=True))
            if not new_names and all(labels[row.id] == row.label for row in rows):
                drop_journal(path)
                stack.pop_all()
                return old
            names, positions = [*old.hook_names, *new_names], old.positions  # it keeps what it has
        new_rows, sources = [row for row in rows if row.id not in intact], []
        for file in sorted(kept.glob("*.h5")) if new_rows else ():
            part = stack.enter_context(Store.open(file))
            # Rows are gathered by their ids, so one outdated row rules out the whole part.
            held = {row.id for row in rows}.intersection(part.ids)
            is_alike = part.info["model"] == run.manifest.data["model"] and part.hook_names == names
            if is_alike and held == _intact(run, part, rows):
                sources.append(part)
                new_rows = [row for row in new_rows if row.id not in held]
        for wanted, hooks in ((new_rows, names), ([row for row in rows if row.id in intact], new_names)):
            if wanted and hooks:
                if not any(row.subject for row in wanted):  # `subject` can be read only if some row has one
                    wanted += [row for row in rows if row.subject][:1]
                texts = [(row.id, row.label, row.subject, stored_text(row)) for row in wanted]
                file = parts_folder(path) / f"{digest(texts, hooks, positions, dtype)}.h5"
                sources.append(stack.enter_context(_collect(run, wanted, file, hooks, positions)))
        sources += [old] if old is not None and intact else []
        table = _table(rows, positions, sources)
        info = {**sources[-1].info, "model": run.manifest.data["model"], "hooks": names, "dtype": dtype}
        info |= {"prompts": len(rows), "content": digest(table.to_dict("list"))}
        gather(path, sources, table, names, info, before_commit=stack.close)
    drop_journal(path)
    shutil.rmtree(kept, ignore_errors=True)
    return Store.open(path)


def has_positions(run: RunContext, store: Store, rows: Sequence[LabelRow]) -> bool:
    """Returns whether a store has what the run reads of these rows. A read-only run asks for no more than
    its options name, so that it opens as it is.
    """
    if run.is_read_only or not run.protocol.reads_question:
        return {*DEFAULT_POSITIONS, *run.options["positions"]} <= set(store.positions)
    return set(positions_of(run.options, rows)) <= set(store.positions) and store.surprisal is not None


def open_store(run: RunContext, name: str) -> Store | None:
    """Returns the store NAME.h5 as it stands, or None if it is missing. A damaged one is set aside."""
    path = run.folder / f"{name}.h5"
    try:
        store = Store.open(path) if path.exists() else None
    except DamagedFile:
        set_aside(path, "is damaged, and is collected again")
        return None
    if store is not None:
        made_with, model = store.info["model"], run.manifest.data["model"]
        if difference(made_with, made_with | model, exact=True) or store.info.get("interventions"):
            store.close()
            raise WackError(f"{path} was collected from another model than this run's; move it away.")
    return store


def check_total_space(run: RunContext, workers: Workers, prompts: Sequence[int]) -> None:
    """Raises unless the disk has room for all of a run's stores, which hold that many `prompts` each."""
    options = run.options
    positions = {*positions_of(options), *(["subject"] if run.protocol.reads_question else [])}
    numbers = len(positions) * numbers_per_row(workers, options["hooks"], options["layers"])
    sizes = [count * numbers * np.dtype(options["store_dtype"]).itemsize for count in prompts]
    held = sum(path.stat().st_size for path in run.folder.rglob("*.h5"))
    # A store is joined from its parts, so for a moment the largest stands on the disk twice.
    check_space(run.folder, sum(sizes) + max(sizes, default=0) - held, "The run's states need about")


def _collect(
    run: RunContext, rows: Sequence[LabelRow], path: Path, hooks: Sequence[str], positions: Sequence[str]
) -> Store:
    options: dict[str, Any] = {"hooks": hooks, "positions": positions, "dtype": run.options["store_dtype"]}
    try:
        return collect_answers(run.workers(), rows, path, progress=run.compute.progress, **options)
    except StaleJournal:  # a command that was stopped left batches of other options
        drop_journal(path)
        return _collect(run, rows, path, hooks, positions)


def _intact(run: RunContext, store: Store, rows: Sequence[LabelRow]) -> set[str]:
    """Returns the ids of the rows that the store holds as they are now, and as the run reads them."""
    if store.info["dtype"] != run.options["store_dtype"] or not has_positions(run, store, rows):
        return set()
    texts = dict(zip(store.ids, store.texts or (), strict=False))
    subjects = dict(zip(store.ids, store.subjects or (), strict=False))
    same = (row for row in rows if texts.get(row.id) == stored_text(row).replace("\0", "\ufffd"))
    return {row.id for row in same if not subjects or subjects[row.id] == (row.subject or "")}


def _table(rows: Sequence[LabelRow], positions: Sequence[str], sources: Sequence[Store]) -> pd.DataFrame:
    """Returns a store's columns, as a fresh collection of `rows` would write them."""
    cells = [
        (number, row.id, row.label, position, "" if place else stored_text(row).replace("\0", "\ufffd"))
        for number, row in enumerate(rows)
        for place, position in enumerate(positions)
    ]
    wanted = pd.DataFrame(cells, columns=["prompt", "id", "label", "position", "prompt_text"])
    known = pd.concat([source.rows for source in sources]).drop_duplicates(["id", "position"])
    known = known.reindex(columns=["id", "position", "token", "content", "text"]).fillna({"text": ""})
    table = wanted.merge(known.astype({"text": str}), on=["id", "position"], how="left")
    if any(source.surprisal is None for source in sources):
        return table
    surprisal = pd.concat([source.surprisal for source in sources])
    table["subject"] = [row.subject or "" for row in rows for _ in positions]
    return table.join(surprisal[~surprisal.index.duplicated()], on="id")
