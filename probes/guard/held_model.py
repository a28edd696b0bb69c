"""`HeldModel`: a model that its user may change at any time, and that is refused once they have."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from wack_lens.engine.core import Engine
from wack_lens.errors import WackError
from wack_lens.models import fingerprints
from wack_lens.models.adapter import Adapter
from wack_lens.models.bridges import as_hooked, trial_tokens
from wack_lens.models.hooks import detached
from wack_lens.models.identity import Identity, check_same_model, load_same_model
from wack_lens.workers import InProcess, Job, Result, Workers


class HeldModel(Workers):
    """Runs jobs on a user's model, each after checking that it is still the one that `what` was made for."""

    def __init__(self, model: Any, made_with: Identity, what: str) -> None:
        self._made_with, self._what = made_with, what
        self._engine = model.engine if isinstance(model, InProcess) else None
        self.model = self._engine.adapter.model if self._engine else model
        self.paths = self.verified().paths

    def verified(self) -> Engine:
        """Checks the model now, with a pass if the user has hooks on it, and returns its engine."""
        with self._checked() as engine:
            if engine.adapter.user_hooks():
                tokens = trial_tokens(engine.adapter.model)
                engine.adapter.forward(tokens, tokens.new_zeros(1), {})
        return engine

    def call(self, function: Callable[[Engine, Job], Result], job: Job) -> Result:
        with self._checked() as engine:
            return function(engine, job)

    @contextmanager
    def _checked(self) -> Iterator[Engine]:
        """Yields the engine, without any steering or repair. In the block, a user's hook may only read."""
        with detached(self.model):
            hooked = as_hooked(self.model)  # a plain model gets a new bridge whenever it has changed
            if self._engine is None or self._engine.adapter.model is not hooked:
                self._engine = Engine(hooked)
            adapter = self._engine.adapter
            with adapter.lock:
                check_same_model(self._made_with, adapter.identity, self._what)
                with _only_reading(adapter, self._what) if adapter.user_hooks() else nullcontext():
                    yield self._engine


def hold(model: Any, made_with: Identity, what: str) -> Workers:
    """Returns workers that refuse any model but the one that `what` was made with. None loads that one."""
    if isinstance(model, HeldModel):
        return model if model._made_with == made_with else HeldModel(model.model, made_with, what)
    if isinstance(model, InProcess) or not isinstance(model, Workers):
        return HeldModel(load_same_model(made_with) if model is None else model, made_with, what)
    check_same_model(made_with, model.identity, what)  # once is enough: nobody can change a model on Ray
    return model


@contextmanager
def _only_reading(adapter: Adapter, what: str) -> Iterator[None]:
    """Makes each hook of the user's raise if it changes a value. One trial pass could miss a rare change."""
    network = getattr(adapter.model, "original_model", adapter.model)
    names = {module: name.replace("._original_component", "") for name, module in network.named_modules()}
    names |= {point: name for name, point in adapter.points.items()}
    with ExitStack() as stack:
        for module, name in names.items():
            theirs = [hook for _, hook in fingerprints.foreign_hooks([(name, module)])]
            on_point = {handle.hook.id for handle in vars(module).get("fwd_hooks", ())}
            for hooks in (module._forward_hooks, module._forward_pre_hooks):
                for key in [key for key in hooks if key in on_point or hooks[key] in theirs]:
                    stack.callback(_put_back, hooks, key, hooks[key])
                    message = f"{what} was made for the model without your hook at {name or 'its root'}"
                    hooks[key] = partial(_watched, hooks[key], hooks is module._forward_hooks, message)
        yield


def _put_back(hooks: dict[int, Any], key: int, hook: Any) -> None:
    if key in hooks:  # a hook may remove itself
        hooks[key] = hook


def _watched(hook: Callable, is_after: bool, message: str, module: nn.Module, *given: Any) -> Any:
    """Calls a torch hook that runs before or after its module, and compares the values around the call."""
    values = given[-1] if is_after else given
    before = [leaf.clone() for leaf in tree_leaves(values) if torch.is_tensor(leaf)]
    returned = hook(module, *given)
    after = list(filter(torch.is_tensor, tree_leaves(values if returned is None else returned)))
    if len(before) != len(after) or not all(map(torch.equal, before, after)):
        raise WackError(f"{message}, which changes what the model computes. A hook that only reads may stay.")
    return returned
