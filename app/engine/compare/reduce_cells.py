"""Reduces the cells' totals on the device, in one launch: each further launch would cost a tenth of the whole pass."""

import triton
import triton.language as tl

from kernelscope.engine.compare.cells import FLAGGED, OFFSET, RATIO, bounds
from kernelscope.engine.compare.elements import from_bits
from kernelscope.engine.compare.quick_pass import worst_in_cell


@triton.jit(do_not_specialize=["cells", "rows", "columns", "cell_rows", "cell_columns", "atol_bits", "rtol_bits"])
def reduce_cells(
    expected_ptr: tl.tensor,
    actual_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    cells: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    cell_rows: tl.tensor,
    cell_columns: tl.tensor,
    atol_bits: tl.int64,
    rtol_bits: tl.int64,
    OF_ACTUAL: tl.constexpr,
    JUDGED_IN: tl.constexpr,
    AFTER_QUICK: tl.constexpr,
    CELLS: tl.constexpr,
    ON_GPU: tl.constexpr,
) -> None:
    """Reduces one row of `totals` in each program."""
    row = tl.program_id(0)
    at = tl.arange(0, CELLS)
    values = tl.load(totals_ptr + tl.where(row == OFFSET, RATIO, row) * cells + at, at < cells, 0.0)
    result = tl.sum(values) if row <= FLAGGED else tl.max(values)
    if row == OFFSET:
        cell = tl.min(tl.where(values == result, at, cells - 1))
        result = tl.load(totals_ptr + OFFSET * cells + cell)
        if AFTER_QUICK:  # noqa: SIM102 (settled at compile time, unlike the next)
            if result < 0:
                first, height, width = bounds(cell, rows, columns, cell_rows, cell_columns)
                atol, rtol = from_bits(atol_bits, JUDGED_IN), from_bits(rtol_bits, JUDGED_IN)
                offset = worst_in_cell(
                    expected_ptr,
                    actual_ptr,
                    noise_ptr,
                    first,
                    height,
                    width,
                    columns,
                    atol,
                    rtol,
                    OF_ACTUAL,
                    CELLS // 2,
                    ON_GPU,
                )
                result = offset.to(tl.float64)
    tl.store(totals_ptr + (RATIO + 1) * cells + row, result)
