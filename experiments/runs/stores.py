"""The stage that collects. A store that exists gives its rows, and only the rest are computed."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd

from experiments.runs.labels import RunContext
from experiments.runs.manifest import Manifest
from experiments.runs.options import positions_of
from wack_lens.errors import DamagedFile, StaleJournal, WackError
from wack_lens.files import drop_journal, set_aside
from wack_lens.hashing import digest
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.states import collect_answers, in_store_order, row_items, stored_text
from wack_lens.models.identity import difference
from wack_lens.store.reader import Store
from wack_lens.store.writer import gather


def make_store(
    record: Manifest, name: str, rows: Sequence[LabelRow], means: RunContext, vouched: bool = False
) -> Store:
    """A store that holds at least `rows`, at the run's hook points and positions.

    A store of format 1 keeps no text. Unless it is `vouched` for, the model's tokens show what it holds.
    """
    path, rows = record.folder / f"{name}.h5", in_store_order(rows)
    additions = path.with_name(f"{path.name}.additions")
    positions, dtype = positions_of(record.options), record.options["store_dtype"]
    collect = partial(_collect, means, dtype)
    with ExitStack() as stack:
        old = _open(record, path)
        if old is None:
            return collect(rows, path, hook_names(record, means), positions)
        drop_journal(path)
        stack.enter_context(old)
        names = hook_names(record, means, old)
        fits = old.info["dtype"] == dtype and set(positions) <= set(old.positions)
        intact = _intact(old, rows, means, vouched) if fits else set()
        new_rows, new_names = (
            [row for row in rows if row.id not in intact],
            [n for n in names if n not in old],
        )
        labels = dict(zip(old.rows["id"], old.rows["label"], strict=True))
        relabelled = any(labels.get(row.id) != row.label for row in rows)
        if not (new_rows or new_names or relabelled or (old.texts is None and not vouched)):
            shutil.rmtree(additions, ignore_errors=True)
            stack.pop_all()
            return old
        if not new_rows:  # nothing forces the store to let go of what it has
            names, positions = [*old.hook_names, *new_names], old.positions
        sources = []
        for wanted, hooks in ((new_rows, names), ([row for row in rows if row.id in intact], new_names)):
            if wanted and hooks:
                inputs = digest([(r.id, r.label, stored_text(r)) for r in wanted], hooks, positions, dtype)
                sources.append(
                    stack.enter_context(collect(wanted, additions / f"{inputs}.h5", hooks, positions))
                )
        table = _table(rows, positions, [*sources, old])
        summary = {
            "hooks": names,
            "dtype": dtype,
            "prompts": len(rows),
            "content": digest(table.to_dict("list")),
        }
        info = {**old.info, "model": record.data["model"], **summary}
        gather(path, [*sources, old], table, names, info, before_commit=stack.close)
    shutil.rmtree(additions, ignore_errors=True)
    return Store.open(path)


def hook_names(record: Manifest, means: RunContext, old: Store | None = None) -> list[str]:
    """What the options `hooks` and `layers` come to. Only a new choice needs the model."""
    asked = [record.options["hooks"], record.options["layers"]]
    if (
        "hook_points" not in record.data
        and old
        and asked == [record.before["hooks"], record.before["layers"]]
    ):
        return old.hook_names
    if record.data.get("hook_points", {}).get("asked") != asked:
        means.load()
    return record.data["hook_points"]["names"]


def _collect(
    means: RunContext,
    dtype: str,
    rows: Sequence[LabelRow],
    path: Path,
    hooks: Sequence[str],
    positions: Sequence[str],
) -> Store:
    options = {"hooks": hooks, "positions": positions, "dtype": dtype, "progress": means.progress}
    try:
        return collect_answers(means.load(), rows, path, **options)  # type: ignore[arg-type]
    except StaleJournal:  # batches of other options, from a command that was stopped
        drop_journal(path)
        return collect_answers(means.load(), rows, path, **options)  # type: ignore[arg-type]


def _open(record: Manifest, path: Path) -> Store | None:
    if not path.exists():
        return None
    try:
        store = Store.open(path)
    except DamagedFile:
        set_aside(path, "is damaged, and is collected again")
        return None
    made_with, model = store.info["model"], record.data["model"]
    if difference(made_with, made_with | model, exact=True) or store.info.get("interventions"):
        store.close()
        raise WackError(f"{path} was collected from another model than this run's; move it away.")
    return store


def _intact(store: Store, rows: Sequence[LabelRow], means: RunContext, vouched: bool) -> set[str]:
    """The ids of the rows that the store holds as they are now."""
    if store.texts is not None:
        held = set(zip(store.ids, store.texts, strict=True))
        return {row.id for row in rows if (row.id, stored_text(row).replace("\0", "\ufffd")) in held}
    if vouched:
        return set(store.ids)
    held = set(zip(store.rows["id"], store.rows["content"], strict=True))
    items = means.load().call(partial(row_items, positions=()), rows)
    return {item.id for item in items if (item.id, digest(item.tokens)) in held}


def _table(rows: Sequence[LabelRow], positions: Sequence[str], sources: Sequence[Store]) -> pd.DataFrame:
    """A store's columns, as a fresh collection of `rows` would write them."""
    wanted = pd.DataFrame(
        [
            (number, row.id, row.label, position, "" if place else stored_text(row).replace("\0", "\ufffd"))
            for number, row in enumerate(rows)
            for place, position in enumerate(positions)
        ],
        columns=["prompt", "id", "label", "position", "prompt_text"],
    )
    known = pd.concat([source.rows for source in sources]).drop_duplicates(["id", "position"])
    known = known.reindex(columns=["id", "position", "token", "content", "text"]).fillna({"text": ""})
    return wanted.merge(known.astype({"text": str}), on=["id", "position"], how="left")
