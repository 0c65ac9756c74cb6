"""The matrix products that Triton's interpreter lacks or gets wrong: in several passes, and with block scales."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton.interpreter.arithmetic import rounded, to_fp32
from kernelscope.engine.backends.triton.interpreter.builder import Handle
from kernelscope.engine.backends.virtual_memory import Array

TF32_MASK, _HALF_TF32_STEP = np.uint32(0xFFFFE000), np.uint32(0x1000)
_E2M1 = np.array([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)
_E8M0_BIAS, _E8M0_NAN = 127, 255


def _to_tf32(values: Array) -> Array:
    return ((values.view(np.uint32) + _HALF_TF32_STEP) & TF32_MASK).view(np.float32)


def _to_bf16(values: Array) -> Array:
    result: Array = to_fp32(rounded(values, tl.bfloat16)).data
    return result


# Each operand is split into this many parts of a narrow format.
_SPLITS: dict[Any, tuple[int, Callable[[Array], Array]]] = {
    ir.INPUT_PRECISION.TF32x3: (2, _to_tf32),
    ir.INPUT_PRECISION.BF16x3: (2, _to_bf16),
    ir.INPUT_PRECISION.BF16x6: (3, _to_bf16),
}


def _parts(values: Array, count: int, narrow: Callable[[Array], Array]) -> list[Array]:
    parts = []
    for _ in range(count):
        parts.append(np.where(np.isnan(values), values, narrow(values)))
        values = values - parts[-1]
    return parts


def _dot(original: Any, builder: Any, a: Any, b: Any, accumulator: Any, precision: Any, *rest: Any) -> Any:
    if precision in _SPLITS and a.dtype.scalar.is_fp32():
        count, narrow = _SPLITS[precision]
        left, right = (_parts(each.data, count, narrow) for each in (a, b))
        small = sum(left[i] @ right[j] for i in range(count) for j in range(count - i) if i + j)
        # What is left of an infinite operand is NaN, which the compiler drops too.
        return Handle(left[0] @ right[0] + np.where(np.isnan(small), 0, small) + accumulator.data, tl.float32)
    result = original(builder, to_fp32(a), to_fp32(b), to_fp32(accumulator), precision, *rest)
    return result if result.dtype == accumulator.dtype.scalar else rounded(result.data, accumulator.dtype)


def _scaled(operand: Any, scale: Any, kind: Any, along_k: bool, is_right: bool) -> Array:
    """Returns an operand's values, with K as the last axis."""
    values: Array = to_fp32(operand).data.swapaxes(-1, -2) if is_right else to_fp32(operand).data
    if kind == ir.ScaleDotElemTypeTY.E2M1:
        packed = (values if along_k else values.swapaxes(-1, -2)).astype(np.uint8)
        values = _E2M1[np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)]
        values = values if along_k else values.swapaxes(-1, -2)
    if scale is None:
        return values.astype(np.float64)
    factors = to_fp32(scale).data
    if factors.dtype.kind != "f":
        exponents = factors.astype(np.uint8).astype(np.int32)
        factors = np.where(exponents == _E8M0_NAN, np.nan, np.ldexp(1.0, exponents - _E8M0_BIAS))
    scaled: Array = values.astype(np.float64) * factors.repeat(values.shape[-1] // factors.shape[-1], -1)
    return scaled


def _dot_scaled(builder: Any, *arguments: Any) -> Any:
    a, a_scale, a_kind, b, b_scale, b_kind, _fast_math, a_along_k, b_along_k, accumulator = arguments
    left, right = _scaled(a, a_scale, a_kind, a_along_k, False), _scaled(b, b_scale, b_kind, b_along_k, True)
    return Handle((left @ right.swapaxes(-1, -2) + accumulator.data).astype(np.float32), tl.float32)


class _Format(str):
    """The name of a format, which Triton 3.6 reads as if it were a constexpr."""

    @property
    def value(self) -> str:
        return str(self)


def _with_formats(original: Any, *arguments: Any) -> Any:
    return original(*(_Format(each) if isinstance(each, str) else each for each in arguments))


def install(hooks: Hooks) -> None:
    hooks.wrap(interpreter.InterpreterBuilder, "create_dot", _dot)
    hooks.wrap(TritonSemantic, "dot_scaled", _with_formats)
    hooks.set(interpreter.InterpreterBuilder, "create_dot_scaled", _dot_scaled)
