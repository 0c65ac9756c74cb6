"""The metrics of one element in Triton, in fp64, as errors.py defines them. Launch with fused multiply-add off."""

import struct

import torch
import triton
import triton.language as tl

from kernelscope.engine.compare.cells import JUST_OVER, LARGEST_RATIO, LIMIT_FLOOR, RELATIVE_FLOOR
from kernelscope.engine.compare.errors import judging_dtype, spacing
from kernelscope.schema.rules import Limit

INF = tl.constexpr(float("inf"))


def limit_bits(limit: Limit, by_noise: bool) -> tuple[int, int]:
    """Returns the atol, and the factor on the size or the noise, as 64 bits each. Triton would cut a float to fp32."""
    return struct.unpack("qq", struct.pack("dd", limit.atol, limit.noise if by_noise else limit.rtol))


def dtype_constants(expected: torch.dtype, actual: torch.dtype) -> dict[str, object]:
    eps, tiny = spacing(expected, actual)
    judged_in = tl.float32 if judging_dtype(expected, actual) == torch.float32 else tl.float64
    return {"JUDGED_IN": judged_in, "EPS": eps, "TINY": tiny}


@triton.jit
def from_bits(bits: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return bits.to(tl.int64).to(tl.float64, bitcast=True).to(DTYPE)


@triton.jit
def fp64(value: tl.constexpr) -> tl.tensor:
    """Returns a constant in fp64. A plain literal would be cut to fp32."""
    return tl.full((), value, tl.float64)


@triton.jit
def allowed_error(
    scaled: tl.tensor, noise_ptr: tl.tensor, offsets: tl.tensor, inside: tl.tensor, atol: tl.tensor, rtol: tl.tensor
) -> tl.tensor:
    """Returns the limit, in the dtype of `rtol`. That multiplies the noise if there is any, and else `scaled`."""
    if noise_ptr is not None:
        allowed = tl.load(noise_ptr + offsets, inside, 0.0).to(rtol.dtype) * rtol
    else:
        allowed = tl.abs(scaled).to(rtol.dtype) * rtol + atol
    return allowed


@triton.jit
def difference(expected: tl.tensor, actual: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns actual minus expected, which is 0 for matching NaNs or infinities, and whether both are finite."""
    same = (expected == actual) | ((expected != expected) & (actual != actual))
    return tl.where(same, 0.0, actual - expected), (tl.abs(expected) < INF) & (tl.abs(actual) < INF)


@triton.jit
def measures(
    error: tl.tensor,
    finite: tl.tensor,
    expected: tl.tensor,
    allowed: tl.tensor,
    EPS: tl.constexpr,
    TINY: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Returns whether it is a mismatch, the error over its limit, the relative error, and the error in ULPs."""
    past = tl.where(finite, error.to(allowed.dtype) > allowed, ~(error == 0))
    ratio = error / (allowed.to(tl.float64) + fp64(LIMIT_FLOOR))
    ratio = tl.where(ratio == ratio, ratio, 0.0)
    over = tl.minimum(tl.maximum(ratio, fp64(JUST_OVER)), fp64(LARGEST_RATIO))
    ratio = tl.where(past, over, tl.minimum(ratio, fp64(1.0)))
    relative = error / (tl.abs(expected) + fp64(RELATIVE_FLOOR))
    if EPS == 0:
        ulp = error
    else:
        exponent = tl.maximum(tl.abs(expected), fp64(TINY)).to(tl.int64, bitcast=True) & 0x7FF0000000000000
        ulp = error / exponent.to(tl.float64, bitcast=True) * fp64(1 / EPS)
    return past, tl.where(finite, ratio, error), tl.where(finite, relative, error), tl.where(finite, ulp, error)
