"""Attaching hooks to the model that a user runs: a TransformerLens model, or a plain Hugging Face one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, nn

from wack_lens.errors import WackError
from wack_lens.models.adapter import Adapter, Hook
from wack_lens.models.bridges import is_hooked, plain_logits, trial_tokens

Hooks = Iterable[tuple[str, Hook]]
Attach = Callable[[], AbstractContextManager[Any]]

_attached: WeakKeyDictionary[nn.Module, dict[ExitStack, Attach]] = WeakKeyDictionary()
_verified: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()  # hook points, by bridge


@contextmanager
def attached(model: nn.Module, hooks: Hooks, also: Attach = nullcontext) -> Iterator[None]:
    """Attaches hooks to a user's model for the block, after the user's own, and removes only those.

    Parameters
    ----------
    model
        A `TransformerBridge`, a `HookedTransformer` or a plain Hugging Face model.
    hooks
        Full names of hook points, each with a function that takes the value and may return a new one.
    also
        Makes a context manager with further changes, which come and go together with the hooks.
    """
    hooks = list(hooks)
    with detached(model):
        adapter = Adapter(model)
        if unknown := [name for name, _ in hooks if name not in adapter.points]:
            raise WackError(f"The model has no hook point {unknown[0]!r}; model.hook_dict lists its own.")
        if not is_hooked(model):
            _verify(model, adapter, {name for name, _ in hooks})

    @contextmanager
    def attach() -> Iterator[None]:
        with adapter.hooked(hooks) if is_hooked(model) else _on_plain_modules(adapter, hooks), also():
            yield

    with ExitStack() as stack:
        stack.enter_context(attach())
        _attached.setdefault(model, {})[stack] = attach
        try:
            yield
        finally:
            del _attached[model][stack]


@contextmanager
def detached(model: Any) -> Iterator[None]:
    """Sets aside all that `attached` has put on the model, which leaves the model that a run knows."""
    ours = _attached.pop(model, {}) if isinstance(model, nn.Module) else {}
    try:
        for stack in reversed(ours):
            stack.close()
        yield
    finally:
        for stack, attach in ours.items():
            stack.enter_context(attach())
        if ours:
            _attached[model] = ours


@contextmanager
def _on_plain_modules(adapter: Adapter, hooks: Hooks) -> Iterator[None]:
    with ExitStack() as stack:
        for name, hook in hooks:
            module, is_input = _plain_module(adapter, name)
            if is_input:
                stack.enter_context(module.register_forward_pre_hook(partial(_on_first, hook)))
            else:
                stack.enter_context(module.register_forward_hook(partial(_on_output, hook)))
        yield


def _on_output(hook: Hook, module: nn.Module, inputs: Any, output: Any) -> Any:
    return hook(output) if isinstance(output, Tensor) else _on_first(hook, module, output)


def _on_first(hook: Hook, module: nn.Module, values: tuple) -> tuple | None:
    changed = hook(values[0]) if values else None
    return None if changed is None else (changed, *values[1:])


def _plain_module(adapter: Adapter, name: str) -> tuple[nn.Module, bool]:
    """Returns the user's module behind a hook point, and whether the point holds its input or its output."""
    originals = adapter.model.wack_lens_originals
    for side in ("hook_out", "hook_in"):
        for component in adapter.model.modules():
            if component._modules.get(side) is adapter.points[name]:
                twin = getattr(component, "original_component", None)
                if twin in originals and (module := originals[twin]()) is not None:
                    return module, side == "hook_in"
    raise _unreachable(name)


def _verify(model: nn.Module, adapter: Adapter, names: set[str]) -> None:
    """Raises unless the plain model's modules hold the values of these hook points.

    A bridge may compute a hook point in another way than the module under it does, as BLOOM's does.
    """
    names = names - _verified.setdefault(adapter.model, set())
    if not names:
        return
    tokens = trial_tokens(adapter.model)
    expected: dict[str, Tensor] = {}
    found: dict[str, Tensor] = {}
    with adapter.lock, adapter.hooked((name, partial(expected.__setitem__, name)) for name in names):
        adapter.forward(tokens, tokens.new_zeros(1), {})
    with _on_plain_modules(adapter, [(name, partial(found.__setitem__, name)) for name in names]):
        plain_logits(model, tokens)
    for name in sorted(names):
        if name not in found or name not in expected or found[name].numel() != expected[name].numel():
            raise _unreachable(name)
        wanted, held = (values[name].float().reshape(tokens.numel(), -1) for values in (expected, found))
        if ((held - wanted).norm(dim=1) / wanted.norm(dim=1)).median() > 0.1:
            raise _unreachable(name)
    _verified[adapter.model] |= names


def _unreachable(name: str) -> WackError:
    return WackError(
        f"No module of this Hugging Face model gives {name}; generate with load_model(model), which shares "
        "its weights and has every hook point."
    )
