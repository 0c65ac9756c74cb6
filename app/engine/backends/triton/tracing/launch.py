"""A launch that was caught before it began, whose programs can then be run at will."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import TensorWrapper

from kernelscope.engine.backends.interpretation import Interpretation, KernelValue
from kernelscope.engine.backends.program_tape import ProgramId, ProgramTape
from kernelscope.engine.backends.triton.float64.arguments import map_arguments
from kernelscope.engine.backends.triton.interpreter.builder import Handle
from kernelscope.engine.backends.triton.interpreter.language import language
from kernelscope.engine.backends.triton.interpreter.scalars import as_declared
from kernelscope.engine.backends.triton.tracing.builder import VirtualBuilder
from kernelscope.engine.backends.virtual_memory import VirtualMemory


class _Pointer(TensorWrapper):
    def __init__(self, tensor: torch.Tensor, address: int) -> None:
        super().__init__(tensor, tensor.dtype)
        self._address = address

    def data_ptr(self) -> int:
        return self._address


class CaughtLaunch:
    def __init__(self, function: FunctionType, given: Mapping[str, Any], grid: Sequence[int]) -> None:
        self.function = function
        x, y, z = (*grid, 1, 1)[:3]
        self.grid = x, y, z
        self._given = {name: given[name] for name in _parameters(function)}
        self.tensors: list[torch.Tensor] = []
        self.names: list[str] = []
        self.scalars = repr([map_arguments(value, partial(self._note, name)) for name, value in self._given.items()])
        self._converted: dict[tuple[int, ...], dict[str, Any]] = {}

    def run(
        self, addresses: Sequence[int], memory: VirtualMemory, programs: Iterable[ProgramId], how: Interpretation
    ) -> None:
        patches, builder = language(widened=True), VirtualBuilder()
        builder.memory, builder.grid_dim, front_end = memory, self.grid, patches.front_end
        with patches.patched(builder, replace(how, reads_bits=True)):
            function, arguments = patches.function(self.function), self._arguments(tuple(addresses))
            for program in programs:
                how.tick()
                builder.grid_idx, front_end.operations = program, 0
                if how.observer:
                    builder.tape, builder.site = ProgramTape(program), how.observer.site
                    how.observer.begin(builder.tape, partial(_described, memory))
                function(**arguments)
                if builder.tape:
                    builder.tape.operations, builder.tape = front_end.operations, None

    def _note(self, name: str, tensor: torch.Tensor) -> str:
        self.tensors.append(tensor)
        self.names.append(name)
        return str(tensor.dtype)

    def _arguments(self, addresses: tuple[int, ...]) -> dict[str, Any]:
        if addresses not in self._converted:
            left, constant = iter(addresses), _parameters(self.function)
            given = {
                name: map_arguments(each, lambda tensor: _Pointer(tensor, next(left)))
                for name, each in as_declared(self.function, self._given).items()
            }
            self._converted[addresses] = {
                name: each if constant[name] else interpreter._implicit_cvt(each) for name, each in given.items()
            }
        return self._converted[addresses]


@lru_cache(256)
def _parameters(function: FunctionType) -> dict[str, bool]:
    """Returns for each parameter whether it is a constexpr."""
    return {name: "constexpr" in str(each.annotation) for name, each in inspect.signature(function).parameters.items()}


def _described(memory: VirtualMemory, value: Any) -> KernelValue | None:
    value = value.value if isinstance(value, tl.constexpr) else value
    if type(value) in (bool, int, float):
        return KernelValue({bool: "int1", int: "int32", float: "fp32"}[type(value)], np.array(value), constant=True)
    if not (isinstance(value, tl.tensor) and type(value.handle) is Handle):
        return None
    data = value.handle.data if value.type.is_block() else value.handle.data.reshape(())
    if not value.dtype.is_ptr():
        return KernelValue(value.dtype.name, data)
    slot, offsets = memory.locate(data, interpreter._get_np_dtype(value.handle.get_element_ty()))
    return KernelValue(f"*{value.dtype.element_ty.name}", offsets, slot)
