"""Reductions and scans in a tree, as a GPU does them. Triton's interpreter takes one element after another.

In 16 bits the order decides the verdict: a running sum loses about as many bits as its length has, and a tree few.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton.interpreter.arithmetic import rounded, to_fp32
from kernelscope.engine.backends.triton.interpreter.builder import Handle
from kernelscope.engine.backends.triton.interpreter.statements import AmbiguousCondition
from kernelscope.engine.backends.virtual_memory import Array

Combine = Callable[[list[Array], list[Array]], list[Array]]


def _reduced(ops: Any, combine: Combine, arrays: list[Array]) -> list[Array]:
    """Combines neighbours until one is left. Every length is a power of two."""
    rank = arrays[0].ndim
    arrays = [each.reshape(-1) if ops.axis is None else np.moveaxis(each, ops.axis, -1) for each in arrays]
    while arrays[0].shape[-1] > 1:
        arrays = combine([each[..., ::2] for each in arrays], [each[..., 1::2] for each in arrays])
    axes = tuple(range(rank)) if ops.axis is None else ops.axis
    return [np.expand_dims(each[..., 0], axes) if ops.keep_dims else each[..., 0] for each in arrays]


def _scanned(ops: Any, combine: Combine, arrays: list[Array]) -> list[Array]:
    """Combines each element with the one that is 1, 2, 4 and so on before it, as the lanes of a warp do."""
    arrays, distance = [np.moveaxis(each, ops.axis, -1) for each in arrays], 1
    positions = np.arange(arrays[0].shape[-1])
    while distance < len(positions):
        combined = combine([np.roll(each, distance, -1) for each in arrays], arrays)
        arrays = [np.where(positions < distance, *pair) for pair in zip(arrays, combined, strict=True)]
        distance *= 2
    return [np.ascontiguousarray(np.moveaxis(each, -1, ops.axis)) for each in arrays]


def _in_16_bits(fold: Any, op: Any, original: Any, ops: Any, tensor: Any) -> Any:
    """Rounds each partial result. A float64 run names in `rounds_to` the dtype whose rounding it puts back."""
    dtype = getattr(ops, "rounds_to", tensor.dtype)
    if not (dtype.is_floating() and dtype.primitive_bitwidth <= 16):
        return original(ops, tensor)

    def combine(left: list[Array], right: list[Array]) -> list[Array]:
        return [to_fp32(rounded(op(left[0], right[0]), dtype)).data.astype(np.float64)]

    (values,) = fold(ops, combine, [to_fp32(tensor.handle).data.astype(np.float64)])
    result = ops.to_tensor(rounded(values, tensor.dtype).data, tensor.dtype)
    return result if fold is _reduced else [result]


def _with_own_function(fold: Any, original: Any, ops: Any, tensors: Any) -> Any:
    """Calls a function that combines scalars on whole blocks, unless it branches on their values."""
    dtypes = [each.dtype for each in tensors]

    def combine(left: list[Array], right: list[Array]) -> list[Array]:
        results = ops.combine_fn(*map(ops.to_tensor, left, dtypes), *map(ops.to_tensor, right, dtypes))
        results = results if isinstance(results, tuple | tl.tuple) else (results,)
        made = map(interpreter.interpreter_semantic.to_tensor, results)
        return [np.broadcast_to(each.handle.data, left[0].shape) for each in made]

    def lane_by_lane(left: list[Array], right: list[Array]) -> list[Array]:
        pairs = zip(*(each.reshape(-1, 1) for each in (*left, *right)), strict=True)
        lanes = [combine(list(pair[: len(left)]), list(pair[len(left) :])) for pair in pairs]
        return [np.concatenate(each).reshape(left[0].shape) for each in zip(*lanes, strict=True)]

    arrays = [each.handle.data for each in tensors]
    try:
        results = fold(ops, combine, arrays)
    except AmbiguousCondition:
        results = fold(ops, lane_by_lane, arrays)
    return list(map(ops.to_tensor, results, dtypes))


def _extreme(original: Any, ops: Any, tensor: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
    decoded = to_fp32(tensor.handle)
    index_op = idx_reduce_op and partial(_position, idx_reduce_op)
    if decoded is tensor.handle:
        return original(ops, tensor, val_reduce_op, index_op)
    results = original(ops, ops.to_tensor(decoded.data, tl.float32), val_reduce_op, index_op)
    value = results[0] if index_op else results
    value = tl.tensor(
        Handle(rounded(value.handle.data, tensor.dtype).data, tensor.dtype),
        value.type.with_element_ty(tensor.dtype) if value.type.is_block() else tensor.dtype,
    )
    return (value, results[1]) if index_op else value


def _position(op: Any, data: Array, axis: int | None, keepdims: bool) -> Any:
    """A row of nothing but NaN has an index too, where NumPy would raise."""
    if data.dtype.kind == "f":
        data = np.where(np.isnan(data).all(axis, keepdims=True), 0, data)
    return op(data, axis=axis, keepdims=keepdims)


def install(hooks: Hooks) -> None:
    hooks.wrap(interpreter.ReduceOps, "sum", partial(_in_16_bits, _reduced, np.add))
    hooks.wrap(interpreter.ScanOps, "cumsum", partial(_in_16_bits, _scanned, np.add))
    hooks.wrap(interpreter.ScanOps, "cumprod", partial(_in_16_bits, _scanned, np.multiply))
    hooks.wrap(interpreter.ReduceOps, "generic_reduce", partial(_with_own_function, _reduced))
    hooks.wrap(interpreter.ScanOps, "generic_scan", partial(_with_own_function, _scanned))
    hooks.wrap(interpreter.ReduceOps, "min_max", _extreme)
