"""Puts the builder's ops on a tape, each with its rule for adjoints.

Only dependence is wanted of them. So rounding and the arithmetic of integers pass an adjoint on as it is, where the
derivative would be zero.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kernelscope.engine.backends.program_tape import Node, ProgramTape
from kernelscope.engine.backends.triton.interpreter.builder import Handle
from kernelscope.engine.backends.virtual_memory import Array

_STEP = 1e-6  # relative, of a finite difference


def _named(names: str, rule: Any) -> dict[str, Any]:
    return {f"create_{name}": rule for name in names.split()}


# The partial derivatives of elementwise ops, from the result and the operands.
_PARTIALS: dict[str, Callable[..., Sequence[Any]]] = {
    **_named("fadd add or xor", lambda y, a, b: (1, 1)),
    **_named("fsub sub", lambda y, a, b: (1, -1)),
    **_named("fmul mul", lambda y, a, b: (b, a)),
    **_named("and", lambda y, a, b: (b != 0, a != 0)),
    **_named("fdiv precise_divf approx_divf", lambda y, a, b: (1 / b, -y / b)),
    **_named("frem srem urem sdiv udiv shl lshr ashr", lambda y, a, b: (1, 0)),
    **_named("minsi minui minimumf minnumf maxsi maxui maximumf maxnumf", lambda y, a, b: (y == a, y != a)),
    **_named("clampf", lambda y, x, low, high: (y == x, (y != x) & (y == low), (y != x) & (y == high))),
    **_named("select", lambda y, condition, a, b: (0, condition, ~condition.astype(bool))),
    **_named("fma", lambda y, a, b, c: (b, a, 1)),
    **_named("fneg", lambda y, x: (-1,)),
    **_named("fabs iabs", lambda y, x: (np.sign(x),)),
    **_named("floor ceil", lambda y, x: (1,)),
    **_named("exp", lambda y, x: (y,)),
    **_named("exp2", lambda y, x: (y * math.log(2),)),
    **_named("log", lambda y, x: (1 / x,)),
    **_named("log2", lambda y, x: (1 / (x * math.log(2)),)),
    **_named("sqrt precise_sqrt", lambda y, x: (0.5 / y,)),
    **_named("rsqrt", lambda y, x: (-0.5 * y / x,)),
    **_named("sin", lambda y, x: (np.cos(x),)),
    **_named("cos", lambda y, x: (-np.sin(x),)),
    **_named("erf", lambda y, x: (np.exp(-x * x) * 2 / math.sqrt(math.pi),)),
}
_CASTS = _named("si_to_fp ui_to_fp fp_to_si fp_to_ui fp_ext fp_trunc int_cast fp_to_fp bitcast", None)
_BROADCASTS = _named("splat broadcast", None)
_RESHAPES = _named("reshape expand_dims unsplat", None)
_SHUFFLES = _named("trans cat join split gather", None)


def node_of(handle: Any) -> Node | None:
    return getattr(handle, "node", None)


def note(tape: ProgramTape, site: Any, name: str, op: Callable[..., Any], given: Sequence[Any], result: Any) -> None:
    """Adds a node for each result of an op, if an operand has one."""
    handles = [each for each in given if type(each) is Handle]
    operands = [node_of(each) for each in handles]
    if not any(operands):
        return
    values = [each.data for each in handles]
    for position, made in enumerate(result if isinstance(result, tuple) else (result,)):
        if type(made) is not Handle or made.data.dtype == np.bool_ or any(made is each for each in handles):
            continue
        kind = "select" if name == "create_select" else "compute"
        if name in _PARTIALS:
            pullback = partial(_elementwise, _PARTIALS[name], made.data, values)
        elif name in _CASTS or name in _BROADCASTS:
            kind, pullback = "move", partial(_elementwise, lambda y, x: (1,), made.data, values)
        elif name in _RESHAPES:
            kind, pullback = "move", partial(_reshaped, values[0].shape)
        elif name in _SHUFFLES:
            kind, pullback = "move", partial(_shuffled, name, op, given, position)
        elif name == "create_dot":
            pullback = partial(_product, *values)
        elif name == "create_fold":
            pullback = partial(_folded, given[1], made.data, values)
        elif name == "create_external":
            pullback = partial(_elementwise, partial(_differences, given[0], handles), made.data, values)
        else:
            continue
        made.node = Node(kind, site, made.data, operands, pullback)
        tape.nodes.append(made.node)


def _times(adjoint: Array, factor: Any) -> Array:
    """Multiplies, such that zero times anything is zero, and a NaN only passes the dependence on."""
    product = adjoint * factor
    return product if np.isfinite(product).all() else np.where(np.isfinite(product), product, adjoint)


def _summed_to(adjoint: Array, shape: tuple[int, ...]) -> Array:
    if adjoint.size == math.prod(shape):
        return adjoint.reshape(shape)
    padded = (1,) * (adjoint.ndim - len(shape)) + shape
    summed: Array = adjoint.sum(tuple(axis for axis, length in enumerate(padded) if length == 1))
    return summed.reshape(shape)


def _elementwise(rule: Any, result: Array, values: list[Array], adjoint: Array) -> list[Array]:
    partials = rule(result, *values)
    return [_summed_to(_times(adjoint, each), value.shape) for each, value in zip(partials, values, strict=True)]


def _reshaped(shape: tuple[int, ...], adjoint: Array) -> list[Array]:
    return [adjoint.reshape(shape)]


def _shuffled(name: str, op: Any, given: Sequence[Any], position: int, adjoint: Array) -> list[Array]:
    """Finds where each lane came from by doing the op again on the lanes' numbers."""
    moved = [each for each in given if type(each) is Handle][: 1 if name == "create_gather" else None]
    ends = np.cumsum([each.data.size for each in moved])
    numbered = [
        Handle(np.arange(end - each.data.size, end).reshape(each.data.shape), tl.int64)
        for each, end in zip(moved, ends, strict=True)
    ]
    result = op(*numbered, *given[len(moved) :])
    origins = (result[position] if isinstance(result, tuple) else result).data
    parts = np.split(np.bincount(origins.ravel(), adjoint.ravel(), ends[-1]), ends[:-1])
    return [part.reshape(each.data.shape) for part, each in zip(parts, moved, strict=True)]


