"""`Run`: a thin front to the stages of one folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from experiments.runs.compute import Compute
from experiments.runs.labels import (
    RunContext,
    answer_imported,
    fingerprint,
    grader_of,
    make_draws,
    make_labels,
    stamp_old_labels,
)
from experiments.runs.manifest import FILE, Manifest
from experiments.runs.model import adopt_model
from experiments.runs.options import run_names
from experiments.runs.questions import framing_of, sample_questions
from experiments.runs.results import Evidence, format_1_is_intact, make_results, probed_rows
from experiments.runs.stores import make_store
from probes.sweeps.results import Results
from probes.sweeps.wack_labels import twin_rows
from wack_lens.files import locked
from wack_lens.labels.cases import Prompter
from wack_lens.labels.grader import Grader
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.table import Labels
from wack_lens.store.reader import Store
from wack_lens.workers import Workers


class Run:
    """Use it in a `with` block, which holds the folder's lock.

    `options` are the command line's (model, questions, limit, settings, protocol, seed, ...). Those left
    out come from the folder if it has them. A changed one redoes what depends on it, and one that would
    make every answer worthless is an error. The model loads only when there is work for it.
    The public members are `folder`, `options`, `protocol`, `seed`, `labels`, `draws`, `store`, `results`
    and `close`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, compute: Compute | None = None, **options: Any
    ) -> None:
        self.folder = Path(folder)
        self._made: dict[str, Any] = {}  # each stage's output, once it has been asked for
        self._model: Workers | None = None
        with ExitStack() as stack:
            self.compute = compute or stack.enter_context(closing(Compute()))
            stack.enter_context(locked(self.folder / FILE))
            self.record = Manifest.open(self.folder, options)
            self.options, self.protocol, self.seed = (
                self.record.options,
                self.record.protocol,
                self.record.seed,
            )
            judge = options.get("judge") if callable(options.get("judge")) else None
            self.means = RunContext(self.workers, self.compute.progress, self.compute.probe_device, judge)
            stamp_old_labels(self.record)
            if options.get("questions") is not None and "imported" not in self.record.data:
                sample_questions(self.record)  # a changed file is refused now, not mixed in later
            if (
                self.options["model"] != self.record.before["model"]
                and "weights" in self.record.data["model"]
            ):
                self.workers()  # as is another model; one that has only moved is recorded
            self._stack = stack.pop_all()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    @property
    def labels(self) -> Labels:
        return self.label()

    @property
    def results(self) -> Results:
        """The sweep of every setting that has enough rows."""
        return self.probe()

    def label(self, again: bool = False) -> Labels:
        """`again` looks at the folder anew, for a caller who has changed the marks in it."""
        if again:
            self._made = {}
        if "labels" not in self._made:
            self._made["labels"] = make_labels(self.record, self.means)
        return self._made["labels"]

    def answered(self) -> Labels:
        """The labels, with the model's own answers added if they were imported without any."""
        if (answered := answer_imported(self.record, self.label(), self.means)) is not self.label():
            self._made = {"labels": answered}
        return answered

    def draws(self) -> Labels | None:
        """With the option `draws`, each known question's further draws. Their ids end in "/DRAW"."""
        if "draws" not in self._made:
            self._made["draws"] = make_draws(self.record, self.label(), self.means)
        return self._made["draws"]

    def probed_rows(self, setting: str) -> list[LabelRow]:
        return probed_rows(self.record, self.answered(), setting)

    def twin_rows(self, setting: str) -> list[LabelRow]:
        draws = self.draws()
        return twin_rows(draws, setting, self.protocol, self.seed, self.options["kinds"]) if draws else []

    def store(self, setting: str) -> Store:
        """The states of the rows that will be probed, or of all answered rows if those are too few."""
        if f"{setting}.h5" in self._made:
            return self._made[f"{setting}.h5"]
        rows = self.probed_rows(setting)
        return self.collect(
            setting, rows or [r for r in self.label().under(setting).values() if r.tokens is not None]
        )

    def collect(self, name: str, rows: Sequence[LabelRow]) -> Store:
        if f"{name}.h5" not in self._made:
            vouched = self.record.began_in_format_1 and format_1_is_intact(self.record, self.label())
            self._made[f"{name}.h5"] = self._stack.enter_context(
                make_store(self.record, name, rows, self.means, vouched)
            )
        return self._made[f"{name}.h5"]

    def probe(self, again: bool = False) -> Results:
        if again or "results" not in self._made:
            evidence = Evidence(self.answered(), self.draws(), self.collect)
            self._made["results"] = make_results(self.record, evidence, self.means, again)
        return self._made["results"]

    def labels_fingerprint(self) -> str:
        if "fingerprint" not in self._made:
            self._made["fingerprint"] = fingerprint(self.label())
        return self._made["fingerprint"]

    def workers(self) -> Workers:
        """The model, checked against the one that began the run."""
        if self._model is not None:
            return self._model
        workers = self.compute.load(self.options["model"], self.options["revision"], self.options["dtype"])
        return workers if self.record.engine_paths is workers.paths else adopt_model(self.record, workers)

    def use_model(self, workers: Workers) -> None:
        """Spares loading the model. The caller has checked that this is the run's."""
        self._model = workers

    def grader(self) -> Grader:
        if "grader" not in self._made:
            self._made["grader"] = grader_of(self.record, self.means)
        return self._made["grader"]

    def prompter(self) -> Prompter:
        """For asking the run's questions again, under settings that suggest nothing."""
        return Prompter(framing_of(self.record), self.protocol, self.seed)

    @property
    def missing(self) -> list[tuple[str, str]]:
        """The settings and labels whose files an import lacked. A missing class is not a class of 0."""
        return [
            (setting, label) for setting, label in self.record.data.get("imported", {}).get("missing", [])
        ]

    @property
    def title(self) -> str:
        return " on ".join(run_names(self.options))
