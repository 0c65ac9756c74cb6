"""Answers looks at a run: a picture of a region, its worst elements, and error along an axis."""

import math
from collections.abc import Iterator

import torch
from msgspec.structs import replace

from kernelscope.engine.compare import can_fuse
from kernelscope.engine.compare.blocks import MaxPicture, blocks, cut, extent, index_in, take, whole
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.excerpt_looks import kept_in
from kernelscope.engine.readings import reading
from kernelscope.engine.run import Run
from kernelscope.model.arrays import Array
from kernelscope.model.rules import ELEMENT_LIMIT, NOISE, restarted, unwritten_by
from kernelscope.model.views import (
    SIGNED,
    Curve,
    Drift,
    DriftRequest,
    Element,
    Elements,
    Region,
    Span,
    Subject,
    Tile,
    TileRequest,
    WorstRequest,
)

_CURVE_POINTS = 2048
FUSED_FROM, _RUN = 2**22, 2**13


def tile(run: Run, request: TileRequest) -> Tile:
    subject, region = request.subject, request.region
    axes = request.row_axis, request.column_axis
    rows, columns = ((0, 1) if axis is None else region[axis] for axis in axes)
    height, width = extent((rows, columns))
    steps = max(1, -(-height // request.max_rows)), max(1, -(-width // request.max_columns))
    if subject.output in run.info.kept:
        return _tile_of_kept(run, request, (rows, columns), steps)
    cell = [steps[axes.index(axis)] if axis in axes else length for axis, length in enumerate(extent(region))]
    if (fused := _fused(run, subject, region, cell)) is not None:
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


def _fused(run: Run, subject: Subject, region: Region, cell: list[int], flat: bool = False) -> torch.Tensor | None:
    """For a region that is large enough to be worth compiling for. It may be one of the `flat` tensors."""
    expected, actual, noise = _tensors(run, subject, flat)
    if math.prod(extent(region)) < FUSED_FROM or not can_fuse(actual):
        return None
    from kernelscope.engine.compare.picture_pass import fused_picture

    with torch.cuda.device(actual.device):
        return fused_picture((expected, actual, noise), subject.limit, subject.metric, region, cell)


def _tensors(run: Run, subject: Subject, flat: bool = False) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    expected, actual = (run.tensors[side, subject.output] for side in (subject.expected, subject.actual))
    noise = run.tensors.get((NOISE, subject.output))
    return (
        (expected.view(-1), actual.view(-1), None if noise is None else noise.view(-1))
        if flat
        else (expected, actual, noise)
    )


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


def worst(run: Run, request: WorstRequest) -> Elements:
    """The elements of the region whose metric is largest in magnitude."""
    if request.subject.output in run.info.kept:
        at, indices, errors = kept_in(run, request.subject, request.region)
        order = _sizes(errors, request.subject).argsort(descending=True, stable=True)[: request.count]
        elements = _elements(run, request.subject, [(each,) for each in at[order].tolist()])
        return Elements(
            tuple(replace(each, index=tuple(indices[i].tolist())) for each, i in zip(elements, order, strict=True))
        )
    if indices_found := _worst_by_runs(run, request):
        return Elements(_elements(run, request.subject, indices_found))
    found: list[tuple[float, tuple[int, ...]]] = []
    for block, errors in errors_in(run, request.subject, request.region):
        sizes = _sizes(errors, request.subject)
        if len(found) == request.count and sizes.max().item() <= found[-1][0]:
            continue
        top, offsets = sizes.topk(min(request.count, len(sizes)))
        found += [(size, index_in(block, at)) for size, at in zip(top.tolist(), offsets.tolist(), strict=True)]
        found = sorted(found, key=lambda each: (-each[0], each[1]))[: request.count]
    return Elements(_elements(run, request.subject, [index for _, index in found]))


def _worst_by_runs(run: Run, request: WorstRequest) -> list[tuple[int, ...]] | None:
    """Of a whole tensor on a GPU. So many worst elements lie in as many worst runs, which one pass finds."""
    subject, tensor = request.subject, run.tensors[request.subject.actual, request.subject.output]
    count = tensor.numel()
    runs = _fused(run, subject, ((0, count),), [_RUN], flat=True) if request.region == whole(tensor) else None
    if runs is None:
        return None
    order = runs[:2].amax(0).nan_to_num(nan=torch.inf, posinf=torch.inf).argsort(descending=True, stable=True)
    at = (order[: request.count].sort().values[:, None] * _RUN + torch.arange(_RUN, device=tensor.device)).flatten()
    at = at[at < count]
    expected, actual, noise = _tensors(run, subject, flat=True)
    errors = Errors(expected[at], actual[at], subject.limit, None if noise is None else noise[at])
    best = _sizes(errors, subject).argsort(descending=True, stable=True)[: request.count]
    return [index_in(request.region, offset) for offset in at[best].tolist()]


def _sizes(errors: Errors, subject: Subject) -> torch.Tensor:
    return errors.of(subject.metric).abs().nan_to_num(nan=torch.inf, posinf=torch.inf).flatten()


def drift(run: Run, request: DriftRequest) -> Drift:
    curves = []
    for subject in request.subjects:
        along = _along(run, subject, request.axis)
        again = replace(subject, actual=restarted(subject.actual))
        stepped = (again.actual, again.output) in run.tensors and request.axis == run.info.output(
            again.output
        ).step_axis
        anew = _along(run, again, request.axis) if stepped else None
        curves.append(Curve(subject.actual, along, _refine(run, subject, request.axis, along), anew))
    band, baseline = (_along(run, each, request.axis) if each else None for each in (request.band, request.baseline))
    return Drift(tuple(curves), band, baseline)


def first_over(run: Run, subject: Subject, axis: int) -> int | None:
    """The first position along the axis that holds a mismatch."""
    return _refine(run, subject, axis, _along(run, subject, axis))


def _along(run: Run, subject: Subject, axis: int, span: tuple[int, int] | None = None) -> Tile:
    region = [(0, size) for size in run.info.output(subject.output).shape]
    region[axis] = span or region[axis]
    return tile(run, TileRequest(subject, tuple(region), None, axis, 1, _CURVE_POINTS))


def _refine(run: Run, subject: Subject, axis: int, along: Tile) -> int | None:
    over = along.over.numpy()[0]
    if not over.any():
        return None
    start = along.columns[0] + int(over.argmax()) * along.column_step
    if along.column_step == 1:
        return start
    span = start, min(start + along.column_step, along.columns[1])
    return _refine(run, subject, axis, _along(run, subject, axis, span))


def errors_in(run: Run, subject: Subject, region: Region) -> Iterator[tuple[Region, Errors]]:
    expected, actual, noise = _tensors(run, subject)
    for block in blocks(region, actual.device):
        yield (
            block,
            Errors(
                cut(expected, block), cut(actual, block), subject.limit, None if noise is None else cut(noise, block)
            ),
        )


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


def _elements(run: Run, subject: Subject, indices: list[tuple[int, ...]]) -> tuple[Element, ...]:
    if not indices:
        return ()

    strides = run.tensors[subject.actual, subject.output].stride()
    offsets = torch.tensor([sum(at * stride for at, stride in zip(index, strides, strict=True)) for index in indices])

    def pick(name: str) -> torch.Tensor | None:
        tensor = run.tensors.get((name, subject.output))
        if tensor is None:
            return None
        return take(tensor.view(-1), offsets).cpu()

    picked = {side: values for side in run.info.sides_with(subject.output) if (values := pick(side)) is not None}
    noise, unwritten = pick(NOISE), pick(unwritten_by(subject.actual))
    errors = Errors(picked[subject.expected], picked[subject.actual], subject.limit, noise)
    measures = torch.stack([errors.signed, errors.relative, errors.ulp, errors.allowed.double(), errors.ratio], 1)
    return tuple(
        replace(
            Element(index, tuple(reading(side, values[i]) for side, values in picked.items()), *measures[i].tolist()),
            noise=None if noise is None else errors.noise[i].item(),
            unwritten=unwritten is not None and bool(unwritten[i]),
        )
        for i, index in enumerate(indices)
    )
