"""What a model holds, and how each run is made to start from the same."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from kernelscope.engine.common.templates import Template, contents
from kernelscope.engine.common.tensors import copy_inputs, same_bits

_ABSENT: Any = object()
_PYTORCHS = frozenset(vars(nn.Module())) - {"training"}


class Held(NamedTuple):
    """A parameter, a buffer or any other attribute of a module."""

    module: nn.Module
    attribute: str

    @property
    def _holder(self) -> dict[str, Any]:
        kinds: tuple[dict[str, Any], ...] = self.module._parameters, self.module._buffers
        return next((each for each in kinds if self.attribute in each), vars(self.module))

    @property
    def value(self) -> Any:
        return self._holder.get(self.attribute, _ABSENT)

    def set(self, value: Any) -> None:
        if value is _ABSENT:
            self._holder.pop(self.attribute, None)
        else:
            self._holder[self.attribute] = value


def parameters_of(module: nn.Module) -> list[Held]:
    return [Held(module, name) for name, each in module._parameters.items() if each is not None]


def attributes_of(module: nn.Module) -> list[Held]:
    """Returns its own buffers and attributes, but for functions."""
    names = [name for name, each in vars(module).items() if name not in _PYTORCHS and not callable(each)]
    return [Held(module, name) for name in (*module._buffers, *names)]


@contextmanager
def holding(values: Mapping[Held, Any]) -> Iterator[None]:
    """Afterwards the very objects are back that were there before."""
    before = {key: key.value for key in values}
    try:
        for key, value in values.items():
            key.set(value)
        yield
    finally:
        for key, value in before.items():
            key.set(value)


def copied(value: Any) -> Any:
    """Copies containers, objects and tensors, except for parameters."""
    template, tensors = Template.of(value, objects=True)
    own = {name: each for name, each in tensors.items() if not isinstance(each, nn.Parameter)}
    return template.filled(list((tensors | copy_inputs(own)).values()))


def is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    one, other = contents(first), contents(second)
    return (
        type(first) is type(second) and one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    )


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return first is second or same_bits(first, second)
    return type(first) is type(second) and bool(first == second or (first != first and second != second))


class ModelState:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.changing: dict[Held, None] = {}  # the buffers and attributes that a run has changed
        self.trains = False
        self._initial = {key: key.value for each in model.modules() for key in attributes_of(each)}
        # The copy is in host memory, so that a model which fills half of the GPU can still be checked.
        self._weights = [(each, each.detach().to("cpu", copy=True), each.grad) for each in model.parameters()]
        self._optimizers: dict[torch.optim.Optimizer, dict[str, Any]] = {}

    @contextmanager
    def fresh(self) -> Iterator[None]:
        """Lets a run work on copies, and afterwards leaves the model and its optimizer as they were."""
        copies = dict(zip(self._initial, copied(list(self._initial.values())), strict=True))
        for parameter, _, gradient in self._weights:
            parameter.grad = None if gradient is None else gradient.clone()
        try:
            with holding(copies):
                try:
                    yield
                finally:
                    for module in self._model.modules():
                        self.note_changes(module)
        finally:
            self._restore()

    def note_changes(self, module: nn.Module) -> None:
        for key in attributes_of(module):
            if (
                key not in self.changing
                and key.attribute != "training"
                and not is_same(self._initial.get(key, _ABSENT), key.value)
            ):
                self.changing[key] = None

    def note_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """One that was made outside the run would otherwise carry its momentum into the next."""
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = copied(dict(vars(optimizer)))

    def _restore(self) -> None:
        for key in (each for each in self.changing if each not in self._initial):
            key.set(_ABSENT)
        for parameter, values, gradient in self._weights:
            parameter.grad = gradient
            if not same_bits(values, parameter):
                self.trains = True
                parameter.data.copy_(values)
        while self._optimizers:
            optimizer, attributes = self._optimizers.popitem()
            vars(optimizer).update(attributes)
