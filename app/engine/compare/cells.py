"""What the fused kernels share. One program covers one cell of the overview.

`totals` is an fp64 matrix with a column for each cell. Its rows are the Sums, then FLAGGED, OFFSET and the Maxima, of
which RATIO is the last. One more value for each row follows the matrix: that row reduced over all cells.
"""

import triton
import triton.language as tl

from kernelscope.engine.compare import errors
from kernelscope.engine.compare.totals import Maxima, Sums

FLAGGED = tl.constexpr(len(Sums._fields))  # 1 if the cell needs the careful pass
OFFSET = tl.constexpr(FLAGGED.value + 1)  # of the cell's worst element, or -1 if it was not looked for
MAXIMA = tl.constexpr(OFFSET.value + 1)
RATIO = tl.constexpr(OFFSET.value + len(Maxima._fields))

RELATIVE_FLOOR = tl.constexpr(errors.RELATIVE_FLOOR)
LIMIT_FLOOR = tl.constexpr(errors.LIMIT_FLOOR)
LARGEST_RATIO = tl.constexpr(errors.LARGEST_RATIO)
JUST_OVER = tl.constexpr(errors.JUST_OVER)


@triton.jit
def bounds(
    cell: tl.tensor, rows: tl.tensor, columns: tl.tensor, cell_rows: tl.tensor, cell_columns: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns the 64-bit offset of the cell's first element, its height and its width."""
    across = (columns - 1) // cell_columns + 1
    top = (cell // across).to(tl.int64) * cell_rows
    left = (cell % across).to(tl.int64) * cell_columns
    height = tl.minimum(rows - top, cell_rows).to(tl.int32)
    width = tl.minimum(columns - left, cell_columns).to(tl.int32)
    return top * columns + left, height, width


@triton.jit
def put(totals_ptr: tl.tensor, row: tl.tensor, value: tl.tensor) -> None:
    tl.store(totals_ptr + row * tl.num_programs(0) + tl.program_id(0), value)
