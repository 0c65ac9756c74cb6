"""A picture of a region."""

import torch

from kernelscope.engine.compare.blocks import MaxPicture, cut, extent
from kernelscope.engine.looks.kept import kept_in
from kernelscope.engine.looks.measuring import errors_in, fused_cells
from kernelscope.engine.run import Run
from kernelscope.model.arrays import Array
from kernelscope.model.rules import ELEMENT_LIMIT, unwritten_by
from kernelscope.model.views import (
    SIGNED,
    Span,
    Subject,
    Tile,
    TileRequest,
)


def tile(run: Run, request: TileRequest) -> Tile:
    subject, region = request.subject, request.region
    axes = request.row_axis, request.column_axis
    rows, columns = ((0, 1) if axis is None else region[axis] for axis in axes)
    height, width = extent((rows, columns))
    steps = max(1, -(-height // request.max_rows)), max(1, -(-width // request.max_columns))
    if subject.output in run.info.kept:
        return _tile_of_kept(run, request, (rows, columns), steps)
    cell = [steps[axes.index(axis)] if axis in axes else length for axis, length in enumerate(extent(region))]
    if (fused := fused_cells(run, subject, region, cell)) is not None:
        highest, lowest, over = (_worst_of_others(each, *axes) for each in fused.cpu())
    else:
        highest, lowest, over = _pooled(run, request, (height, width), steps)
    values = torch.where(lowest > highest, -lowest, highest) if subject.metric in SIGNED else highest
    marked, unwritten = None, run.tensors.get((unwritten_by(subject.actual), subject.output))
    if unwritten is not None and subject.metric != "expected":
        blank = MaxPicture((height, width), steps, unwritten.device)
        blank.add(_worst_of_others(cut(unwritten, region).view(torch.uint8), *axes), 0, 0)
        marked = Array.of((blank.cells > 0).cpu().numpy())
    shown, past = (Array.of(each.cpu().numpy()) for each in (values, over > 0))
    return Tile(shown, past, rows, columns, *steps, _peak(run, subject), marked)


def _pooled(run: Run, request: TileRequest, size: tuple[int, int], steps: tuple[int, int]) -> list[torch.Tensor]:
    """Each cell's highest value, its lowest negated, and whether it holds a mismatch."""
    subject, axes = request.subject, (request.row_axis, request.column_axis)
    highest, lowest, over = (
        MaxPicture(size, steps, run.tensors[subject.actual, subject.output].device) for _ in range(3)
    )
    for block, errors in errors_in(run, subject, request.region):
        at = [0 if axis is None else block[axis][0] - request.region[axis][0] for axis in axes]
        values = errors.of(subject.metric)
        highest.add(_worst_of_others(values, *axes), *at)
        over.add(_worst_of_others(errors.mismatched.view(torch.uint8), *axes), *at)
        if subject.metric in SIGNED:
            lowest.add(_worst_of_others(-values, *axes), *at)
    return [highest.cells, lowest.cells, over.cells]


def _tile_of_kept(run: Run, request: TileRequest, spans: tuple[Span, Span], steps: tuple[int, int]) -> Tile:
    _, index, errors = kept_in(run, request.subject, request.region)
    shape = [-(-length // step) for length, step in zip(extent(spans), steps, strict=True)]
    row, column = (
        torch.zeros_like(index[:, 0]) if axis is None else (index[:, axis] - start) // step
        for axis, (start, _), step in zip((request.row_axis, request.column_axis), spans, steps, strict=True)
    )

    def highest(values: torch.Tensor) -> torch.Tensor:
        cells = torch.full((shape[0] * shape[1],), -torch.inf, dtype=torch.float64)
        return cells.scatter_reduce_(0, row * shape[1] + column, values.double(), "amax").view(shape)

    values, over = errors.of(request.subject.metric), highest(errors.mismatched)
    high, low = highest(values), highest(-values)
    values = torch.where(low > high, -low, high).masked_fill(over < 0, 0)
    shown, marked, missing = (Array.of(each.numpy()) for each in (values, over > 0, over < 0))
    return Tile(shown, marked, *spans, *steps, _peak(run, request.subject), missing=missing)


def _worst_of_others(values: torch.Tensor, row_axis: int | None, column_axis: int | None) -> torch.Tensor:
    """A matrix of the two axes. One that is None has length 1."""
    drawn = [axis for axis in (row_axis, column_axis) if axis is not None]
    others = [axis for axis in range(values.dim()) if axis not in drawn]
    shape = [1 if axis is None else values.shape[axis] for axis in (row_axis, column_axis)]
    reduced = values.amax(others, keepdim=True) if others else values
    return reduced.permute(drawn + others).reshape(shape)


def _peak(run: Run, subject: Subject) -> float:
    if subject.metric == "noise":  # where the colours turn warm
        info = run.info.noise.get(subject.output)
        return subject.limit.noise or (ELEMENT_LIMIT * info.slack if info else 1.0)
    if subject.metric in ("ratio", "relative", "differs"):  # these have a natural scale
        return 1.0
    figures = run.figures(subject.output, subject.actual, subject.expected)
    errors = {"absolute": figures.max_abs, "signed": figures.max_abs, "ulp": figures.max_ulp}
    return errors.get(subject.metric, figures.max_expected)