def _product(a: Array, b: Array, accumulator: Array, adjoint: Array) -> list[Array]:
    a, b = (np.nan_to_num(each.astype(np.float64), nan=1, posinf=1, neginf=1) for each in (a, b))
    return [adjoint @ b.swapaxes(-1, -2), a.swapaxes(-1, -2) @ adjoint, adjoint]


def _folded(ops: Any, result: Array, values: list[Array], adjoint: Array) -> list[Array]:
    first = values[0]
    if isinstance(ops, interpreter.ScanOps):
        later = np.flip(np.flip(adjoint, ops.axis).cumsum(ops.axis), ops.axis)
        return [adjoint.cumsum(ops.axis) if ops.reverse else later] * len(values)
    shape = [1 if ops.axis is None or axis == ops.axis % first.ndim else n for axis, n in enumerate(first.shape)]
    spread, name = np.broadcast_to(adjoint.reshape(shape), first.shape), ops.combine_fn.fn.__name__
    if ("max" in name or "min" in name) and result.dtype == first.dtype:
        return [spread * (first == result.reshape(shape))]
    return [spread] * len(values)


def _differences(function: Any, handles: list[Any], result: Array, *values: Array) -> list[Any]:
    partials: list[Any] = []
    for position, value in enumerate(values):
        if value.dtype != np.float64 or result.dtype != np.float64:
            partials.append(1)
            continue
        step = _STEP * np.maximum(np.abs(value), _STEP)
        moved = [*handles[:position], Handle(value + step, tl.float64), *handles[position + 1 :]]
        slope = (function(*moved).data - result) / step
        partials.append(np.where(slope == 0, 1, slope))
    return partials
