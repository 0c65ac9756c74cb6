"""Launches the fused comparison: each tensor is read once, and nothing of its size is allocated."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from kernelscope.engine.compare import FUSED_FROM, cells
from kernelscope.engine.compare.careful_pass import careful_pass
from kernelscope.engine.compare.elements import dtype_constants, limit_bits
from kernelscope.engine.compare.quick_pass import quick_pass
from kernelscope.engine.compare.reduce_cells import reduce_cells
from kernelscope.engine.compare.totals import MOST_CELLS, Comparison, cell_shape, matrix_shape, metrics_from
from kernelscope.schema.rules import Limit

_QUICK_DTYPES = {torch.float32, torch.float16, torch.bfloat16}
_QUICK_TRUTHS = _QUICK_DTYPES | {torch.float64}
# Elements, warps and stages. Unaligned 16-bit rows are loaded one by one and cannot be pipelined, so need more threads.
_USUAL, _UNALIGNED = (512, 2, 4), (256, 4, 1)
_FLAGGED, _OFFSET, _ROWS = cells.FLAGGED.value, cells.OFFSET.value, cells.RATIO.value + 1
_Geometry = tuple[int, int, int, int]  # rows and columns of the matrix, then of a cell


def compare_fused(
    expected: torch.Tensor,
    actual: torch.Tensor,
    limit: Limit,
    noise: torch.Tensor | None = None,
    quick_from: int = FUSED_FROM,  # Below this the careful pass alone is instant, and needs no build for the shape.
) -> Comparison:
    rows, columns = matrix_shape(expected)
    cell_rows, cell_columns = cell_shape(rows, columns)
    geometry = rows, columns, cell_rows, cell_columns
    down, across = -(-rows // cell_rows), -(-columns // cell_columns)
    count = down * across
    totals = torch.empty(_ROWS * (count + 1), dtype=torch.float64, device=expected.device)
    quick = expected.numel() >= quick_from and expected.dtype in _QUICK_TRUTHS and actual.dtype in _QUICK_DTYPES
    noise = noise if limit.noise else None

    def reduced() -> NDArray[np.float64]:
        """Returns the overview, and then one value for each row of the totals."""
        # The tensors are read only after the quick pass. Otherwise `totals` stands in, so that it compiles once.
        reduce_cells[(_ROWS,)](
            *((expected, actual, noise) if quick else (totals, totals, None)),
            totals,
            count,
            *geometry,
            *limit_bits(limit, noise is not None),
            OF_ACTUAL=quick and limit.of_actual,
            JUDGED_IN=dtype_constants(*((expected.dtype, actual.dtype) if quick else (totals.dtype,) * 2))["JUDGED_IN"],
            AFTER_QUICK=quick,
            CELLS=MOST_CELLS,
            ON_GPU=totals.is_cuda,
            num_warps=32,
            enable_fp_fusion=False,
        )
        # A copy into pinned memory takes a third of the time.
        result = torch.empty(count + _ROWS, dtype=torch.float64, device="cpu", pin_memory=totals.is_cuda)
        values = result.numpy()  # This overlaps with the GPU's work.
        result.copy_(totals[(_ROWS - 1) * count :])
        return values

    if quick:
        _quick(expected, actual, limit, noise, totals, count, geometry)
        result = reduced()
    if not quick or result[count + _FLAGGED]:
        _careful(expected, actual, limit, noise, totals, count, geometry, every_cell=not quick)
        result = reduced()
    values = result[count:].tolist()
    metrics = metrics_from(expected, values[:_FLAGGED], values[_OFFSET + 1 :], int(values[_OFFSET]))
    return Comparison(metrics, result[:count].reshape(down, across))


def _quick(
    expected: torch.Tensor,
    actual: torch.Tensor,
    limit: Limit,
    noise: torch.Tensor | None,
    totals: torch.Tensor,
    count: int,
    geometry: _Geometry,
) -> None:
    _, columns, cell_rows, cell_columns = geometry
    block, warps, stages = _UNALIGNED if actual.itemsize == 2 and columns % 16 else _USUAL
    block_columns = min(block if cell_rows < 8 else 128, 1 << (min(columns, cell_columns) - 1).bit_length())
    quick_pass[(count,)](
        expected,
        actual,
        noise,
        totals,
        *geometry,
        *limit_bits(limit, noise is not None),
        limit.of_actual,
        **dtype_constants(expected.dtype, actual.dtype),
        BLOCK_ROWS=block // block_columns,
        BLOCK_COLUMNS=block_columns,
        STAGES=stages,
        ON_GPU=expected.is_cuda,
        num_warps=warps,
        enable_fp_fusion=False,
    )


def _careful(
    expected: torch.Tensor,
    actual: torch.Tensor,
    limit: Limit,
    noise: torch.Tensor | None,
    totals: torch.Tensor,
    count: int,
    geometry: _Geometry,
    every_cell: bool,
) -> None:
    careful_pass[(count,)](
        _loadable(expected),
        _loadable(actual),
        _fp8_table(expected.dtype, expected.device),
        _fp8_table(actual.dtype, actual.device),
        noise,
        totals,
        *geometry,
        *limit_bits(limit, noise is not None),
        int(limit.of_actual),
        int(every_cell),
        EXPECTED_BY_TABLE=_is_fp8(expected.dtype),
        ACTUAL_BY_TABLE=_is_fp8(actual.dtype),
        **dtype_constants(expected.dtype, actual.dtype),
        BLOCK=256,
        num_warps=8,
        enable_fp_fusion=False,
    )


def _is_fp8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def _loadable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.uint8) if _is_fp8(tensor.dtype) or tensor.dtype == torch.bool else tensor


@cache
def _fp8_table(dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
    """Returns the value of each of the 256 bytes in an fp8 dtype, or None for another dtype."""
    return torch.arange(256, dtype=torch.uint8).view(dtype).float().to(device) if _is_fp8(dtype) else None
