"""Where a run's model lives. It is loaded on first use, and only one is held at a time."""

import gc
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from wack_lens import WackError, load_model
from wack_lens.workers import Workers, as_workers, start_workers


@dataclass(kw_only=True)
class Compute:
    """Where and how a model runs. These choices change a run's speed, and its results only by rounding.

    One `Compute` may serve several runs, which then share a loaded model.

    Parameters
    ----------
    device
        Such as "cpu" or "cuda". By default, a GPU if there is one.
    workers
        The number of copies of the model to start on Ray. By default the model runs in this process.
    ray_address
        A Ray cluster for the workers to join.
    batch_tokens
        The tokens in one forward pass. By default that follows from the free memory.
    trust_remote_code
        Whether a model may run the code that it ships.
    progress
        Whether to show progress bars.
    kernel_swaps
        False runs the model's own arithmetic in place of our faster kernels.

    Examples
    --------
    >>> probe_sweep("runs/small", compute=Compute(device="cpu", progress=True))
    """

    device: str | None = None
    workers: int | None = None
    ray_address: str | None = None
    batch_tokens: int | None = None
    trust_remote_code: bool = False
    progress: bool = False
    kernel_swaps: bool = True

    _loaded: dict[tuple[str, str | None], Workers] = field(default_factory=dict, init=False, repr=False)
    _stack: ExitStack = field(default_factory=ExitStack, init=False, repr=False)

    def load(self, name: str, revision: str | None = None, dtype: str | None = None) -> Workers:
        """Loads a model. One that is held already is reused, and any other is released first.

        Parameters
        ----------
        name
            A Hub name or a folder.
        revision
            A branch, tag or commit.
        dtype
            By default, bfloat16 on a GPU that has it, and else float32.

        Returns
        -------
        Workers
            The model, in this process or on Ray.
        """
        for (held_name, held_revision), held in self._loaded.items():
            revisions = held_revision, held.identity["revision"] or held_revision
            if held_name == name and revision in revisions and dtype in (None, held.identity["dtype"]):
                return held
            del held
        self.close()
        options: dict[str, Any] = {"device": self.device, "dtype": dtype, "revision": revision}
        options |= {"trust_remote_code": self.trust_remote_code, "kernel_swaps": self.kernel_swaps}
        if self.workers is not None:
            options |= {"address": self.ray_address, "batch_tokens": self.batch_tokens}
            loaded = self._stack.enter_context(start_workers(name, self.workers, **options))
        elif self.ray_address is not None:
            raise WackError("Say how many models to start on the cluster, with --workers.")
        else:
            loaded = as_workers(load_model(name, **options), self.batch_tokens)
        self._loaded[name, revision] = loaded
        return loaded

    @property
    def probe_device(self) -> str | None:
        """The device that fits probes. With workers `device` is theirs, and this machine may have no GPU."""
        return None if self.device == "auto" or (self.workers and self.device == "cuda") else self.device

    def close(self) -> None:
        """Releases the model, and stops the workers."""
        self._stack.close()
        if self._loaded:
            self._loaded.clear()
            gc.collect()  # a hooked model is full of reference cycles
