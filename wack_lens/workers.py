"""Where batches run: in this process, or on Ray actors with one model each."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

from wack_lens.engine.core import Engine
from wack_lens.engine.decoding import Chores
from wack_lens.errors import WackError
from wack_lens.models.fingerprints import forget_checksums
from wack_lens.models.internals import private
from wack_lens.models.loading import load_model

Job = TypeVar("Job")
Result = TypeVar("Result")


class Workers:
    """Runs `function(engine, job)` for each job. `label` and `collect_cache` take one in place of a model."""

    count = 1
    paths: dict[str, str]  # the engine's paths that were taken so far, each with its reason

    def map(self, function: Callable[[Engine, Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """Yields the result of each job, in any order."""
        return (self.call(function, job) for job in jobs)

    def call(self, function: Callable[[Engine, Job], Result], job: Job) -> Result:
        """Returns the result of one job. It may be called while a `map` is under way."""
        raise NotImplementedError

    def meanwhile(self, chores: Iterable[Callable[[], object]]) -> None:
        """Takes short jobs for this process to do while the model works: now, later or never."""
        for chore in chores:
            chore()

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The model's `Adapter.identity`."""
        return self.call(lambda engine, _: engine.adapter.identity, None)

    def batches(self, items: list[Job]) -> list[list[Job]]:
        """Splits items into even batches, with at least one for each worker."""
        count = min(len(items), max(self.count, -(-len(items) // self._batch_size)))
        return [items[len(items) * at // count : len(items) * (at + 1) // count] for at in range(count)]

    def each(self, function: Callable[[Engine, list[Job]], list[Result]], items: list[Job]) -> list[Result]:
        """Runs `function` over batches of `items`, and returns its results joined in order."""
        batches = enumerate(self.batches(items))
        done = self.map(lambda engine, job: (job[0], function(engine, job[1])), batches)
        return [result for _, results in sorted(done, key=lambda entry: entry[0]) for result in results]

    @cached_property
    def _batch_size(self) -> int:
        """The items in a batch. That is about one wave of the engine, and the most that a crash can cost."""
        return max(1, min(4096, self.call(lambda engine, _: engine.budget.per_wave, None) // 40))


class InProcess(Workers):
    """Runs jobs one after another, on an engine in this process."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.paths = engine, engine.paths

    def call(self, function: Callable[[Engine, Job], Result], job: Job) -> Result:
        return function(self.engine, job)

    def meanwhile(self, chores: Iterable[Callable[[], object]]) -> None:
        self.engine.chores = Chores(chores)


def as_workers(model: Any, batch_tokens: int | None = None) -> Workers:
    """Returns `Workers` as they are, and a model as `InProcess` workers."""
    if not isinstance(model, Workers):
        forget_checksums()  # what is about to be stored must not rest on a remembered checksum
        return InProcess(Engine(model, batch_tokens))
    if batch_tokens is not None:
        raise WackError("Give batch_tokens to start_workers, which builds the workers' engines.")
    return model


class _Actor:
    """One of Ray's processes, with its own copy of the model."""

    def __init__(self, name: str, options: dict[str, Any], batch_tokens: int | None, threads: int) -> None:
        self._arguments = name, options, batch_tokens
        torch.set_num_threads(threads)

    @cached_property
    def _engine(self) -> Engine:
        # Loaded by the first job, so that a wrong name is that job's error and no restart loop.
        name, options, batch_tokens = self._arguments
        return Engine(load_model(name, **options), batch_tokens)

    def run(
        self, function: Callable[[Engine, Job], Result], job: Job
    ) -> tuple[Result, dict[str, str], list[str]]:
        """Returns a job's result, with the engine's paths and its warnings for the main process to show."""
        with warnings.catch_warnings(record=True) as caught:
            result = function(self._engine, job)
        return result, self._engine.paths, [str(w.message) for w in caught if w.category is UserWarning]


class OnRay(Workers):
    """Runs jobs on Ray's actors, with no shared disk. Ray restarts a dead actor and retries its job."""

    def __init__(self, actors: list[Any]) -> None:
        self.actors, self.count, self.paths = actors, len(actors), {}

    def map(self, function: Callable[[Engine, Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        from ray.util import ActorPool

        pool = ActorPool(self.actors)
        with _plain_errors():
            for job in jobs:
                # Jobs are drawn no faster than they finish. The next one runs while a result is used.
                finished = None if pool.has_free() else pool.get_next_unordered()
                pool.submit(lambda actor, job: actor.run.remote(function, job), job)
                if finished:
                    yield self._received(*finished)
            while pool.has_next():
                yield self._received(*pool.get_next_unordered())

    def call(self, function: Callable[[Engine, Job], Result], job: Job) -> Result:
        import ray

        with _plain_errors():
            return self._received(*ray.get(self.actors[0].run.remote(function, job)))

    def _received(self, result: Result, paths: dict[str, str], notes: list[str]) -> Result:
        self.paths |= paths
        for note in notes:
            warnings.warn(note, stacklevel=1)
        return result


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Raises a worker's `WackError` as itself, without Ray's wrapping."""
    from ray.exceptions import RayActorError, RayTaskError

    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, WackError):
            raise error.cause from None
        raise
    except RayActorError as error:
        raise WackError("A worker kept dying, most often for lack of memory; use fewer workers.") from error


def _connect(address: str | None) -> None:
    from unittest.mock import patch

    import ray

    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address is not None:
        ray.init(address, **quiet)
        return
    # Even with the dashboard and usage statistics off, Ray's API server asks the clouds' metadata
    # addresses where it runs. No option turns that server off, and actors do not need it.
    # The other two keep Ray, which has no authentication, on the loopback interface.
    private(ray, "_private.ray_constants.ENABLE_RAY_CLUSTER", "ray")
    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
    ):
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **quiet)


@contextmanager
def start_workers(
    name: str | os.PathLike[str],
    count: int,
    *,
    address: str | None = None,
    batch_tokens: int | None = None,
    **load_options: Any,
) -> Iterator[Workers]:
    """Starts copies of a model on Ray, each with a GPU if there are any. It needs the `ray` extra.

    Parameters
    ----------
    name, load_options
        As in `load_model`.
    count
        The number of copies.
    address
        A Ray cluster to join. Without it, Ray is started on this machine.
    batch_tokens
        The tokens in one pass. By default it follows from the free memory.

    Yields
    ------
    Workers
        They stand in for a model in `label`, `generate` and `collect_cache`, until the block ends.

    Examples
    --------
    >>> with start_workers("gpt2", 2) as workers:
    ...     labels = label(workers, load_questions(limit=100))
    """
    device = str(load_options.get("device") or "")
    if device not in ("", "cpu", "cuda", "auto"):
        raise WackError(
            f"Workers run on the CPU or on a CUDA GPU each, which Ray hands out, and not on '{device}'. "
            "To choose GPUs, set CUDA_VISIBLE_DEVICES and pass --device cuda."
        )
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise WackError('Workers need Ray: in the clone, run pip install ".[ray]".') from None

    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(address)
            stack.callback(ray.shutdown)
        resources = ray.cluster_resources()
        # Ray counts a Mac's GPU too, which all its workers would have to share.
        on_mac = address is None and not torch.cuda.is_available() and torch.backends.mps.is_available()
        gpus = 0 if device == "cpu" or on_mac else int(resources.get("GPU", 0))
        free = int(ray.available_resources().get("GPU", 0))
        if count < 1:
            raise WackError(f"The number of workers must be at least 1, not {count}.")
        if device == "cuda" and not gpus:
            raise WackError("Cannot start workers on 'cuda': Ray finds no GPU.")
        if not gpus:
            load_options["device"] = "cpu"
        if gpus and free < count:
            shortage = f"each needs a GPU of its own, and {free} are free"
            raise WackError(f"Cannot start {count} workers: {shortage}.")
        cores = min(node["Resources"].get("CPU") or resources["CPU"] for node in ray.nodes() if node["Alive"])
        threads = max(1, int(min(cores, resources["CPU"] // count)))
        # Reserving cores would make more workers than cores wait for ever.
        placing = {"num_cpus": 0, "num_gpus": min(gpus, 1), "scheduling_strategy": "SPREAD"}
        actor = ray.remote(_Actor).options(**placing, max_restarts=-1, max_task_retries=3)
        source = str(Path(name).resolve()) if Path(name).is_dir() else os.fspath(name)
        actors: list[Any] = [actor.remote(source, load_options, batch_tokens, threads) for _ in range(count)]
        for worker in actors:
            stack.callback(ray.kill, worker)
        yield OnRay(actors)
