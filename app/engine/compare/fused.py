"""Launches the fused comparison: each tensor is read once, and nothing of its size is allocated."""

import struct
from functools import cache

import torch
import triton
import triton.language as tl

from kernelscope.engine.compare import fused_kernels as kernels
from kernelscope.engine.compare.errors import judging_dtype, spacing
from kernelscope.engine.compare.totals import Comparison, as_matrix, cell_shape, figures_from
from kernelscope.model.rules import Limit

# Below this the careful pass alone is instant, and compiling the quick one for the shape would not be.
QUICK_FROM = 2**22
_QUICK_DTYPES = {torch.float32, torch.float16, torch.bfloat16}
_BLOCK, _WARPS, _STAGES = 512, 2, 4


def compare_fused(
    expected: torch.Tensor, actual: torch.Tensor, limit: Limit, quick_from: int = QUICK_FROM
) -> Comparison:
    rows, columns = as_matrix(expected).shape
    cell_rows, cell_columns = cell_shape(rows, columns)
    down, across = -(-rows // cell_rows), -(-columns // cell_columns)
    grid = (down * across,)
    geometry = rows, columns, cell_rows, cell_columns
    eps, tiny = spacing(expected.dtype, actual.dtype)
    sums, ratio, located, offset = (row.value for row in (kernels.SUMS, kernels.RATIO, kernels.LOCATED, kernels.OFFSET))
    totals = torch.empty((offset + 1, *grid), dtype=torch.float64, device=expected.device)

    if expected.numel() >= quick_from and {expected.dtype, actual.dtype} <= _QUICK_DTYPES:
        block_columns = min(_BLOCK if cell_rows < 8 else 128, triton.next_power_of_2(min(columns, cell_columns)))
        kernels.quick_pass[grid](
            expected,
            actual,
            totals,
            *geometry,
            float(limit.atol),
            float(limit.rtol),
            OF_ACTUAL=limit.of_actual,
            EPS=eps,
            TINY=tiny,
            BLOCK_ROWS=_BLOCK // block_columns,
            BLOCK_COLUMNS=block_columns,
            STAGES=_STAGES,
            num_warps=_WARPS,
            enable_fp_fusion=False,
        )
    else:
        totals.fill_(kernels.FLAGGED.value)
    kernels.careful_pass[grid](
        _loadable(expected),
        _loadable(actual),
        _fp8_table(expected.dtype, expected.device),
        _fp8_table(actual.dtype, actual.device),
        totals,
        totals[ratio].argmax(),
        *geometry,
        *struct.unpack("2q", struct.pack("2d", limit.atol, limit.rtol)),  # a float argument would be cut to fp32
        int(limit.of_actual),
        EXPECTED_BY_TABLE=_is_fp8(expected.dtype),
        ACTUAL_BY_TABLE=_is_fp8(actual.dtype),
        JUDGED_IN=tl.float32 if judging_dtype(expected.dtype, actual.dtype) == torch.float32 else tl.float64,
        EPS=eps,
        TINY=tiny,
        BLOCK=256,
        num_warps=8,
        enable_fp_fusion=False,
    )
    # Gathered on the device, so that the host waits only once.
    maxima, cells = totals[sums : located + 1].max(dim=1)
    worst_offset = totals[offset].index_select(0, cells[-1:])
    gathered = torch.cat([totals[:sums].sum(dim=1), maxima[:-1], worst_offset, totals[ratio]]).cpu().numpy()
    figures = figures_from(expected, gathered[: ratio + 1].tolist(), int(gathered[ratio + 1]))
    return Comparison(figures, gathered[ratio + 2 :].astype("float32").reshape(down, across))


def _is_fp8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def _loadable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.uint8) if _is_fp8(tensor.dtype) or tensor.dtype == torch.bool else tensor


@cache
def _fp8_table(dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
    """The value of each of the 256 bytes."""
    return torch.arange(256, dtype=torch.uint8).view(dtype).float().to(device) if _is_fp8(dtype) else None
