"""Corrects the interpreter's arithmetic.

As shipped it does bf16 and fp8 arithmetic on their raw bits. Each patch decodes to fp32, computes, and rounds once.
selftest.py proves the result before any kernel is trusted to it.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton.interpreter.small_floats import SmallFloat
from kernelscope.engine.isolation.cuda_emulation import not_emulated

Handle = interpreter.TensorHandle
Builder = interpreter.InterpreterBuilder
_SMALL_FLOATS = {
    tl.bfloat16.name: SmallFloat(torch.bfloat16),
    tl.float8e4nv.name: SmallFloat(torch.float8_e4m3fn),
    tl.float8e5.name: SmallFloat(torch.float8_e5m2),
}
_numpy_dtypes: dict[str, Any] = {}


def _small_float(dtype: Any) -> SmallFloat | None:
    return _SMALL_FLOATS.get(dtype.scalar.name)


def _to_fp32(handle: Any) -> Any:
    small = _small_float(handle.dtype) if isinstance(handle, Handle) else None
    # The interpreter labels a comparison's result with its operands' type, so the label alone is not enough.
    if small and handle.data.dtype == small.storage:
        return Handle(small.decode(handle.data), tl.float32)
    return handle


def _round(data: Any, dtype: Any, toward_zero: bool = False) -> Any:
    return Handle(_SMALL_FLOATS[dtype.scalar.name].encode(data, toward_zero), dtype.scalar)


def _elementwise(original: Any, builder: Any, first: Any, *rest: Any) -> Any:
    decoded = _to_fp32(first)
    result = original(builder, first, *rest) if decoded is first else original(builder, decoded, *map(_to_fp32, rest))
    if result.data.dtype == np.bool_:  # Otherwise a scalar comparison, once broadcast, would be no valid mask.
        return Handle(result.data, tl.int1)
    return result if decoded is first else _round(result.data, first.dtype)


def _fma(original: Any, builder: Any, x: Any, y: Any, z: Any) -> Any:
    if not _small_float(z.dtype):
        return original(builder, x, y, z)
    return _round(_to_fp32(x).data.astype(np.float64) * _to_fp32(y).data + _to_fp32(z).data, z.dtype)


def _cast(original: Any, builder: Any, source: Any, dtype: Any) -> Any:
    source = _to_fp32(source)
    return _round(source.data, dtype) if _small_float(dtype) else original(builder, source, dtype)


def _convert(original: Any, builder: Any, source: Any, dtype: Any, rounding: Any) -> Any:
    if _small_float(dtype):
        return _round(_to_fp32(source).data, dtype, toward_zero=rounding == ir.ROUNDING_MODE.RTZ)
    return (
        builder.cast_impl(source, dtype) if _small_float(source.dtype) else original(builder, source, dtype, rounding)
    )


def _dot(original: Any, builder: Any, a: Any, b: Any, accumulator: Any, *rest: Any) -> Any:
    result = original(builder, _to_fp32(a), _to_fp32(b), _to_fp32(accumulator), *rest)
    return _round(result.data, accumulator.dtype) if _small_float(accumulator.dtype) else result


def _atomic(original: Any, builder: Any, op: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
    small = _small_float(values.dtype)
    if not small or op != ir.ATOMIC_OP.FADD:
        return original(builder, op, pointers, values, mask, *rest)
    before = np.zeros(pointers.data.shape, small.storage)
    memory = interpreter._interpreter
    # One at a time, since several lanes may add to the same address.
    for index in zip(*np.nonzero(np.broadcast_to(mask.data, before.shape)), strict=True):
        address, active = np.array([pointers.data[index]]), np.ones(1, np.bool_)
        old = memory.load(address, active, np.zeros(1, small.storage), small.storage)
        memory.store(address, small.encode(small.decode(old) + small.decode(values.data[index])), active)
        before[index] = old[0]
    return Handle(before, values.dtype.scalar)


def _fold(original: Any, ops: Any, tensor: Any, *rest: Any, **named: Any) -> Any:
    """Does in fp32 a reduction or scan that the interpreter hands straight to NumPy."""
    if not _small_float(tensor.dtype):
        return original(ops, tensor, *rest, **named)

    def round_back(result: Any) -> Any:
        if result.dtype != tl.float32:  # It is the index from argmax.
            return result
        shape = result.type.with_element_ty(tensor.dtype) if result.type.is_block() else tensor.dtype
        return tl.tensor(_round(result.handle.data, tensor.dtype), shape)

    results = original(ops, ops.to_tensor(_to_fp32(tensor.handle).data, tl.float32), *rest, **named)
    return type(results)(map(round_back, results)) if isinstance(results, list | tuple) else round_back(results)


def _argument(original: Any, value: Any) -> Any:
    if isinstance(value, bool):
        return tl.tensor(Handle(np.array([value]), tl.int1), tl.int1)
    if isinstance(value, float):  # A GPU gets it as fp32.
        return tl.tensor(Handle(np.array([value], np.float32), tl.float32), tl.float32)
    return original(value)


def _tensor_methods(original: Any, tensor: Any, scope: Any) -> None:
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))  # Loop bounds need it.


def _constant(dtype: Any, value: float) -> Any:
    return _round(np.array([value]), dtype)


def _numpy_dtype(original: Any, dtype: Any) -> Any:
    """Remembers what the interpreter looks up for each value, in a table that it builds each time."""
    if (name := dtype.scalar.name) not in _numpy_dtypes:
        _numpy_dtypes[name] = original(dtype)
    return _numpy_dtypes[name]


def install(hooks: Hooks) -> None:
    for name in ("binary_op", "unary_op", "create_clampf"):
        hooks.wrap(Builder, name, _elementwise)
    hooks.set(Builder, "create_inline_asm", lambda *_: not_emulated("Inline assembly"))
    hooks.set(Builder, "create_extern_elementwise", lambda *_: not_emulated("An external function"))
    hooks.wrap(Builder, "create_fma", _fma)
    hooks.wrap(Builder, "cast_impl", _cast)
    hooks.wrap(Builder, "create_fp_to_fp", _convert)
    hooks.wrap(Builder, "create_dot", _dot)
    hooks.wrap(Builder, "create_atomic_rmw", _atomic)
    for name in _SMALL_FLOATS:
        hooks.set(Builder, f"get_{name}", staticmethod(partial(_constant, tl.dtype(name))))
    hooks.set(Builder, "create_maxnumf", lambda builder, a, b: builder.binary_op(a, b, np.fmax))
    hooks.set(Builder, "create_minnumf", lambda builder, a, b: builder.binary_op(a, b, np.fmin))
    for name in ("sum", "min_max"):
        hooks.wrap(interpreter.ReduceOps, name, _fold)
    for name in ("cumsum", "cumprod"):
        hooks.wrap(interpreter.ScanOps, name, _fold)
    hooks.wrap(interpreter, "_get_np_dtype", _numpy_dtype)
    hooks.wrap(interpreter, "_implicit_cvt", _argument)
    hooks.wrap(interpreter, "_patch_lang_tensor", _tensor_methods)
