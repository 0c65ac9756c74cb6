"""The record of one call in float64: each PyTorch op and each launch, with the memory before and after it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from kernelscope.engine.backends.definitions import FunctionKey
from kernelscope.engine.backends.interpretation import InterpretedLaunch
from kernelscope.engine.backends.program_tape import ProgramTape
from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.float64.shadow_memory import float64
from kernelscope.engine.float64.shadows import in_float64
from kernelscope.engine.tracing.source import Syntax


@dataclass(eq=False)
class Buffer:
    """One storage. Its arrays are flat and are never changed, so that each step can keep the one that it saw."""

    values: Array  # as the call has left them so far
    dtype: torch.dtype  # the real one
    origin: str  # "given" to the call, "allocated" without values, or "computed"
    site: Syntax | None = None  # where it was made
    name: str = ""  # of the input or weight
    first_view: "View | None" = None
    initial: Array = field(init=False)

    def __post_init__(self) -> None:
        self.initial = self.values

    @cached_property
    def identity(self) -> tuple[int, int]:
        """Is equal for the buffers that two implementations are given, if they hold the same."""
        return len(self.initial), zlib.crc32(self.initial.tobytes())


Memory = Mapping[Buffer, Array]


class View(NamedTuple):
    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def of(self, flat: Array) -> Array:
        strides = [each * flat.itemsize for each in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, strides)

    def position(self, index: tuple[int, ...]) -> int:
        return self.offset + sum(at * stride for at, stride in zip(index, self.strides, strict=True))

    def indices(self, positions: Array) -> Array:
        """Returns a row of indices for each position in the buffer."""
        left, columns = positions - self.offset, np.zeros((len(self.shape), len(positions)), np.int64)
        for axis in sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis]):
            if self.strides[axis] and self.shape[axis] > 1:
                columns[axis], left = np.divmod(left, self.strides[axis])
        return columns.T


@dataclass(eq=False)
class HostOp:
    op: Any
    arguments: dict[str, Any]  # with a view in the place of each tensor
    positional: int
    site: Syntax | None
    before: Memory  # of its operands
    after: Memory = field(default_factory=dict)  # of all that it writes
    results: list[View | None] = field(default_factory=list)
    changed: list[View] = field(default_factory=list)  # the operands that it writes to

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__).rstrip("_")

    def call(self, storages: Mapping[Buffer, torch.Tensor], decomposition: Any = None) -> list[torch.Tensor]:
        """Does the op again on the CPU, on these flat tensors."""

        def argument(value: Any) -> Any:
            if isinstance(value, View):
                return storages[value.buffer].as_strided(value.shape, value.strides, value.offset)
            if type(value) in (list, tuple):
                return type(value)(map(argument, value))
            if isinstance(value, torch.dtype):
                return float64(value)
            return torch.device("cpu") if isinstance(value, torch.device) else value

        named = {name: argument(each) for name, each in self.arguments.items()}
        if decomposition:
            positional = [named.pop(name) for name in list(named)[: self.positional]]
            result = decomposition(*positional, **named)
        else:
            result = in_float64(self.op, named, self.positional)
        return [each for each in (result if isinstance(result, tuple | list) else [result]) if torch.is_tensor(each)]


@dataclass(eq=False)
class LaunchStep:
    launch: InterpretedLaunch
    buffers: list[Buffer]  # by slot
    views: list[View]  # for each of its tensors
    addresses: list[int]
    site: Syntax | None
    before: Memory
    after: Memory = field(default_factory=dict)  # of all that it writes
    programs: list[ProgramTape] = field(default_factory=list)
    functions: set[FunctionKey] = field(default_factory=set)  # the kernel, and the device functions that it called
    strays: int = 0

    def parameter(self, buffer: Buffer) -> str:
        """Returns the name under which the kernel is given a buffer."""
        return next(name for name, view in zip(self.launch.names, self.views, strict=True) if view.buffer is buffer)


Step = HostOp | LaunchStep


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    outputs: dict[str, View] = field(default_factory=dict)  # the results, and the inputs that must stay as they are
    given: list[Buffer] = field(default_factory=list)

    @property
    def launches(self) -> list[LaunchStep]:
        return [each for each in self.steps if isinstance(each, LaunchStep)]

    @property
    def strays(self) -> int:
        return sum(each.strays for each in self.launches)

    def values(self, changed: Memory | None = None) -> dict[str, Array]:
        """Returns the outputs, where some buffers may hold other values than the call left in them."""
        changed = changed or {}
        return {name: view.of(changed.get(view.buffer, view.buffer.values)) for name, view in self.outputs.items()}
