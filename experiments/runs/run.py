"""`Run`: the stages of one folder, each made when it is first asked for."""

from __future__ import annotations

import html
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Unpack

from experiments.runs.compute import Compute
from experiments.runs.config import RunConfig, options_of, run_names
from experiments.runs.context import RunContext
from experiments.runs.keeper import STATES, StateKeeper
from experiments.runs.labels import SCORES, labels_are_current, make_draws, make_labels, make_scores
from experiments.runs.manifest import IMPORTED, Manifest, has_work
from experiments.runs.results import FILES, make_results, probed_rows, read_results, results_are_current
from experiments.runs.stores import check_total_space, has_positions, make_store, open_store
from probes.sweeps.reader import load_reader
from probes.sweeps.results import Results
from probes.sweeps.wack_labels import twin_rows
from wack_lens.errors import WackError
from wack_lens.files import drop_journal, locked, refuse_overwrite
from wack_lens.labels.rows import LabelRow
from wack_lens.labels.table import Labels
from wack_lens.run_files import ANSWERS, AUDIT, DRAWS, LABELS, MANIFEST, labels_stamp
from wack_lens.stamps import Stamp
from wack_lens.store.reader import Store
from wack_lens.workers import Workers

_TABLES = (LABELS, DRAWS, ANSWERS, AUDIT, SCORES, *FILES)  # a file of questions might have such a name
_STORED_SHARE = 0.6  # about this share of the questions reaches a setting's store, until its classes are full


