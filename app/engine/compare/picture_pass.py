"""A picture of a large region on a GPU, in one pass. One program, or a few, cover each cell."""

import math

import torch
import triton
import triton.language as tl

from kernelscope.engine.compare.elements import (
    INF,
    allowed_error,
    difference,
    dtype_constants,
    from_bits,
    limit_bits,
    measures,
)
from kernelscope.schema.queries import Metric, Region
from kernelscope.schema.rules import Limit

_AXES = 4
_BLOCK, _PROGRAMS = 1024, 4096  # Cells are split until there are about this many programs.
# For each of the four axes: where the region starts and stops, the elements to a cell, and the stride.
_Axis = tuple[int, int, int, int]


@triton.jit
def _span(
    cell: tl.tensor, geometry_ptr: tl.tensor, AXIS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Takes one axis off the cell's number. Returns the rest of it, the cell's offset and length, and the stride."""
    start, stop = tl.load(geometry_ptr + 4 * AXIS), tl.load(geometry_ptr + 4 * AXIS + 1)
    step, stride = tl.load(geometry_ptr + 4 * AXIS + 2), tl.load(geometry_ptr + 4 * AXIS + 3)
    count = tl.cdiv(stop - start, step)
    first = start + cell % count * step
    return cell // count, first * stride, tl.minimum(step, stop - first).to(tl.int32), stride


@triton.jit
def _measure(
    expected: tl.tensor,
    actual: tl.tensor,
    allowed: tl.tensor,
    METRIC: tl.constexpr,
    EPS: tl.constexpr,
    TINY: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the metric, and whether it is a mismatch."""
    signed, finite = difference(expected, actual)
    error = tl.abs(signed)
    past, ratio, relative, ulp = measures(error, finite, expected, allowed, EPS, TINY)
    if METRIC == "ratio":
        value = ratio
    elif METRIC == "relative":
        value = relative
    elif METRIC == "ulp":
        value = ulp
    elif METRIC == "differs":
        value = tl.where(signed == 0, 0.0, 1.0).to(tl.float64)
    elif METRIC == "allowed":
        value = allowed.to(tl.float64)
    elif METRIC == "absolute":
        value = error
    elif METRIC == "signed":
        value = signed
    else:
        value = actual if METRIC == "actual" else expected
    return value, past


@triton.jit(do_not_specialize=["atol_bits", "rtol_bits", "of_actual"])
def _picture(
    expected_ptr: tl.tensor,
    actual_ptr: tl.tensor,
    noise_ptr: tl.tensor,
    geometry_ptr: tl.tensor,
    cells_ptr: tl.tensor,
    atol_bits: tl.int64,
    rtol_bits: tl.int64,
    of_actual: tl.tensor,
    METRIC: tl.constexpr,
    JUDGED_IN: tl.constexpr,
    EPS: tl.constexpr,
    TINY: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    cell, first3, width, _ = _span(tl.program_id(0).to(tl.int64), geometry_ptr, 3)
    cell, first2, length2, stride2 = _span(cell, geometry_ptr, 2)
    cell, first1, length1, stride1 = _span(cell, geometry_ptr, 1)
    cell, first0, length0, stride0 = _span(cell, geometry_ptr, 0)
    first, height = first0 + first1 + first2 + first3, length0 * length1 * length2
    atol, rtol = from_bits(atol_bits, JUDGED_IN), from_bits(rtol_bits, JUDGED_IN)
    highest, lowest = tl.full((ROWS, COLUMNS), -INF, tl.float64), tl.full((ROWS, COLUMNS), INF, tl.float64)
    over, broken = tl.zeros((ROWS, COLUMNS), tl.int1), tl.zeros((ROWS, COLUMNS), tl.int1)

    across = tl.cdiv(width, COLUMNS)
    for block in range(tl.program_id(1), tl.cdiv(height, ROWS) * across, tl.num_programs(1)):
        row = block // across * ROWS + tl.arange(0, ROWS)[:, None]
        column = block % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        line = row // length2 // length1 * stride0 + row // length2 % length1 * stride1 + row % length2 * stride2
        at, inside = first + line + column, (row < height) & (column < width)
        expected = tl.load(expected_ptr + at, inside, 0.0).to(tl.float64)
        actual = tl.load(actual_ptr + at, inside, 0.0).to(tl.float64)
        allowed = allowed_error(tl.where(of_actual != 0, actual, expected), noise_ptr, at, inside, atol, rtol)
        value, past = _measure(expected, actual, allowed, METRIC, EPS, TINY)
        highest = tl.where(inside & (value > highest), value, highest)
        lowest = tl.where(inside & (value < lowest), value, lowest)
        over, broken = over | (inside & past), broken | (inside & (value != value))

    count = tl.num_programs(0) * tl.num_programs(1)
    cells_ptr += tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tl.store(cells_ptr, tl.where(tl.max(broken.to(tl.int32)) > 0, float("nan"), tl.max(highest)))
    tl.store(cells_ptr + count, -tl.min(lowest))
    tl.store(cells_ptr + 2 * count, tl.max(over.to(tl.int32)))


def fused_picture(
    tensors: tuple[torch.Tensor, torch.Tensor, torch.Tensor | None],
    limit: Limit,
    metric: Metric,
    region: Region,
    steps: list[int],
) -> torch.Tensor | None:
    """Returns each cell's highest value, its lowest negated, and whether it holds a mismatch, stacked.

    `tensors` are the expected values, the actual ones and the noise, and `steps` is the size of a cell along each
    axis. Returns None for dtypes and shapes that the kernel does not take.
    """
    expected, actual, noise = tensors
    axes = _merged(
        [(*span, step, stride) for span, step, stride in zip(region, steps, expected.stride(), strict=True)],
        expected.shape,
    )
    lengths = [min(step, stop - start) for start, stop, step, _ in axes]
    floats = all(each.is_floating_point() and each.element_size() > 1 for each in (expected, actual))
    if len(axes) > _AXES or not floats or max(lengths[-1], math.prod(lengths[:-1]), math.prod(lengths) // 8) >= 2**30:
        return None
    shape = [-(-(stop - start) // step) for (start, stop), step in zip(region, steps, strict=True)]
    parts = max(1, min(_PROGRAMS // math.prod(shape), math.prod(lengths) // _BLOCK))
    cells = torch.empty(3, *shape, parts, dtype=torch.float64, device=expected.device)
    # There are few block shapes, since each is compiled by itself, and a zoom must not wait for that.
    columns = 128 if lengths[-1] > 32 or len(axes) == 1 else 8
    by_noise = bool(limit.noise) and noise is not None
    _picture[math.prod(shape), parts](
        expected,
        actual,
        noise if by_noise else None,
        torch.tensor([(0, 1, 1, 0)] * (_AXES - len(axes)) + axes, device=expected.device),
        cells,
        *limit_bits(limit, by_noise),
        int(limit.of_actual),
        METRIC=metric,
        **dtype_constants(expected.dtype, actual.dtype),
        ROWS=1 if len(axes) == 1 else _BLOCK // 2 // columns,
        COLUMNS=_BLOCK // 2 if len(axes) == 1 else columns,
        num_warps=4,
        enable_fp_fusion=False,
    )
    return cells.amax(-1)


def _merged(axes: list[_Axis], shape: torch.Size) -> list[_Axis]:
    """Merges each axis that lies whole in one cell into the axis before it."""
    merged: list[_Axis] = []
    for (start, stop, step, stride), size in zip(axes, shape, strict=True):
        if merged and stop - start == size <= step:
            first, last, length, _ = merged.pop()
            merged.append((first * size, last * size, length * size, stride))
        else:
            merged.append((start, stop, step, stride))
    return merged
