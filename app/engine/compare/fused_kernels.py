"""The device code of the fused comparison. One program covers one cell of the overview.

Each writes its cell's column of `totals`, whose rows are the Sums, the Maxima, then LOCATED and OFFSET.
`quick_pass` works in fp32 and assumes ordinary values. It flags the cells where that did not hold, and
`careful_pass` does those again in fp64. Both must be launched with fused multiply-add off, so that the limit rounds
as it does in errors.py.
"""

import triton
import triton.language as tl

from kernelscope.engine.compare import errors
from kernelscope.engine.compare.totals import Maxima, Sums

SUMS = tl.constexpr(len(Sums._fields))
RATIO = tl.constexpr(len(Sums._fields) + len(Maxima._fields) - 1)
LOCATED = tl.constexpr(RATIO.value + 1)  # the cell's ratio if OFFSET is known, else -1
OFFSET = tl.constexpr(RATIO.value + 2)  # of the cell's worst element
FLAGGED = tl.constexpr(-1.0)  # as the ratio of a cell that needs the careful pass

_RELATIVE_FLOOR = tl.constexpr(errors.RELATIVE_FLOOR)
_LIMIT_FLOOR = tl.constexpr(errors.LIMIT_FLOOR)
_LARGEST_RATIO = tl.constexpr(errors.LARGEST_RATIO)
_JUST_OVER = tl.constexpr(errors.JUST_OVER)
_INF = tl.constexpr(float("inf"))


