"""The comparison in fp64, for any dtype and any value. Launch with fused multiply-add off, as for the quick pass."""

import struct

import torch
import triton
import triton.language as tl

from kernelscope.engine.compare.cells import (
    FLAGGED,
    JUST_OVER,
    LARGEST_RATIO,
    LIMIT_FLOOR,
    MAXIMA,
    OFFSET,
    RATIO,
    RELATIVE_FLOOR,
    bounds,
    put,
)
from kernelscope.engine.compare.errors import judging_dtype, spacing

INF = tl.constexpr(float("inf"))


def as_bits(value: float) -> int:
    """Returns a float's 64 bits as an integer, since Triton would cut a float argument to fp32."""
    return int(struct.unpack("q", struct.pack("d", value))[0])


def dtype_constants(expected: torch.dtype, actual: torch.dtype) -> dict[str, object]:
    eps, tiny = spacing(expected, actual)
    judged_in = tl.float32 if judging_dtype(expected, actual) == torch.float32 else tl.float64
    return {"JUDGED_IN": judged_in, "EPS": eps, "TINY": tiny}


@triton.jit
def from_bits(bits: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return bits.to(tl.int64).to(tl.float64, bitcast=True).to(DTYPE)


@triton.jit
def _load(
    ptr: tl.tensor, table_ptr: tl.tensor, offsets: tl.tensor, inside: tl.tensor, BY_TABLE: tl.constexpr
) -> tl.tensor:
    values = tl.load(ptr + offsets, inside, 0)
    if BY_TABLE:  # fp8 comes as bytes, since not every GPU converts every kind of it.
        values = tl.load(table_ptr + values.to(tl.int32))
    return values


@triton.jit
def _high_half(integers: tl.tensor) -> tl.tensor:
    return (integers >> 32).to(tl.int64) if integers.dtype == tl.uint64 else integers.to(tl.int64) >> 32


@triton.jit
def fp64(value: tl.constexpr) -> tl.tensor:
    """Returns a constant in fp64. A plain literal would be cut to fp32."""
    return tl.full((), value, tl.float64)


@triton.jit
def ulps(error: tl.tensor, size: tl.tensor, EPS: tl.constexpr, TINY: tl.constexpr) -> tl.tensor:
    exponent = tl.maximum(size, fp64(TINY)).to(tl.int64, bitcast=True) & 0x7FF0000000000000
    return error / exponent.to(tl.float64, bitcast=True) * fp64(1 / EPS)


@triton.jit
def judged_ratio(error: tl.tensor, allowed: tl.tensor, past: tl.tensor) -> tl.tensor:
    ratio = error / (allowed.to(tl.float64) + fp64(LIMIT_FLOOR))
    ratio = tl.where(ratio == ratio, ratio, 0.0)
    over = tl.minimum(tl.maximum(ratio, fp64(JUST_OVER)), fp64(LARGEST_RATIO))
    return tl.where(past, over, tl.minimum(ratio, fp64(1.0)))


# It is not specialised, so that it compiles once for a pair of dtypes and not again for each new shape.
@triton.jit(
    do_not_specialize=[
        "rows",
        "columns",
        "cell_rows",
        "cell_columns",
        "atol_bits",
        "rtol_bits",
        "of_actual",
        "every_cell",
    ]
)
def careful_pass(
    expected_ptr: tl.tensor,
    actual_ptr: tl.tensor,
    expected_table_ptr: tl.tensor,
    actual_table_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    cell_rows: tl.tensor,
    cell_columns: tl.tensor,
    atol_bits: tl.int64,
    rtol_bits: tl.int64,
    of_actual: tl.tensor,
    every_cell: tl.tensor,
    EXPECTED_BY_TABLE: tl.constexpr,
    ACTUAL_BY_TABLE: tl.constexpr,
    JUDGED_IN: tl.constexpr,
    EPS: tl.constexpr,
    TINY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    if (every_cell != 0) | (tl.load(totals_ptr + FLAGGED * tl.num_programs(0) + tl.program_id(0)) != 0):
        first, height, width = bounds(tl.program_id(0), rows, columns, cell_rows, cell_columns)
        atol, rtol = from_bits(atol_bits, JUDGED_IN), from_bits(rtol_bits, JUDGED_IN)
        zeros = tl.zeros((BLOCK,), tl.float64)
        none = tl.zeros((BLOCK,), tl.int32)
        mismatched, nonfinite, nonfinite_mismatched = none, none, none
        expected_nan, expected_inf, actual_nan, actual_inf = none, none, none, none
        sum_error, sum_squared, sum_relative = zeros, zeros, zeros
        product, squared_expected, squared_actual = zeros, zeros, zeros
        max_error, max_ulp, max_expected, max_ratio = zeros, zeros, zeros, zeros
        worst_offset = tl.zeros((BLOCK,), tl.int64)

        for start in range(0, height * width, BLOCK):
            at = start + tl.arange(0, BLOCK)
            inside = at < height * width
            offsets = first + (at // width).to(tl.int64) * columns + at % width
            given_expected = _load(expected_ptr, expected_table_ptr, offsets, inside, EXPECTED_BY_TABLE)
            given_actual = _load(actual_ptr, actual_table_ptr, offsets, inside, ACTUAL_BY_TABLE)
            expected = given_expected.to(tl.float64)
            actual = given_actual.to(tl.float64)

            finite = (tl.abs(expected) < INF) & (tl.abs(actual) < INF)
            unmatched = ~(finite | (expected == actual) | ((expected != expected) & (actual != actual)))
            nonfinite += (~finite).to(tl.int32)
            nonfinite_mismatched += unmatched.to(tl.int32)
            expected_nan += (expected != expected).to(tl.int32)
            expected_inf += (tl.abs(expected) == INF).to(tl.int32)
            actual_nan += (actual != actual).to(tl.int32)
            actual_inf += (tl.abs(actual) == INF).to(tl.int32)
            expected = tl.where(finite, expected, 0.0)
            actual = tl.where(finite, actual, 0.0)
            size = tl.abs(expected)

            if EPS == 0:  # Integers are subtracted in halves, since fp64 cannot tell large ones apart.
                high = _high_half(given_actual) - _high_half(given_expected)
                low = (given_actual.to(tl.int64) & 0xFFFFFFFF) - (given_expected.to(tl.int64) & 0xFFFFFFFF)
                error = tl.abs(high.to(tl.float64) * 4294967296.0 + low.to(tl.float64))
                ulp = error
            else:
                error = tl.abs(actual - expected)
                ulp = ulps(error, size, EPS, TINY)
            relative = error / (size + fp64(RELATIVE_FLOOR))
            if noise_ptr is not None:
                allowed = tl.load(noise_ptr + offsets, inside, 0.0).to(JUDGED_IN) * rtol
            else:
                allowed = tl.where(of_actual != 0, tl.abs(actual), size).to(JUDGED_IN) * rtol + atol
            past = error.to(JUDGED_IN) > allowed
            ratio = tl.where(unmatched, fp64(INF), judged_ratio(error, allowed, past))

            mismatched += (past | unmatched).to(tl.int32)
            sum_error += error
            sum_squared += error * error
            sum_relative += relative
            product += expected * actual
            squared_expected += expected * expected
            squared_actual += actual * actual
            max_error = tl.maximum(max_error, error)
            max_ulp = tl.maximum(max_ulp, ulp)
            max_expected = tl.maximum(max_expected, size)
            worst_offset = tl.where(ratio > max_ratio, offsets, worst_offset)
            max_ratio = tl.maximum(max_ratio, ratio)

        sums = (sum_error, sum_squared, sum_relative, product, squared_expected, squared_actual)
        counts = (nonfinite, nonfinite_mismatched, expected_nan, expected_inf, actual_nan, actual_inf)
        maxima = (max_error, max_ulp, max_expected)
        put(totals_ptr, 0, tl.sum(mismatched))
        for i in tl.static_range(6):
            put(totals_ptr, 1 + i, tl.sum(sums[i]))
            put(totals_ptr, 7 + i, tl.sum(counts[i]))
        for i in tl.static_range(3):
            put(totals_ptr, MAXIMA + i, tl.max(maxima[i]))
        worst = tl.max(max_ratio)
        put(totals_ptr, RATIO, worst)
        put(totals_ptr, OFFSET, tl.min(tl.where(max_ratio == worst, worst_offset, 2**62)))
