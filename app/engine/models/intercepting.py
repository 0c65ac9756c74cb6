"""Passes each call of a module, and each step of an optimizer, through a handler."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from kernelscope.engine.backends.hooks import Hooks

# Is given the module, what makes its call with its hooks, and the arguments.
Handler = Callable[[nn.Module, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
_handlers: list[Handler | None] = []


def modules_of(model: nn.Module) -> dict[str, nn.Module]:
    """Leaves out what lies inside a compiled module, where no call can be seen."""
    return {name: each for name, each in model.named_modules() if "_orig_mod" not in name.split(".")}


def is_within(name: str, outer: str) -> bool:
    """Says whether the module of this name is part of another. The model's own name is empty."""
    return name.startswith(f"{outer}.") if outer else bool(name)


@contextmanager
def handled_by(handler: Handler | None) -> Iterator[None]:
    """Only the innermost handler is asked. Unlike PyTorch's hooks, it may put another call in a module's place."""
    with Hooks() as hooks:
        if handler and not any(_handlers):
            hooks.wrap(nn.Module, "_call_impl", _call)
        _handlers.append(handler)
        hooks.callback(_handlers.pop)
        yield


def _call(original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or (handler := _handlers[-1]) is None:
        return original(module, *args, **kwargs)
    return handler(module, partial(original, module), args, kwargs)


class Watcher:
    """Follows one run of a model. Subclasses say what happens at each call and step."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.names = model, {each: name for name, each in modules_of(model).items()}
        self.differentiates = False
        self.open: list[nn.Module] = []  # the calls that are running, outermost first

    def on_call(self, module: nn.Module, call: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return call()

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        pass

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        pass

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack, Hooks() as hooks:
            stack.enter_context(handled_by(self._handle))
            stack.enter_context(register_optimizer_step_pre_hook(partial(self._step, self.before_step)))
            stack.enter_context(register_optimizer_step_post_hook(partial(self._step, self.after_step)))
            hooks.wrap(torch.autograd, "backward", self._backward)
            forward = self.model.forward  # A loop that generates text often calls this directly.
            vars(self.model)["forward"] = wraps(forward)(lambda *args, **kwargs: self._forward(forward, args, kwargs))
            hooks.callback(_put_back, self.model, forward)
            yield

    def _is_on(self) -> bool:
        return bool(_handlers) and _handlers[-1] == self._handle

    def _handle(self, module: nn.Module, call: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        if module not in self.names:
            return call(*args, **kwargs)
        self.open.append(module)
        try:
            return self.on_call(module, partial(call, *args, **kwargs), args, kwargs)
        finally:
            self.open.pop()

    def _forward(self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_direct = self._is_on() and self.model not in self.open and not torch.compiler.is_compiling()
        return self._handle(self.model, forward, args, kwargs) if is_direct else forward(*args, **kwargs)

    def _backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.differentiates |= self._is_on()
        with handled_by(None):  # A checkpoint calls modules again.
            return backward(*args, **kwargs)

    def _step(self, method: Callable[[Any], None], optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._is_on():
            with handled_by(None):
                method(optimizer)


def _put_back(model: nn.Module, forward: Any) -> None:
    del vars(model)["forward"]
    if model.forward != forward:
        vars(model)["forward"] = forward