@triton.jit
def _cell(
    rows: tl.tensor, columns: tl.tensor, cell_rows: tl.tensor, cell_columns: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The 64-bit offset of this program's first element, and the height and width of its cell."""
    across = (columns - 1) // cell_columns + 1
    top = (tl.program_id(0) // across).to(tl.int64) * cell_rows
    left = (tl.program_id(0) % across).to(tl.int64) * cell_columns
    height = tl.minimum(rows - top, cell_rows).to(tl.int32)
    width = tl.minimum(columns - left, cell_columns).to(tl.int32)
    return top * columns + left, height, width


@triton.jit
def _put(totals_ptr: tl.tensor, row: tl.tensor, value: tl.tensor) -> None:
    tl.store(totals_ptr + row * tl.num_programs(0) + tl.program_id(0), value)


@triton.jit
def quick_pass(
    expected_ptr: tl.tensor,
    actual_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    cell_rows: tl.tensor,
    cell_columns: tl.tensor,
    atol: tl.tensor,
    rtol: tl.tensor,
    OF_ACTUAL: tl.constexpr,
    EPS: tl.constexpr,
    TINY: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    first, height, width = _cell(rows, columns, cell_rows, cell_columns)
    zeros = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.float32)
    mismatched = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.int32)
    sum_error, sum_squared, sum_relative = zeros, zeros, zeros
    product, squared_expected, squared_actual = zeros, zeros, zeros
    max_error, max_relative, max_ulp, max_expected, max_ratio = zeros, zeros, zeros, zeros, zeros

    across = tl.cdiv(width, BLOCK_COLUMNS)
    top, left = 0, 0
    for _ in tl.range(tl.cdiv(height, BLOCK_ROWS) * across, num_stages=STAGES):
        row = top + tl.arange(0, BLOCK_ROWS)[:, None]
        column = tl.multiple_of(left, BLOCK_COLUMNS) + tl.arange(0, BLOCK_COLUMNS)[None, :]
        offsets = first + row.to(tl.int64) * columns + column
        inside = (row < height) & (column < width)  # outside, two zeros add nothing to any figure
        expected = tl.load(expected_ptr + offsets, inside, 0.0).to(tl.float32)
        actual = tl.load(actual_ptr + offsets, inside, 0.0).to(tl.float32)
        left += BLOCK_COLUMNS
        top += tl.where(left >= width, BLOCK_ROWS, 0)
        left = tl.where(left >= width, 0, left)

        error = tl.abs(actual - expected)
        size = tl.abs(expected)
        allowed = (tl.abs(actual) if OF_ACTUAL else size) * rtol + atol
        # A reciprocal as the square of rsqrt is one special instruction, where a division takes several.
        root = tl.rsqrt(size + _RELATIVE_FLOOR)
        relative = error * root * root
        root = tl.rsqrt(tl.maximum(allowed, _LIMIT_FLOOR))
        # Mirroring the exponent bits gives 1 / 2^floor(log2(size)).
        exponent = tl.maximum(size, TINY).to(tl.int32, bitcast=True) & 0x7F800000
        per_binade = (0x7F000000 - exponent).to(tl.float32, bitcast=True)

        mismatched += (error > allowed).to(tl.int32)
        sum_error += error
        sum_squared = tl.fma(error, error, sum_squared)
        sum_relative += relative
        product = tl.fma(expected, actual, product)
        squared_expected = tl.fma(expected, expected, squared_expected)
        squared_actual = tl.fma(actual, actual, squared_actual)
        max_error = tl.maximum(max_error, error)
        max_relative = tl.maximum(max_relative, relative)
        max_ulp = tl.maximum(max_ulp, error * per_binade)
        max_expected = tl.maximum(max_expected, size)
        max_ratio = tl.maximum(max_ratio, error * root * root)

    count = tl.sum(mismatched)
    sums = (tl.sum(sum_error), tl.sum(sum_squared), tl.sum(sum_relative), tl.sum(product))
    squares = (tl.sum(squared_expected), tl.sum(squared_actual))
    maxima = (tl.max(max_error), tl.max(max_relative), tl.max(max_ulp) / EPS, tl.max(max_expected))
    ratio = tl.max(max_ratio)
    # A NaN or an infinity anywhere shows in these sums, as does a square that overflowed or underflowed.
    ordinary = sums[1] + squares[0] + squares[1] + maxima[2] + ratio < _LARGEST_RATIO
    ordinary &= (maxima[0] == 0) | ((maxima[0] > 1e-14) & (squares[1] > 1e-28))
    ordinary &= (maxima[3] == 0) | (maxima[3] > 1e-14)
    ratio = tl.where(count > 0, tl.maximum(ratio, _JUST_OVER), tl.minimum(ratio, 1.0))

    _put(totals_ptr, 0, count)
    for i in tl.static_range(4):
        _put(totals_ptr, 1 + i, sums[i])
        _put(totals_ptr, SUMS + i, maxima[i])
    for i in tl.static_range(2):
        _put(totals_ptr, 5 + i, squares[i])
    for i in tl.static_range(7, SUMS):
        _put(totals_ptr, i, 0.0)
    _put(totals_ptr, RATIO, tl.where(ordinary, ratio, FLAGGED))
    _put(totals_ptr, LOCATED, -1.0)


@triton.jit
def _load(
    ptr: tl.tensor, table_ptr: tl.tensor, offsets: tl.tensor, inside: tl.tensor, BY_TABLE: tl.constexpr
) -> tl.tensor:
    values = tl.load(ptr + offsets, inside, 0)
    if BY_TABLE:  # fp8 comes as bytes, since not every GPU converts every kind of it
        values = tl.load(table_ptr + values.to(tl.int32))
    return values


@triton.jit
def _high_half(integers: tl.tensor) -> tl.tensor:
    return (integers >> 32).to(tl.int64) if integers.dtype == tl.uint64 else integers.to(tl.int64) >> 32


@triton.jit
def _wide(value: tl.constexpr) -> tl.tensor:
    """A constant with all its 64 bits."""
    return tl.full((), value, tl.float64)


# Unspecialised, so that it compiles once for a pair of dtypes and not again for each new shape.
@triton.jit(do_not_specialize=["rows", "columns", "cell_rows", "cell_columns", "atol_bits", "rtol_bits", "of_actual"])
def careful_pass(
    expected_ptr: tl.tensor,
    actual_ptr: tl.tensor,
    expected_table_ptr: tl.tensor,
    actual_table_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    worst_cell_ptr: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    cell_rows: tl.tensor,
    cell_columns: tl.tensor,
    atol_bits: tl.int64,
    rtol_bits: tl.int64,
    of_actual: tl.tensor,
    EXPECTED_BY_TABLE: tl.constexpr,
    ACTUAL_BY_TABLE: tl.constexpr,
    JUDGED_IN: tl.constexpr,
    EPS: tl.constexpr,
    TINY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    # The worst of the quick pass's cells is done again too, to find which of its elements is the worst.
    flagged = tl.load(totals_ptr + RATIO * tl.num_programs(0) + tl.program_id(0)) == FLAGGED
    if flagged | (tl.load(worst_cell_ptr) == tl.program_id(0)):
        first, height, width = _cell(rows, columns, cell_rows, cell_columns)
        atol = atol_bits.to(tl.int64).to(tl.float64, bitcast=True).to(JUDGED_IN)
        rtol = rtol_bits.to(tl.int64).to(tl.float64, bitcast=True).to(JUDGED_IN)
        zeros = tl.zeros((BLOCK,), tl.float64)
        none = tl.zeros((BLOCK,), tl.int32)
        mismatched, nonfinite, nonfinite_mismatched = none, none, none
        expected_nan, expected_inf, actual_nan, actual_inf = none, none, none, none
        sum_error, sum_squared, sum_relative = zeros, zeros, zeros
        product, squared_expected, squared_actual = zeros, zeros, zeros
        max_error, max_relative, max_ulp, max_expected, max_ratio = zeros, zeros, zeros, zeros, zeros
        worst_offset = tl.zeros((BLOCK,), tl.int64)

        for start in range(0, height * width, BLOCK):
            at = start + tl.arange(0, BLOCK)
            inside = at < height * width
            offsets = first + (at // width).to(tl.int64) * columns + at % width
            given_expected = _load(expected_ptr, expected_table_ptr, offsets, inside, EXPECTED_BY_TABLE)
            given_actual = _load(actual_ptr, actual_table_ptr, offsets, inside, ACTUAL_BY_TABLE)
            expected = given_expected.to(tl.float64)
            actual = given_actual.to(tl.float64)

            finite = (tl.abs(expected) < _INF) & (tl.abs(actual) < _INF)
            unmatched = ~(finite | (expected == actual) | ((expected != expected) & (actual != actual)))
            nonfinite += (~finite).to(tl.int32)
            nonfinite_mismatched += unmatched.to(tl.int32)
            expected_nan += (expected != expected).to(tl.int32)
            expected_inf += (tl.abs(expected) == _INF).to(tl.int32)
            actual_nan += (actual != actual).to(tl.int32)
            actual_inf += (tl.abs(actual) == _INF).to(tl.int32)
            expected = tl.where(finite, expected, 0.0)
            actual = tl.where(finite, actual, 0.0)
            size = tl.abs(expected)

            if EPS == 0:  # integers, in halves, since fp64 cannot tell large ones apart
                high = _high_half(given_actual) - _high_half(given_expected)
                low = (given_actual.to(tl.int64) & 0xFFFFFFFF) - (given_expected.to(tl.int64) & 0xFFFFFFFF)
                error = tl.abs(high.to(tl.float64) * 4294967296.0 + low.to(tl.float64))
                ulp = error
            else:
                error = tl.abs(actual - expected)
                exponent = tl.maximum(size, _wide(TINY)).to(tl.int64, bitcast=True) & 0x7FF0000000000000
                ulp = error / exponent.to(tl.float64, bitcast=True) * _wide(1 / EPS)
            relative = error / (size + _wide(_RELATIVE_FLOOR))
            allowed = tl.where(of_actual != 0, tl.abs(actual), size).to(JUDGED_IN) * rtol + atol
            past = error.to(JUDGED_IN) > allowed
            ratio = error / tl.maximum(allowed.to(tl.float64), _wide(_LIMIT_FLOOR))
            ratio = tl.where(ratio == ratio, ratio, 0.0)
            over = tl.minimum(tl.maximum(ratio, _wide(_JUST_OVER)), _wide(_LARGEST_RATIO))
            ratio = tl.where(unmatched, _wide(_INF), tl.where(past, over, tl.minimum(ratio, _wide(1.0))))

            mismatched += (past | unmatched).to(tl.int32)
            sum_error += error
            sum_squared += error * error
            sum_relative += relative
            product += expected * actual
            squared_expected += expected * expected
            squared_actual += actual * actual
            max_error = tl.maximum(max_error, error)
            max_relative = tl.maximum(max_relative, relative)
            max_ulp = tl.maximum(max_ulp, ulp)
            max_expected = tl.maximum(max_expected, size)
            worst_offset = tl.where(ratio > max_ratio, offsets, worst_offset)
            max_ratio = tl.maximum(max_ratio, ratio)

        sums = (sum_error, sum_squared, sum_relative, product, squared_expected, squared_actual)
        counts = (nonfinite, nonfinite_mismatched, expected_nan, expected_inf, actual_nan, actual_inf)
        maxima = (max_error, max_relative, max_ulp, max_expected)
        _put(totals_ptr, 0, tl.sum(mismatched))
        for i in tl.static_range(6):
            _put(totals_ptr, 1 + i, tl.sum(sums[i]))
            _put(totals_ptr, 7 + i, tl.sum(counts[i]))
        for i in tl.static_range(4):
            _put(totals_ptr, SUMS + i, tl.max(maxima[i]))
        worst = tl.max(max_ratio)
        tl.debug_barrier()  # every warp has read the flag before it is overwritten
        _put(totals_ptr, RATIO, worst)
        _put(totals_ptr, LOCATED, worst)
        _put(totals_ptr, OFFSET, tl.min(tl.where(max_ratio == worst, worst_offset, 2**62)))
