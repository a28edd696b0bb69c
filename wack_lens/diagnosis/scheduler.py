"""Runs the diagnoses of many rows side by side, and keeps the model's outputs so that a run can resume.

Only the model's work goes to the workers. The search and the judge stay in this process.
"""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from wack_lens.diagnosis.requests import Score, Steps, run_requests
from wack_lens.diagnosis.turns import LoggedPrompt, contents
from wack_lens.errors import WackError
from wack_lens.files import FORMAT_VERSION, KeptValues
from wack_lens.hashing import digest
from wack_lens.models.identity import model_key
from wack_lens.progress import bar
from wack_lens.workers import Workers

T = TypeVar("T")
CHARS_PER_TOKEN = 4  # about; it only sizes the batches
ROW_TOKENS = 128  # what a row takes beside its prompt


class _Task(NamedTuple):
    number: int
    tokens: int
    steps: Steps[Any]


class Scheduler:
    """Serves the requests of many `Steps` in shared batches.

    An output is stored under the model and the whole request. So no change to a log, a gold or a judge can
    make one stale, and an answer that several rows ask for is generated once.
    """

    def __init__(self, workers: Workers, folder: Path | None, progress: bool) -> None:
        self.workers, self.progress = workers, progress
        self.outputs = KeptValues(folder and folder / digest(model_key(workers.identity), FORMAT_VERSION))

    def run(self, stage: str, tasks: Sequence[tuple[LoggedPrompt, Steps[T]]]) -> list[T]:
        """Returns each task's result, in order. A task is a prompt, which sizes it, and its steps.

        However many tasks there are, those under way fill a third of each worker's room for keys. The keys of
        their prompts and of the variants that they try can then stay there from one request to the next.
        """
        room = self.workers.call(lambda engine, _: engine.budget.per_wave, None) * self.workers.count // 3
        sizes = (sum(map(len, contents(prompt))) // CHARS_PER_TOKEN + ROW_TOKENS for prompt, _ in tasks)
        waiting, total = map(_Task, count(), sizes, (steps for _, steps in tasks)), len(tasks)
        ready: list[tuple[_Task, Any]] = []  # each with the outputs that it is to be sent
        finished: dict[int, T] = {}
        with bar(stage, total, "rows", self.progress and total > 0) as shown:
            while len(finished) < total:
                free = room - sum(task.tokens for task, _ in ready)
                while (free > 0 or not ready) and (task := next(waiting, None)):
                    ready.append((task, None))
                    free -= task.tokens
                asking = []
                for task, outputs in ready:
                    try:
                        asking.append((task, task.steps.send(outputs)))
                    except StopIteration as stop:
                        finished[task.number] = stop.value
                        shown.update()
                served = iter(self._serve([request for _, requests in asking for request in requests]))
                ready = [(task, [next(served) for _ in requests]) for task, requests in asking]
        return [finished[number] for number in range(total)]

    def _serve(self, requests: list[Any]) -> list[Any]:
        keys = [digest(repr(request)) for request in requests]
        missing = {key: asked for key, asked in zip(keys, requests, strict=True) if key not in self.outputs}
        new = dict(zip(missing, self.workers.each(run_requests, list(missing.values())), strict=True))
        self.outputs |= new
        self.outputs.keep({key: output for key, output in new.items() if not isinstance(output, WackError)})
        served = [self.outputs[key] for key in keys]
        for key in (key for key, request in missing.items() if isinstance(request, Score)):
            del self.outputs[key]  # a row has one for each of its parts, and seldom needs it again
        return served
