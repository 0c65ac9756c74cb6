"""Python's own syntax as Triton's code generator reads it. The rewritten source of a kernel calls these."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kernelscope.engine.backends.triton.interpreter.builder import quick_handle

_INT32 = range(-(2**31), 2**31)


class AmbiguousCondition(ValueError):
    """A block stands where one truth value is needed."""


class FailedStaticAssertion(AssertionError):
    """An autotuner passes over a config that raises this."""


@dataclass
class Loop:
    began: float
    length: int
    done: int = 0


open_loops: list[Loop] = []  # outermost first


def assigned(value: Any) -> Any:
    """A number becomes a tensor when it is given a name, and so has a dtype from then on."""
    return value if type(value) is tl.tensor else interpreter.interpreter_semantic.to_tensor(value, False)


def unpacked(values: Any) -> Any:
    return tuple(map(unpacked, values)) if type(values) in (tuple, list, tl.tuple) else assigned(values)


def value_of(owner: Any) -> Any:
    """Reads `.value`. The interpreter holds a constexpr as the bare value."""
    return getattr(owner, "value", owner)


def condition(value: Any) -> bool:
    if type(value) is tl.tensor and value.handle.data.size > 1:
        raise AmbiguousCondition("Boolean value of Tensor with more than one value is ambiguous")
    return bool(value)


def chosen(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    value = then() if condition(test) else otherwise()
    return assigned(value) if type(test) is tl.tensor else value


def negated(value: Any) -> Any:
    return value.__not__() if _is_dynamic(value) else not value


def all_of(*operands: Callable[[], Any]) -> Any:
    return _combined(operands, False, "logical_and")


def any_of(*operands: Callable[[], Any]) -> Any:
    return _combined(operands, True, "logical_or")


def _combined(operands: tuple[Callable[[], Any], ...], decisive: bool, method: str) -> Any:
    """Only a constant cuts the evaluation short. Tensors are combined lane by lane."""
    tensors, value = [], None
    for operand in operands:
        if _is_dynamic(value := operand()):
            tensors.append(value)
        elif bool(value) is decisive:
            return value
    return reduce(lambda right, left: getattr(left, method)(right), reversed(tensors)) if tensors else value


def _is_dynamic(value: Any) -> bool:
    """An integer argument that is 1 is compiled as a constant. Other integers are refused, as by the compiler."""
    if type(value) is not tl.tensor:
        return False
    return bool(value.type.is_block() or value.dtype != tl.int32 or value.__index__() != 1)


def static_assert(cond: Any, msg: str = "") -> None:
    if not cond:
        raise FailedStaticAssertion(msg)


def counted(arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **__: Any) -> Iterator[Any]:
    """Counts in tensors, of the dtype to which the bounds are promoted."""
    bounds = (0, arg1) if arg2 is None else (arg1, arg2)
    bounds_and_step = (*bounds, 1 if step is None else step)
    dtype = reduce(interpreter.interpreter_semantic.integer_promote_impl, map(_dtype_of, bounds_and_step))
    indices, held = range(*bounds_and_step), interpreter._get_np_dtype(dtype)
    depth, loop = len(open_loops), Loop(time.monotonic(), len(indices))
    open_loops.append(loop)
    try:
        for index in indices:
            yield tl.tensor(quick_handle(np.array([index], held), dtype), dtype)
            loop.done += 1
    finally:
        if len(open_loops) > depth and open_loops[depth] is loop:  # A loop that raised may be closed much later.
            del open_loops[depth:]


def _dtype_of(bound: Any) -> Any:
    if type(bound) is not tl.tensor and int(value_of(bound)) in _INT32:
        return tl.int32
    return assigned(bound).dtype


def extreme(builtin: Any, *values: Any, **named: Any) -> Any:
    """Takes the minimum or maximum of each lane."""
    if not any(isinstance(each, tl.tensor) for each in values):
        return builtin(*values)
    return reduce(lambda a, b: (tl.minimum if builtin is min else tl.maximum)(a, b, **named), values)
