"""Mends the interpreter's arithmetic. Only this package touches Triton's private names.

As shipped it does bf16 and fp8 arithmetic on their raw bits. Each patch decodes to fp32, computes, and rounds once.
selftest.py proves the result before any kernel is trusted to it.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter

from kernelscope.engine.interpreter.narrow import NarrowFloat

Handle = interpreter.TensorHandle
Builder = interpreter.InterpreterBuilder
_NARROW = {
    tl.bfloat16.name: NarrowFloat(torch.bfloat16),
    tl.float8e4nv.name: NarrowFloat(torch.float8_e4m3fn),
    tl.float8e5.name: NarrowFloat(torch.float8_e5m2),
}


def _narrow(dtype: Any) -> NarrowFloat | None:
    return _NARROW.get(dtype.scalar.name)


def _widen(handle: Any) -> Any:
    narrow = _narrow(handle.dtype) if isinstance(handle, Handle) else None
    # The interpreter labels a comparison's result with its operands' type, so the label alone is not enough.
    if narrow and handle.data.dtype == narrow.storage:
        return Handle(narrow.decode(handle.data), tl.float32)
    return handle


def _round(data: Any, dtype: Any, toward_zero: bool = False) -> Any:
    return Handle(_NARROW[dtype.scalar.name].encode(data, toward_zero), dtype.scalar)


def _elementwise(original: Any, builder: Any, first: Any, *rest: Any) -> Any:
    wide = _widen(first)
    result = original(builder, first, *rest) if wide is first else original(builder, wide, *map(_widen, rest))
    if result.data.dtype == np.bool_:  # or a scalar comparison, once broadcast, would be no valid mask
        return Handle(result.data, tl.int1)
    return result if wide is first else _round(result.data, first.dtype)


def _fma(original: Any, builder: Any, x: Any, y: Any, z: Any) -> Any:
    if not _narrow(z.dtype):
        return original(builder, x, y, z)
    return _round(_widen(x).data.astype(np.float64) * _widen(y).data + _widen(z).data, z.dtype)


def _cast(original: Any, builder: Any, source: Any, dtype: Any) -> Any:
    source = _widen(source)
    return _round(source.data, dtype) if _narrow(dtype) else original(builder, source, dtype)


def _convert(original: Any, builder: Any, source: Any, dtype: Any, rounding: Any) -> Any:
    if _narrow(dtype):
        return _round(_widen(source).data, dtype, toward_zero=rounding == ir.ROUNDING_MODE.RTZ)
    return builder.cast_impl(source, dtype) if _narrow(source.dtype) else original(builder, source, dtype, rounding)


def _dot(original: Any, builder: Any, a: Any, b: Any, accumulator: Any, *rest: Any) -> Any:
    result = original(builder, _widen(a), _widen(b), _widen(accumulator), *rest)
    return _round(result.data, accumulator.dtype) if _narrow(accumulator.dtype) else result


def _atomic(original: Any, builder: Any, op: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
    narrow = _narrow(values.dtype)
    if not narrow or op != ir.ATOMIC_OP.FADD:
        return original(builder, op, pointers, values, mask, *rest)
    before = np.zeros(pointers.data.shape, narrow.storage)
    memory = interpreter._interpreter
    # One at a time, since several lanes may add to the same address.
    for index in zip(*np.nonzero(np.broadcast_to(mask.data, before.shape)), strict=True):
        address, active = np.array([pointers.data[index]]), np.ones(1, np.bool_)
        old = memory.load(address, active, np.zeros(1, narrow.storage), narrow.storage)
        memory.store(address, narrow.encode(narrow.decode(old) + narrow.decode(values.data[index])), active)
        before[index] = old[0]
    return Handle(before, values.dtype.scalar)


def _fold(original: Any, ops: Any, tensor: Any, *rest: Any, **named: Any) -> Any:
    """A reduction or scan that the interpreter hands straight to NumPy."""
    if not _narrow(tensor.dtype):
        return original(ops, tensor, *rest, **named)

    def round_back(result: Any) -> Any:
        if result.dtype != tl.float32:  # the index from argmax
            return result
        shape = result.type.with_element_ty(tensor.dtype) if result.type.is_block() else tensor.dtype
        return tl.tensor(_round(result.handle.data, tensor.dtype), shape)

    results = original(ops, ops.to_tensor(_widen(tensor.handle).data, tl.float32), *rest, **named)
    return type(results)(map(round_back, results)) if isinstance(results, list | tuple) else round_back(results)


def _argument(original: Any, value: Any) -> Any:
    if isinstance(value, bool):
        return tl.tensor(Handle(np.array([value]), tl.int1), tl.int1)
    if isinstance(value, float):  # a GPU gets it as fp32
        return tl.tensor(Handle(np.array([value], np.float32), tl.float32), tl.float32)
    return original(value)


def _tensor_methods(original: Any, tensor: Any, scope: Any) -> None:
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))  # a loop bound


def wrap(owner: Any, name: str, patch: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **named: patch(original, *arguments, **named))


def _constant(dtype: Any, value: float) -> Any:
    return _round(np.array([value]), dtype)


@cache
def install() -> None:
    for name in ("binary_op", "unary_op", "create_clampf"):
        wrap(Builder, name, _elementwise)
    wrap(Builder, "create_fma", _fma)
    wrap(Builder, "cast_impl", _cast)
    wrap(Builder, "create_fp_to_fp", _convert)
    wrap(Builder, "create_dot", _dot)
    wrap(Builder, "create_atomic_rmw", _atomic)
    for name in _NARROW:
        setattr(Builder, f"get_{name}", staticmethod(partial(_constant, tl.dtype(name))))
    Builder.create_maxnumf = lambda builder, a, b: builder.binary_op(a, b, np.fmax)
    Builder.create_minnumf = lambda builder, a, b: builder.binary_op(a, b, np.fmin)
    for name in ("sum", "min_max"):
        wrap(interpreter.ReduceOps, name, _fold)
    for name in ("cumsum", "cumprod"):
        wrap(interpreter.ScanOps, name, _fold)
    wrap(interpreter, "_implicit_cvt", _argument)
    wrap(interpreter, "_patch_lang_tensor", _tensor_methods)


def watch_programs(watcher: Callable[[int, int], None]) -> None:
    """Calls `watcher(done, total)` before each program of every launch."""

    def set_grid_idx(original: Any, builder: Any, x: int, y: int, z: int) -> None:
        width, height, depth = builder.grid_dim
        watcher((x * height + y) * depth + z, width * height * depth)
        original(builder, x, y, z)

    wrap(Builder, "set_grid_idx", set_grid_idx)
