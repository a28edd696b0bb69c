"""`RunContext`: what every stage of a run works with."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from experiments.runs.compute import Compute
from experiments.runs.manifest import Manifest
from experiments.runs.questions import QuestionSample, sample_questions
from wack_lens.errors import WackError
from wack_lens.files import journal
from wack_lens.labels.answer_cache import AnswerCache
from wack_lens.labels.answers import Generate, generate_rows
from wack_lens.labels.builder import PromptBuilder
from wack_lens.labels.grader import Grader, read_grader
from wack_lens.labels.rows import read_rows, write_rows
from wack_lens.prompts.prompt import ChatFormat
from wack_lens.prompts.settings import Setting
from wack_lens.prompts.shots import Shot, load_shots
from wack_lens.questions import Question
from wack_lens.run_files import ANSWERS, DRAWS, LABELS, protocol_of
from wack_lens.stamps import Stamps
from wack_lens.workers import Workers


class RunContext:
    """A run's folder, options, model, judge and answer cache. `Run` adds the stages to it."""

    def __init__(self, manifest: Manifest, compute: Compute, own_judge: Callable | None = None) -> None:
        self.manifest, self.compute, self.own_judge = manifest, compute, own_judge
        self.folder: Path = manifest.folder
        self.options = manifest.options
        self.protocol = protocol_of(self.options)
        self.seed: int = self.options["seed"]
        self.stamps = Stamps(self.folder)
        # Reading a run takes its labels as they are stored. The commands that make a run set this, so that
        # answers which an earlier release's judge decided are judged again.
        self.wants_todays_judge = False
        self._generate: Generate = generate_rows
        self._model: Workers | None = None
        self._grader: Grader | None = None

    @property
    def is_read_only(self) -> bool:
        """Whether the folder cannot be written. Such a run is read as it stands."""
        return not os.access(self.folder, os.W_OK)

    def workers(self) -> Workers:
        """Loads the model if need be.

        Returns
        -------
        Workers
            The model, checked against the one that began the run.
        """
        if self._model is not None:
            return self._model
        workers = self.compute.load(self.options["model"], self.manifest.revision, self.options["dtype"])
        if self.manifest.engine_paths is not workers.paths:
            self.manifest.adopt_model(workers)
        return workers

    def use_model(self, workers: Workers) -> None:
        """Uses a model that is loaded already.

        Parameters
        ----------
        workers
            The model. The caller has checked that it is the run's.
        """
        self._model = workers

    def grader(self) -> Grader:
        """Gives what judges the run's answers.

        Returns
        -------
        Grader
            The run's protocol, its judge and a person's marks.
        """
        if self._grader is None:
            self._grader = read_grader(self.folder, self.own_judge, self.compute.probe_device, self.options)
        return self._grader

    @cached_property
    def questions(self) -> QuestionSample:
        """The questions, read from their source on first use."""
        return sample_questions(self.manifest)

    def settings(self) -> list[Setting]:
        """Lists the run's settings.

        Returns
        -------
        list[Setting]
            The settings, without their floors.
        """
        return [Setting(name, template) for name, template in self.options["settings"].items()]

    def builder(self, suggestible: Sequence[Question] = ()) -> PromptBuilder:
        """Gives what makes the run's prompts. The manifest holds the chat template for it.

        Parameters
        ----------
        suggestible
            The questions whose golds may be suggested as wrong answers.

        Returns
        -------
        PromptBuilder
            It asks a question as the run does.
        """
        options = self.options
        if options["chat"] and "chat_format" not in self.manifest.data:
            self.manifest.adopt_model(self.workers())
        return PromptBuilder(
            protocol=self.protocol,
            seed=self.seed,
            shots=load_shots() if options["shots"] is None else [Shot(**shot) for shot in options["shots"]],
            chat=ChatFormat(**self.manifest.data["chat_format"]) if options["chat"] else None,
            system=options["system"],
            instruction=options["instruction"],
            good_shots=None if options["n_shots"] is None else options["n_shots"] > 0,
            suggestible=suggestible,
        )

    @contextmanager
    def answer_cache(self) -> Iterator[AnswerCache]:
        """Opens the run's answers for a `with` block, and then saves any new ones with them.

        Yields
        ------
        AnswerCache
            Every answer that the model has given in this folder.
        """
        path = self.folder / ANSWERS
        self.manifest.keep()
        with journal(path) as parts:
            cache = AnswerCache(self.workers, self.protocol, self.seed, parts, self.compute.progress)
            cache.generate, is_whole = self._generate, False
            for name in [ANSWERS] if path.exists() else [LABELS, DRAWS]:
                # A damaged file gives the answers before the fault.
                with suppress(WackError, FileNotFoundError):
                    cache.remember(read_rows(self.folder / name))
                    is_whole = name == ANSWERS
            yield cache
            if cache.has_changed or not is_whole:
                write_rows(path, cache.rows())

    def hook_names(self) -> list[str]:
        """Lists the hook points that the options `hooks` and `layers` come to.

        Returns
        -------
        list[str]
            Their full names.
        """
        asked = [self.options["hooks"], self.options["layers"]]
        if self.manifest.data.get("hook_points", {}).get("asked") != asked:
            self.manifest.adopt_model(self.workers())
        return self.manifest.data["hook_points"]["names"]
