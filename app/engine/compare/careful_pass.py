"""The comparison in fp64, for any dtype and any value. Launch with fused multiply-add off, as for the quick pass."""

import triton
import triton.language as tl

from kernelscope.engine.compare.cells import FLAGGED, MAXIMA, OFFSET, RATIO, bounds, put
from kernelscope.engine.compare.elements import INF, allowed_error, difference, fp64, from_bits, measures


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

            signed, finite = difference(expected, actual)
            if EPS == 0:  # Integers are subtracted in halves, since fp64 cannot tell large ones apart.
                high = _high_half(given_actual) - _high_half(given_expected)
                low = (given_actual.to(tl.int64) & 0xFFFFFFFF) - (given_expected.to(tl.int64) & 0xFFFFFFFF)
                signed = high.to(tl.float64) * 4294967296.0 + low.to(tl.float64)
            allowed = allowed_error(tl.where(of_actual != 0, actual, expected), noise_ptr, offsets, inside, atol, rtol)
            past, ratio, relative, ulp = measures(tl.abs(signed), finite, expected, allowed, EPS, TINY)
            ratio = tl.where(past & ~finite, fp64(INF), ratio)

            mismatched += past.to(tl.int32)
            nonfinite += (~finite).to(tl.int32)
            nonfinite_mismatched += (past & ~finite).to(tl.int32)
            expected_nan += (expected != expected).to(tl.int32)
            expected_inf += (tl.abs(expected) == INF).to(tl.int32)
            actual_nan += (actual != actual).to(tl.int32)
            actual_inf += (tl.abs(actual) == INF).to(tl.int32)
            expected, actual = tl.where(finite, expected, 0.0), tl.where(finite, actual, 0.0)
            error, relative = tl.where(finite, tl.abs(signed), 0.0), tl.where(finite, relative, 0.0)
            sum_error += error
            sum_squared += error * error
            sum_relative += relative
            product += expected * actual
            squared_expected += expected * expected
            squared_actual += actual * actual
            max_error = tl.maximum(max_error, error)
            max_ulp = tl.maximum(max_ulp, tl.where(finite, ulp, 0.0))
            max_expected = tl.maximum(max_expected, tl.abs(expected))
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
