"""`StateKeeper`: takes the states that later stages need from the passes that generate the answers."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from experiments.runs.context import RunContext
from experiments.runs.manifest import positions_of
from probes.guard.detection.features import Features, candidate_hooks, pick_question
from wack_lens.engine.capture import LOGPROBS, ScoredPicks
from wack_lens.engine.core import Engine
from wack_lens.files import parts_folder
from wack_lens.generation import CHAT_TOKENS, Generation
from wack_lens.hashing import digest, uniform
from wack_lens.labels.answers import generate_rows, with_answer
from wack_lens.labels.rows import LabelRow, question_id
from wack_lens.labels.selection import CLASSES
from wack_lens.labels.states import row_item
from wack_lens.models.devices import free_bytes
from wack_lens.models.hook_names import has_key_axis
from wack_lens.prompts.settings import KNOWLEDGE
from wack_lens.protocol import Protocol
from wack_lens.store.collection import Item, numbers_per_row, write_items

STATES = "states"  # their parts lie in the folder states.parts, with a folder for each setting
_FEWEST_ROWS = 200  # A batch is halved to fit in memory, but not below this: small batches are slow.


class StateKeeper:
    """Stands in for `generate_rows`, and saves the stores and the detector a second pass over each prompt.

    A store's states go to disk, where `make_store` finds them, and the detector's stay in `features`. Both
    stages compute whatever is missing, so the keeper is free to keep nothing. It keeps nothing on a GPU,
    which computes a state faster than a disk writes it, nor where memory or the disk is short.

    It keeps nothing in half precision either. Known and unknown questions are answered in different passes,
    and there a pass leaves its own rounding on every state, from which a probe can read the label.
    """

    def __init__(self, run: RunContext, n_questions: int) -> None:
        self._run, self._n_kept = run, min(n_questions, len(CLASSES) * run.protocol.rows_per_class)
        self._share = self._n_kept / n_questions
        self.features: dict[tuple[str, tuple[int, ...] | None], Features] = {}  # by prompt and answer

    def __call__(
        self, engine: Engine, rows: Sequence[LabelRow], protocol: Protocol, **options: Any
    ) -> list[Generation]:
        run, detected = self._run, candidate_hooks(engine.adapter.cfg.n_layers)
        # A store takes the first rows of each class in this order, so a large run keeps only those.
        read = [row for row in rows if uniform(run.seed, "select", row.id) < self._share]
        settings = (KNOWLEDGE.name, *run.options["settings"])
        # Further draws are left out, since few of them become twins and reach a store.
        read = [row for row in read if row.setting in settings and row.id == question_id(row.id)]
        if not read or engine.adapter.device.type != "cpu" or engine.adapter.dtype != torch.float32:
            return generate_rows(engine, rows, protocol, **options)
        stored = {row.prompt: row for row in read if row.label in CLASSES and row.setting != KNOWLEDGE.name}
        if stored and len(rows) > _FEWEST_ROWS and not self._has_memory(rows):
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            return [said for half in halves for said in self(engine, half, protocol, **options)]
        stored = stored if stored and self._has_memory(rows) and self._can_store(rows) else {}
        positions, located = positions_of(run.options, [*stored.values()]), {}

        def pick(prompt: Any) -> ScoredPicks:
            """The detector's pick, and then a store's."""
            if (row := stored.get(prompt.prompt.text)) is None:
                return ScoredPicks(pick_question(prompt))
            item, located[row.prompt] = row_item(0, replace(row, tokens=None), prompt, positions, {}), prompt
            return ScoredPicks(pick_question(prompt) + [at for _, at in item.picks], [*item.scored.values()])

        hooks = [*(run.hook_names() if stored else ()), *detected]
        found = generate_rows(engine, rows, protocol, read=hooks, pick=pick, **options)
        by_setting: dict[str, list[tuple[Item, Generation]]] = defaultdict(list)
        prompts = {row.prompt for row in read}
        for row, said in zip(rows, found, strict=True):
            if row.prompt in prompts:
                self.features[row.prompt, said.tokens] = Features.of_generation(said, detected)
            if row.prompt in located:
                pairs, answered = by_setting[row.setting], with_answer(row, said, protocol)
                pairs.append((row_item(len(pairs), answered, located[row.prompt], positions, {}), said))
        for setting, pairs in by_setting.items():
            self._write(engine, setting, pairs)
        return found

    @cached_property
    def _token_bytes(self) -> int:
        options = self._run.options
        return 4 * numbers_per_row(self._run.workers(), options["hooks"], options["layers"])

    def _has_memory(self, rows: Sequence[LabelRow]) -> bool:
        """Returns whether memory holds the states of these rows and of their answers."""
        room = self._run.protocol.answer_tokens + CHAT_TOKENS * rows[0].chat
        n_tokens = len(rows) * (len(positions_of(self._run.options, rows)) + room)
        return n_tokens * self._token_bytes < free_bytes(torch.device("cpu")) / 4

    def _can_store(self, rows: Sequence[LabelRow]) -> bool:
        """Returns whether the hook points can be read while generating, and the disk has room for them."""
        run = self._run
        n_stored = len(run.options["settings"]) * self._n_kept * len(positions_of(run.options, rows))
        has_room = n_stored * self._token_bytes < shutil.disk_usage(run.folder).free
        return has_room and not any(map(has_key_axis, run.hook_names()))

    def _write(self, engine: Engine, setting: str, pairs: Sequence[tuple[Item, Generation]]) -> None:
        """Writes one setting's items as a small store, with the states of their generations."""
        run, names, index, start = self._run, self._run.hook_names(), [], 0
        # Each generation has a row for the detector's pick, one for each position, and then its answer's.
        for item, said in pairs:
            last, n_picks = len(item.tokens) - len(said.tokens) - 1, 1 + len(item.picks)
            for number, (_, at) in enumerate(item.picks, 1):
                index.append(start + (number if at[0] <= last else n_picks + at[0] - last))
            start += n_picks + len(said.states[names[0]])
        parts = [part for _, said in pairs for part in (said.picked, said.states)]
        states = {name: torch.cat([part[name] for part in parts])[index] for name in names}
        states[LOGPROBS] = torch.tensor([said.scores for item, said in pairs for _ in item.picks])
        items = [item for item, _ in pairs]
        path = parts_folder(run.folder / STATES) / setting / f"{digest([item.text for item in items])}.h5"
        write_items(engine, items, states, path, run.options["store_dtype"], run.manifest.data["model"])
