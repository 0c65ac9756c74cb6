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
from kernelscope.engine.backends.triton.interpreter.builder import Handle
from kernelscope.engine.backends.triton.interpreter.small_floats import SmallFloat
from kernelscope.engine.isolation.cuda_emulation import not_emulated

_SMALL_FLOATS = {
    tl.bfloat16.name: SmallFloat(torch.bfloat16),
    tl.float8e4nv.name: SmallFloat(torch.float8_e4m3fn),
    tl.float8e5.name: SmallFloat(torch.float8_e5m2),
}
_numpy_dtypes: dict[str, Any] = {}


def _small_float(dtype: Any) -> SmallFloat | None:
    return _SMALL_FLOATS.get(dtype.scalar.name)


def to_fp32(handle: Any) -> Any:
    small = _small_float(handle.dtype) if isinstance(handle, Handle) else None
    # The interpreter labels a comparison's result with its operands' type, so the label alone is not enough.
    if small and handle.data.dtype == small.storage:
        return Handle(small.decode(handle.data), tl.float32)
    return handle


def rounded(data: Any, dtype: Any, toward_zero: bool = False) -> Any:
    """Returns a handle of any float dtype."""
    if small := _small_float(dtype):
        return Handle(small.encode(data, toward_zero), dtype.scalar)
    nearest = np.asarray(data).astype(interpreter._get_np_dtype(dtype))
    if toward_zero:
        nearest = np.where(np.abs(nearest) > np.abs(data), np.nextafter(nearest, nearest.dtype.type(0)), nearest)
    return Handle(nearest, dtype.scalar)


def _binary(original: Any, builder: Any, a: Any, b: Any, op: Any) -> Any:
    if op in (np.add, np.subtract) and a.data.dtype == np.bool_ == b.data.dtype:  # One bit wraps round too.
        op = np.bitwise_xor
    return _elementwise(original, builder, a, b, op)


def _clamp(original: Any, builder: Any, x: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
    if propagate_nan == ir.PROPAGATE_NAN.NONE:
        return builder.binary_op(builder.binary_op(x, low, np.fmax), high, np.fmin)
    return _elementwise(original, builder, x, low, high, propagate_nan)


def _elementwise(original: Any, builder: Any, first: Any, *rest: Any) -> Any:
    decoded = to_fp32(first)
    result = original(builder, first, *rest) if decoded is first else original(builder, decoded, *map(to_fp32, rest))
    if result.data.dtype == np.bool_:  # Otherwise a scalar comparison, once broadcast, would be no valid mask.
        return Handle(result.data, tl.int1)
    return result if decoded is first else rounded(result.data, first.dtype)


def _fma(original: Any, builder: Any, x: Any, y: Any, z: Any) -> Any:
    if z.data.dtype == np.float64:
        return original(builder, x, y, z)
    return rounded(to_fp32(x).data.astype(np.float64) * to_fp32(y).data + to_fp32(z).data, z.dtype)


def _cast(original: Any, builder: Any, source: Any, dtype: Any) -> Any:
    source = to_fp32(source)
    if source.data.dtype.kind == "f" and dtype.scalar.is_int() and dtype.scalar.primitive_bitwidth >= 32:
        return Handle(_saturated(source.data, interpreter._get_np_dtype(dtype)), dtype.scalar)
    return rounded(source.data, dtype) if _small_float(dtype) else original(builder, source, dtype)


def _saturated(values: Any, integers: Any) -> Any:
    """Converts as a GPU does, where a CPU gives the least integer for all that is out of range."""
    values, limits = values.astype(np.float64), np.iinfo(integers)
    inside = np.maximum(np.where(np.isnan(values), 0, values), limits.min).astype(integers)
    return np.where(values >= float(limits.max), integers.type(limits.max), inside)


def _convert(original: Any, builder: Any, source: Any, dtype: Any, rounding: Any) -> Any:
    if any(each.is_fp8() and not _small_float(each) for each in (source.dtype.scalar, dtype.scalar)):
        return original(builder, source, dtype, rounding)
    return rounded(to_fp32(source).data, dtype, toward_zero=rounding == ir.ROUNDING_MODE.RTZ)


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


def _tensor_methods(original: Any, tensor: Any, scope: Any) -> None:
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))  # Loop bounds need it.


def _constant(dtype: Any, value: float) -> Any:
    return rounded(np.array([value]), dtype)


def _numpy_dtype(original: Any, dtype: Any) -> Any:
    """Remembers what the interpreter looks up for each value, in a table that it builds each time."""
    if (name := dtype.scalar.name) not in _numpy_dtypes:
        _numpy_dtypes[name] = original(dtype)
    return _numpy_dtypes[name]


def install(hooks: Hooks) -> None:
    owner = interpreter.InterpreterBuilder
    hooks.wrap(owner, "binary_op", _binary)
    hooks.wrap(owner, "unary_op", _elementwise)
    hooks.wrap(owner, "create_clampf", _clamp)
    hooks.set(owner, "create_inline_asm", lambda *_: not_emulated("Inline assembly"))
    hooks.set(owner, "create_extern_elementwise", lambda *_: not_emulated("An external function"))
    hooks.wrap(owner, "create_fma", _fma)
    hooks.wrap(owner, "cast_impl", _cast)
    hooks.wrap(owner, "create_fp_to_fp", _convert)
    hooks.wrap(owner, "create_atomic_rmw", _atomic)
    for name in _SMALL_FLOATS:
        hooks.set(owner, f"get_{name}", staticmethod(partial(_constant, tl.dtype(name))))
    hooks.set(owner, "create_maxnumf", lambda builder, a, b: builder.binary_op(a, b, np.fmax))
    hooks.set(owner, "create_minnumf", lambda builder, a, b: builder.binary_op(a, b, np.fmin))
    hooks.wrap(interpreter, "_get_np_dtype", _numpy_dtype)
    hooks.wrap(interpreter, "_patch_lang_tensor", _tensor_methods)
