"""`HeldModel`: a model that its user may change at any time, and that is refused once they have."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from probes.guard.attachment import detached
from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.models import fingerprints
from wack_lens.models.adapter import Adapter
from wack_lens.models.bridges import as_hooked, trial_tokens
from wack_lens.models.identity import Identity, check_same_model
from wack_lens.workers import InProcess, Job, Result, Workers


class HeldModel(Workers):
    """Before each piece of work, checks that `model` is still the one that `what` was made for."""

    def __init__(self, model: Any, made_with: Identity, what: str) -> None:
        self._made_with, self._what = made_with, what
        self._engine = model.engine if isinstance(model, InProcess) else None
        self._weights: object = None
        self.model = self._engine.adapter.model if self._engine else model
        self.paths = self.verified().paths

    def verified(self) -> Engine:
        """Checks the model now, for a caller who runs no pass of ours in which a hook would show."""
        with self.checked() as engine:
            if engine.adapter.user_hooks():
                tokens = trial_tokens(engine.adapter.model)
                engine.adapter.forward(tokens, tokens.new_zeros(1), {})
        return engine

    @contextmanager
    def checked(self) -> Iterator[Engine]:
        """The engine, without our own edits. In the block, a hook of the user's may only read."""
        with detached(self.model):
            hooked = as_hooked(self.model)
            if self._engine is None or self._engine.adapter.model is not hooked:
                self._engine, self._weights = Engine(hooked), None
            adapter = self._engine.adapter
            with adapter.lock:
                # A plain model's bridge is made anew whenever its weights change.
                weights = _weights_of(hooked) if hooked is self.model else "as bridged"
                if weights != self._weights:
                    vars(adapter).pop("identity", None)  # it may date from before the change
                    check_same_model(self._made_with, adapter.identity, self._what)
                    self._weights = weights
                with only_reading(_hooked_modules(adapter), self._what):
                    yield self._engine

    def map(self, function: Callable[[Engine, Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        return (self.call(function, job) for job in jobs)

    def call(self, function: Callable[[Engine, Job], Result], job: Job) -> Result:
        with self.checked() as engine:
            return function(engine, job)

    def batches(self, items: list[Job]) -> list[list[Job]]:
        assert self._engine is not None
        return InProcess(self._engine).batches(items)  # which spares a check


def hold(model: Any, made_with: Identity, what: str) -> Workers:
    """Nobody can change a model in another process, so that is checked only once."""
    if isinstance(model, HeldModel) and model._made_with == made_with:
        return model
    if isinstance(model, HeldModel | InProcess) or not isinstance(model, Workers):
        return HeldModel(model.model if isinstance(model, HeldModel) else model, made_with, what)
    check_same_model(made_with, model.identity, what)
    return model


def _weights_of(hooked: Any) -> object:
    network = getattr(hooked, "original_model", hooked)
    return fingerprints.checksum(network), fingerprints.adapter_state(network)


def _hooked_modules(adapter: Adapter) -> list[tuple[str, nn.Module]]:
    if not adapter.user_hooks():
        return []
    network = getattr(adapter.model, "original_model", adapter.model)
    modules = {module: name.replace("._original_component", "") for name, module in network.named_modules()}
    modules |= {point: name for name, point in adapter.points.items()}
    return [(name, module) for module, name in modules.items()]


@contextmanager
def only_reading(modules: Iterable[tuple[str, nn.Module]], what: str) -> Iterator[None]:
    """Raises from the pass in which a user's hook changes a value. A trial could miss a rare change."""
    with ExitStack() as stack:
        for name, module in modules:
            theirs = [hook for _, hook in fingerprints.foreign_hooks([(name, module)])]
            on_point = {handle.hook.id for handle in vars(module).get("fwd_hooks", ())}
            for hooks in (module._forward_hooks, module._forward_pre_hooks):
                for key, hook in list(hooks.items()):
                    if key in on_point or hook in theirs:
                        message = f"{what} was made for the model without your hook at {name or 'its root'}"
                        hooks[key] = partial(_watched, hook, hooks is module._forward_hooks, message)
                        stack.callback(_put_back, hooks, key, hook)
        yield


def _put_back(hooks: dict[int, Any], key: int, hook: Any) -> None:
    if key in hooks:  # a hook may remove itself
        hooks[key] = hook


def _watched(hook: Callable, is_after: bool, message: str, module: nn.Module, *given: Any) -> Any:
    values = given[-1] if is_after else given
    before = [tensor.clone() for tensor in _tensors(values)]
    returned = hook(module, *given)
    after = _tensors(values if returned is None else returned)
    if len(before) != len(after) or not all(map(torch.equal, before, after)):
        raise WackError(f"{message}, which changes what the model computes. A hook that only reads may stay.")
    return returned


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
