"""The comparison in fp32, for ordinary values. Cells that turn out to hold others are flagged for the careful pass.

With 16-bit data this is bound by arithmetic and not by memory, so every instruction in the loop counts. Launch with
fused multiply-add off, so that the limit rounds as it does in errors.py.
"""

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
from kernelscope.engine.compare.elements import INF, allowed_error, from_bits

_LEAST = tl.constexpr(1e-37)


@triton.jit
def _reciprocal(x: tl.tensor, ON_GPU: tl.constexpr) -> tl.tensor:
    """Returns 1 / x, good to the last bit or so, in one instruction where a division takes several."""
    if ON_GPU:
        result = tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        result = 1 / x
    return result


@triton.jit
def _read(
    expected_ptr: tl.tensor,
    actual_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    atol: tl.tensor,
    rtol: tl.tensor,
    OF_ACTUAL: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Returns both values, the error and its limit in fp32, whether it is past that, and whether both are infinite.

    Lanes outside, and equal infinities such as a mask's, count as two zeros, which add nothing to any metric.
    """
    expected = tl.load(expected_ptr + offsets, inside, 0.0).to(rtol.dtype)
    actual = tl.load(actual_ptr + offsets, inside, 0.0).to(rtol.dtype)
    infinite = (expected == actual) & (tl.abs(expected) == INF)
    expected, actual = tl.where(infinite, 0.0, expected), tl.where(infinite, 0.0, actual)
    error = tl.abs(actual - expected)
    allowed = allowed_error(actual if OF_ACTUAL else expected, noise_ptr, offsets, inside, atol, rtol)
    past = error > allowed
    if rtol.dtype == tl.float64:  # An error that fp32 cannot hold must stay above zero, to have its cell flagged.
        error = tl.where((error > 0) & (error < _LEAST), _LEAST, error)
    return expected.to(tl.float32), actual.to(tl.float32), error.to(tl.float32), allowed.to(tl.float32), past, infinite


@triton.jit
def _clamped_ratio(ratio: tl.tensor, past: tl.tensor) -> tl.tensor:
    """Returns the ratio, made to lie above 1 exactly for a mismatch, however the reciprocal rounded."""
    return tl.where(past, tl.maximum(ratio, JUST_OVER), tl.minimum(ratio, 1.0))


@triton.jit(do_not_specialize=["atol_bits", "rtol_bits"])
def quick_pass(
    expected_ptr: tl.tensor,
    actual_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    cell_rows: tl.tensor,
    cell_columns: tl.tensor,
    atol_bits: tl.int64,
    rtol_bits: tl.int64,
    OF_ACTUAL: tl.constexpr,
    JUDGED_IN: tl.constexpr,
    EPS: tl.constexpr,
    TINY: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
    ON_GPU: tl.constexpr,
) -> None:
    first, height, width = bounds(tl.program_id(0), rows, columns, cell_rows, cell_columns)
    atol, rtol = from_bits(atol_bits, JUDGED_IN), from_bits(rtol_bits, JUDGED_IN)
    zeros = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.float32)
    mismatched, sum_error, sum_squared, sum_relative = zeros, zeros, zeros, zeros
    product, squared_expected, squared_actual, infinities = zeros, zeros, zeros, zeros
    max_error, max_ulp, max_expected, max_ratio = zeros, zeros, zeros, zeros

    # The inner loop runs the long way: along a flat cell, and down any other.
    FLAT: tl.constexpr = BLOCK_ROWS == 1
    for outer in range(0, height if FLAT else width, 1 if FLAT else BLOCK_COLUMNS):
        row = (outer if FLAT else 0) + tl.arange(0, BLOCK_ROWS)[:, None]
        column = (0 if FLAT else outer) + tl.arange(0, BLOCK_COLUMNS)[None, :]
        offsets = first + row.to(tl.int64) * columns + column
        for inner in tl.range(0, width if FLAT else height, BLOCK_COLUMNS if FLAT else BLOCK_ROWS, num_stages=STAGES):
            inside = (column < width - inner) if FLAT else (row < height - inner) & (column < width)
            expected, actual, error, allowed, past, infinite = _read(
                expected_ptr, actual_ptr, noise_ptr, offsets, inside, atol, rtol, OF_ACTUAL
            )
            offsets += BLOCK_COLUMNS if FLAT else tl.cast(columns, tl.int64) * BLOCK_ROWS

            size = tl.abs(expected)
            # Inverting the exponent bits gives 2 / 2^floor(log2(size)).
            per_half_binade = (~tl.maximum(size, TINY).to(tl.int32, bitcast=True) & 0x7F800000).to(
                tl.float32, bitcast=True
            )

            mismatched += tl.where(past, 1.0, 0.0)
            infinities += tl.where(infinite, 1.0, 0.0)
            sum_error += error
            sum_squared = tl.fma(error, error, sum_squared)
            sum_relative = tl.fma(error, _reciprocal(size + RELATIVE_FLOOR, ON_GPU), sum_relative)
            product = tl.fma(expected, actual, product)
            squared_expected = tl.fma(expected, expected, squared_expected)
            squared_actual = tl.fma(actual, actual, squared_actual)
            max_error = tl.maximum(max_error, error)
            max_ulp = tl.maximum(max_ulp, error * per_half_binade)
            max_expected = tl.maximum(max_expected, size)
            max_ratio = tl.maximum(max_ratio, error * _reciprocal(allowed + LIMIT_FLOOR, ON_GPU))

    count, masked = tl.sum(mismatched.to(tl.int32)), tl.sum(infinities.to(tl.int32))
    sums = (tl.sum(sum_error), tl.sum(sum_squared), tl.sum(sum_relative), tl.sum(product))
    squares = (tl.sum(squared_expected), tl.sum(squared_actual))
    maxima = (tl.max(max_error), tl.max(max_ulp) * (0.5 / EPS), tl.max(max_expected))
    ratio = tl.max(max_ratio)
    # A NaN or an unmatched infinity shows in these sums, as does a square that overflowed. Tiny values lose theirs.
    ordinary = sums[1] + squares[0] + squares[1] + maxima[1] + ratio < LARGEST_RATIO
    ordinary &= (maxima[0] == 0) | (maxima[0] > 1e-14)
    ordinary &= (maxima[2] == 0) | (maxima[2] > 1e-14)

    put(totals_ptr, 0, count)
    for i in tl.static_range(4):
        put(totals_ptr, 1 + i, sums[i])
    for i in tl.static_range(2):
        put(totals_ptr, 5 + i, squares[i])
    counts = (masked, 0, 0, masked, 0, masked)
    for i in tl.static_range(6):
        put(totals_ptr, 7 + i, counts[i])
    put(totals_ptr, FLAGGED, tl.where(ordinary, 0.0, 1.0))
    put(totals_ptr, OFFSET, -1.0)
    for i in tl.static_range(3):
        put(totals_ptr, MAXIMA + i, maxima[i])
    put(totals_ptr, RATIO, _clamped_ratio(ratio, count > 0))


@triton.jit
def worst_in_cell(
    expected_ptr: tl.tensor,
    actual_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    first: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    columns: tl.tensor,
    atol: tl.tensor,
    rtol: tl.tensor,
    OF_ACTUAL: tl.constexpr,
    BLOCK: tl.constexpr,
    ON_GPU: tl.constexpr,
) -> tl.tensor:
    """Returns the offset of a cell's worst element. Reading one cell again is cheaper than tracking it in all."""
    best_ratio = tl.zeros((BLOCK,), tl.float32)
    best_offset = tl.zeros((BLOCK,), tl.int64)
    for start in range(0, height * width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        offsets = first + (at // width).to(tl.int64) * columns + at % width
        read = _read(expected_ptr, actual_ptr, noise_ptr, offsets, at < height * width, atol, rtol, OF_ACTUAL)
        ratio = _clamped_ratio(read[2] * _reciprocal(read[3] + LIMIT_FLOOR, ON_GPU), read[4])
        best_offset = tl.where(ratio > best_ratio, offsets, best_offset)
        best_ratio = tl.maximum(best_ratio, ratio)
    return tl.min(tl.where(best_ratio == tl.max(best_ratio), best_offset, 2**62))