class Run(RunContext):
    """One model on one set of questions, in a folder that resumes. Use it in a `with` block.

    The model loads only when there is work for it. Most programs need only `labels`, `draws`, `store` and
    `results`. In a notebook, a run shows the counts of the labels that its folder holds, and starts no work.

    Parameters
    ----------
    folder
        Where the run's files are, or will be. It is locked until the run is closed.
    compute
        Where the model runs. By default that is this process, on a GPU if there is one.
    **options
        The command line's options, as `RunConfig` lists them. Those left out come from the folder. A changed
        one redoes what depends on it, and one that would make every answer worthless is an error.

    Examples
    --------
    >>> with Run("runs/small", limit=200, settings=["typos"]) as run:
    ...     print(run.labels.counts())
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, compute: Compute | None = None, **options: Unpack[RunConfig]
    ) -> None:
        self._made: dict[str, Any] = {}  # each stage's output, once it has been asked for
        self._must_check_space = False
        self.keeper: StateKeeper | None = None  # set once it is known that states will be needed
        with ExitStack() as stack:
            compute = compute or stack.enter_context(closing(Compute()))
            refuse_overwrite(map(Path(folder).joinpath, _TABLES), map(options.get, ("questions", "shots")))
            stack.enter_context(_held(Path(folder)))
            judge, manifest = options.get("judge"), Manifest.open(Path(folder), options)
            super().__init__(manifest, compute, judge if callable(judge) else None)
            if options.get("questions") is not None and "fixed_prompts" not in self.manifest.data:
                _ = self.questions  # a source that is named again is read again, since it may have changed
            if self.manifest.has_moved and "weights" in self.manifest.data["model"]:
                self.workers()  # another model is refused now, and one that has only moved is recorded
            self._stack = stack.pop_all()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._stack:
            if kind is None and any(name.endswith(".h5") for name in self._made):
                self.manifest.keep("collect")
            if kind is None:
                drop_journal(self.folder / STATES)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}: {self.title})"

    def _repr_html_(self) -> str:
        files = filter(Path.exists, map(self.folder.joinpath, (LABELS, IMPORTED)))
        counts = next((Labels.load(file)._repr_html_() for file in files), "<p>It has no labels yet.</p>")
        return f"<p>{html.escape(repr(self))}</p>{counts}"

    def close(self) -> None:
        """Closes the run's stores, and frees its folder for other processes."""
        self.__exit__(None)

    @property
    def labels(self) -> Labels:
        """A row for each question and setting."""
        return self.label()

    @property
    def results(self) -> Results:
        """The sweep of every setting that has enough rows. Stored scores are read for as long as they fit."""
        if "results" not in self._made and self.label() and results_are_current(self, any_method=True):
            return read_results(self)
        return self.probe()

    @property
    def title(self) -> str:
        """The run's model and questions, as a heading."""
        return " on ".join(run_names(self.options))

    @property
    def missing(self) -> list[tuple[str, str]]:
        """The settings and labels whose files an import lacked. A missing class is not a class of 0."""
        return list(map(tuple, self.manifest.data.get("imported", {}).get("missing", [])))

    def label(self, again: bool = False) -> Labels:
        """Labels the questions, unless the folder has their labels already.

        Parameters
        ----------
        again
            Looks at the folder anew, for a caller who has changed its marks.

        Returns
        -------
        Labels
            A row for each question and setting.
        """
        if again:
            self._made, self._grader = {}, None
        if "labels" not in self._made:
            self._made["labels"] = make_labels(self)
            if self.options["score"] and not self.is_read_only:
                make_scores(self)
        return self._made["labels"]

    def answered(self) -> Labels:
        """Gives the labels, with the model's own answers added if they were imported without any.

        Returns
        -------
        Labels
            A row for each question and setting.
        """
        if self.label() and not (self.folder / LABELS).exists():
            self._made = {"labels": make_labels(self, answered=True)}
        return self.label()

    def draws(self) -> Labels | None:
        """Asks each known question under further draws of each setting, if the option `draws` is set.

        Returns
        -------
        Labels or None
            A row for each draw, or None if there are no draws.
        """
        if "draws" not in self._made:
            self._made["draws"] = make_draws(self, self.label())
        return self._made["draws"]

    def answer(self, rows: Sequence[LabelRow]) -> list[LabelRow]:
        """Answers rows through the run's answer cache, so that no answer is generated twice.

        Parameters
        ----------
        rows
            Rows with prompts.

        Returns
        -------
        list[LabelRow]
            The rows with their greedy answers, not yet judged.
        """
        with self.answer_cache() as cache:
            return cache.answer(rows)

    def probed_rows(self, setting: str) -> list[LabelRow]:
        """Chooses the rows of a setting that are probed.

        Parameters
        ----------
        setting
            The setting's name.

        Returns
        -------
        list[LabelRow]
            There are none if no task has enough.
        """
        return probed_rows(self, self.answered(), setting)

    def twin_rows(self, setting: str) -> list[LabelRow]:
        """Chooses a setting's twins: questions that one draw answers rightly, and another wrongly.

        Parameters
        ----------
        setting
            The setting's name.

        Returns
        -------
        list[LabelRow]
            Each twin's right answer, and then its wrong one.
        """
        draws = self.draws()
        return twin_rows(draws, setting, self.protocol, self.seed, self.options["kinds"]) if draws else []

    def store(self, setting: str) -> Store:
        """Opens a setting's store, after collecting it if it is missing or stale.

        Parameters
        ----------
        setting
            The setting's name.

        Returns
        -------
        Store
            The states of the rows that are probed, or of all answered rows if those are too few. It closes
            with the run.
        """
        under, name = self.answered().under(setting).values(), f"store-{setting}"
        inputs = options_of(self.options, "collect") | {"kinds": self.options["kinds"]}
        inputs["labels"] = labels_stamp(self.folder)
        if self.stamps.is_current(name, **inputs):
            if f"{setting}.h5" not in self._made and (stored := open_store(self, setting)):
                self._made[f"{setting}.h5"] = self._stack.enter_context(stored)
            if f"{setting}.h5" in self._made:
                return self._made[f"{setting}.h5"]
        store = self.collect(setting, self.probed_rows(setting) or [r for r in under if r.tokens is not None])
        if not self.is_read_only:
            with self.stamps.making(name, [], **inputs):
                pass  # the store's file is too large to take a digest of, and `collect` has checked it
        return store

    def collect(self, name: str, rows: Sequence[LabelRow]) -> Store:
        """Opens one of the run's stores, after adding the rows that it lacks.

        Parameters
        ----------
        name
            The store is NAME.h5 in the run's folder.
        rows
            Answered rows of one setting.

        Returns
        -------
        Store
            It holds at least these rows, and closes with the run.
        """
        store = self._made.get(f"{name}.h5")
        if store is None or not ({r.id for r in rows} <= set(store.ids) and has_positions(self, store, rows)):
            if not self.is_read_only:  # the store may change, so `store` must check it again
                self.stamps.save(**{f"store-{name}": Stamp()})
            store = self._made[f"{name}.h5"] = self._stack.enter_context(make_store(self, name, rows))
        return store

    def probe(self, again: bool = False) -> Results:
        """Sweeps every setting that has enough rows, unless the folder's results are current.

        Parameters
        ----------
        again
            Probes again even if they are.

        Returns
        -------
        Results
            The scores of every probe and every control.
        """
        if again or "results" not in self._made:
            self.check_ahead(probing=True)
            labels, draws = self.answered(), self.draws()
            if not again and results_are_current(self):
                self._made["results"] = read_results(self)
            else:
                self._made["results"] = make_results(self, labels, draws, self.collect, again)
            self.manifest.keep("collect", "probe")
            drop_journal(self.folder / STATES)  # what is left belongs to settings that got no store
        return self._made["results"]

    def check_ahead(self, probing: bool) -> None:
        """Announces that states will be needed, and raises now for what would fail after hours of labelling.

        From now on, answers are generated with their states kept. The disk is checked when the model loads.

        Parameters
        ----------
        probing
            Whether the states will also be probed.
        """
        is_fixed = "fixed_prompts" in self.manifest.data
        is_labelled = "labels" in self._made or is_fixed or labels_are_current(self)
        asked = self.label() if is_labelled else self.questions.asked
        if "subject" in self.options["positions"] and not any(question.subject for question in asked):
            raise WackError("These questions have no subjects; give them a `subject` column.")
        if probing and not (is_labelled and results_are_current(self)):
            load_reader(self.options["reader"])
        if self.keeper is None and self.compute.workers is None:
            self._generate = self.keeper = StateKeeper(self, len({question.id for question in asked}))
        self._must_check_space = True
        self.hook_names()

    def workers(self) -> Workers:
        """Loads the model if need be, and checks the disk if `check_ahead` has asked for that.

        Returns
        -------
        Workers
            The model, checked against the one that began the run.
        """
        workers = super().workers()
        if self._must_check_space:
            self._must_check_space, settings = False, self.options["settings"]
            if "labels" in self._made:
                prompts = [len(probed_rows(self, self.label(), setting)) for setting in self.label().settings]
            else:
                count = 0 if "fixed_prompts" in self.manifest.data else len(self.questions.asked)
                prompts = [min(3 * self.protocol.rows_per_class, int(_STORED_SHARE * count))] * len(settings)
            check_total_space(self, workers, prompts)
        return workers

    def labels_stamp(self) -> str | None:
        """Takes a digest of the labels, judge and marks. Every file that is derived from them records it.

        Returns
        -------
        str or None
            It is None for imported labels that have no answers yet.
        """
        self.label()
        return labels_stamp(self.folder)

    def cached(self, name: str, inputs: Any, compute: Callable[[], Any]) -> Any:
        """Computes a value once for the run's present labels, and keeps it in the folder.

        Parameters
        ----------
        name
            What the value is.
        inputs
            All else that it depends on, as JSON.
        compute
            Gives the value, which must be JSON.

        Returns
        -------
        Any
            The value.
        """
        return self.stamps.cached(name, [self.labels_stamp(), inputs], compute)


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    """Locks a run's folder. If no work was done in it, then what the run has put there is removed again."""
    if (folder / MANIFEST).exists() and not os.access(folder, os.W_OK):
        yield
        return
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    is_new = not (folder / MANIFEST).exists()
    with locked(folder / MANIFEST):
        try:
            yield
        finally:
            if is_new and not has_work(folder):
                drop_journal(folder / ANSWERS)
                drop_journal(folder / STATES)
                for name in (MANIFEST, f".{MANIFEST}.lock"):
                    with suppress(OSError):
                        (folder / name).unlink()
                with suppress(OSError):
                    for path in created:
                        path.rmdir()
