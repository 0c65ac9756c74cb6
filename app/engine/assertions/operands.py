"""Ties the two operands of an assertion to a recording, and tells which of them is under test."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np
import torch

from kernelscope.engine.assertions.graph import Slot, Step
from kernelscope.engine.assertions.recorder import Export, Recorder
from kernelscope.engine.common.conversion import Tensors, comparable, named_tensors
from kernelscope.engine.common.nested import leaves
from kernelscope.engine.float64.outcomes import is_near
from kernelscope.tracebacks import is_users

_EXPECTED = re.compile(r"ref|expect|desired|naive|gold|truth|baseline|want", re.IGNORECASE)


@dataclass
class Operand:
    values: Tensors  # copies, by their names within the operand
    slots: dict[str, Slot] = field(default_factory=dict)  # for all of them, or for none
    names: list[str] = field(default_factory=list)  # of the variables and parameters that hold it, outermost first

    @classmethod
    def of(cls, value: Any, parameter: str) -> "Operand":
        tensors = named_tensors(value).tensors
        return cls({name: comparable(each, each.device) for name, each in tensors.items()}, names=[parameter])

    @property
    def is_from_launch(self) -> bool:
        return any(each.memory.from_launch for each in self.slots.values())


@dataclass
class Operands:
    """The candidate comes first, as in `assert_close(actual, expected)`."""

    pair: tuple[Operand, Operand]
    steps: list[Step] = field(default_factory=list)  # the outermost ones up to the assertion
    exports: list[Export] = field(default_factory=list)
    variables: dict[Slot, str] = field(default_factory=dict)

    def ordered(self) -> tuple[Operand, Operand]:
        """Returns the candidate and the reference. Many helpers take them the other way round."""

        def rank(operand: Operand) -> tuple[bool, bool, bool]:
            return not operand.is_from_launch, *(bool(_EXPECTED.search(operand.names[at])) for at in (0, -1))  # type: ignore[return-value]

        candidate, reference = sorted(self.pair, key=rank)
        return candidate, reference


def recorded_operands(recorder: Recorder, given: dict[str, Any], frame: FrameType | None) -> Operands:
    """`given` has the two by their parameters, and `frame` makes the assertion."""
    with recorder.paused():
        variables = dict(_variables(recorder, frame))
        first, second = (_recorded(recorder, value, name, variables) for name, value in given.items())
        return Operands((first, second), recorder.builder.so_far(), list(recorder.exports), variables)


def _recorded(recorder: Recorder, value: Any, parameter: str, variables: dict[Slot, str]) -> Operand:
    operand, held = Operand.of(value, parameter), dict(leaves(value))
    slots = {name: _slot(recorder, held.get(name), each) for name, each in operand.values.items()}
    if all(slots.values()):
        operand.slots = {name: each for name, each in slots.items() if each}
        operand.names[:0] = [variables[each] for each in operand.slots.values() if each in variables][:1]
    return operand


def _slot(recorder: Recorder, value: Any, values: torch.Tensor) -> Slot | None:
    """An array or a number is known by the tensor that it was taken from."""
    if isinstance(value, torch.Tensor):
        return recorder.builder.slot_of(value)
    exact = torch.as_tensor(value, dtype=torch.float64) if isinstance(value, float) else values
    same = [
        each
        for each in reversed(recorder.exports)
        if each.tensor.numel() == exact.numel() and _equal(each.tensor.reshape(exact.shape), exact)
    ]
    own = (each for each in same if isinstance(value, np.ndarray) and each.tensor.data_ptr() == value.ctypes.data)
    found = next(own, None) or next(iter(same), None)
    return found.slot if found else None


def _equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    first, second = (comparable(each, second.device).double() for each in (first, second))
    return first.shape == second.shape and bool(is_near(first, second, 0).all())


def _variables(recorder: Recorder, frame: FrameType | None) -> Iterator[tuple[Slot, str]]:
    """Yields the names that the test has for tensors. Of several for one, the best comes last."""
    while frame:
        for name, value in reversed(list(frame.f_locals.items())) if is_users(frame.f_code.co_filename) else ():
            if isinstance(value, torch.Tensor) and name.isidentifier():
                if value.is_leaf and value.grad is not None and (slot := recorder.builder.known_slot(value.grad)):
                    yield slot, f"{name}.grad"
                if slot := recorder.builder.known_slot(value):
                    yield slot, name.lstrip("_") or name
        frame = frame.f_back
