"""Reduces a region of an output to the cells of a heatmap."""

import torch

from kernelscope.engine.compare.blocks import MaxPicture, cut, extent
from kernelscope.engine.queries.excerpts import kept_in
from kernelscope.engine.run import Run
from kernelscope.schema.arrays import Array
from kernelscope.schema.queries import SIGNED, ErrorMap, Span, Tile, TileRequest
from kernelscope.schema.rules import truth_for
from kernelscope.schema.saved import Role


def tile(run: Run, request: TileRequest) -> Tile:
    error_map, region = request.error_map, request.region
    axes = request.row_axis, request.column_axis
    rows, columns = ((0, 1) if axis is None else region[axis] for axis in axes)
    height, width = extent((rows, columns))
    steps = max(1, -(-height // request.max_rows)), max(1, -(-width // request.max_columns))
    if error_map.output in run.info.kept:
        return _tile_of_kept(run, request, (rows, columns), steps)
    cell = [steps[axes.index(axis)] if axis in axes else length for axis, length in enumerate(extent(region))]
    if (fused := run.operands(error_map).fused_cells(error_map.metric, region, cell)) is not None:
        highest, lowest, over = (_worst_of_others(each, *axes) for each in fused.cpu())
    else:
        highest, lowest, over = _pooled(run, request, (height, width), steps)
    values = torch.where(lowest > highest, -lowest, highest) if error_map.metric in SIGNED else highest

    def marked(role: Role, shown: bool) -> torch.Tensor | None:
        if not shown or (mask := run.find(role, error_map.actual, error_map.output)) is None:
            return None
        pooled = MaxPicture((height, width), steps, mask.device)
        pooled.add(_worst_of_others(cut(mask, region).view(torch.uint8), *axes), 0, 0)
        return pooled.cells.cpu() > 0

    unwritten = marked("unwritten", error_map.metric != "expected")
    ties = marked(
        "ties", error_map.metric not in ("actual", "expected") and error_map.expected == truth_for(error_map.actual)
    )
    shown, past = (Array.of(each.cpu().numpy()) for each in (values, over > 0))
    return Tile(
        shown,
        past,
        rows,
        columns,
        *steps,
        _peak(run, error_map),
        unwritten=None if unwritten is None else Array.of(unwritten.numpy()),
        ties=None if ties is None else Array.of(ties.numpy() & ~past.numpy()),
    )


def _pooled(run: Run, request: TileRequest, size: tuple[int, int], steps: tuple[int, int]) -> list[torch.Tensor]:
    """Returns each cell's highest value, its lowest negated, and whether it holds a mismatch."""
    error_map, axes = request.error_map, (request.row_axis, request.column_axis)
    highest, lowest, over = (
        MaxPicture(size, steps, run.values(error_map.actual, error_map.output).device) for _ in range(3)
    )
    for block, errors in run.operands(error_map).errors(request.region):
        at = [0 if axis is None else block[axis][0] - request.region[axis][0] for axis in axes]
        values = errors.of(error_map.metric)
        highest.add(_worst_of_others(values, *axes), *at)
        over.add(_worst_of_others(errors.mismatched.view(torch.uint8), *axes), *at)
        if error_map.metric in SIGNED:
            lowest.add(_worst_of_others(-values, *axes), *at)
    return [highest.cells, lowest.cells, over.cells]


def _tile_of_kept(run: Run, request: TileRequest, spans: tuple[Span, Span], steps: tuple[int, int]) -> Tile:
    _, index, errors = kept_in(run, request.error_map, request.region)
    shape = [-(-length // step) for length, step in zip(extent(spans), steps, strict=True)]
    row, column = (
        torch.zeros_like(index[:, 0]) if axis is None else (index[:, axis] - start) // step
        for axis, (start, _), step in zip((request.row_axis, request.column_axis), spans, steps, strict=True)
    )

    def highest(values: torch.Tensor) -> torch.Tensor:
        cells = torch.full((shape[0] * shape[1],), -torch.inf, dtype=torch.float64)
        return cells.scatter_reduce_(0, row * shape[1] + column, values.double(), "amax").view(shape)

    values, over = errors.of(request.error_map.metric), highest(errors.mismatched)
    high, low = highest(values), highest(-values)
    values = torch.where(low > high, -low, high).masked_fill(over < 0, 0)
    shown, marked, missing = (Array.of(each.numpy()) for each in (values, over > 0, over < 0))
    return Tile(shown, marked, *spans, *steps, _peak(run, request.error_map), missing=missing)


def _worst_of_others(values: torch.Tensor, row_axis: int | None, column_axis: int | None) -> torch.Tensor:
    """Reduces all other axes by maximum, to a matrix of the two. An axis that is None has length 1."""
    drawn = [axis for axis in (row_axis, column_axis) if axis is not None]
    others = [axis for axis in range(values.dim()) if axis not in drawn]
    shape = [1 if axis is None else values.shape[axis] for axis in (row_axis, column_axis)]
    reduced = values.amax(others, keepdim=True) if others else values
    return reduced.permute(drawn + others).reshape(shape)


def _peak(run: Run, error_map: ErrorMap) -> float:
    """Returns the value by which the colours are scaled."""
    if error_map.metric in ("ratio", "relative", "differs"):  # These have a natural scale.
        return 1.0
    metrics = run.metrics(error_map.output, error_map.actual, error_map.expected)
    errors = {"absolute": metrics.max_abs, "signed": metrics.max_abs, "ulp": metrics.max_ulp}
    return errors.get(error_map.metric, metrics.max_expected)
