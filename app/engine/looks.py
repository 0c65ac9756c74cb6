"""Answers looks at a run: a picture of a region, its worst elements, and error along an axis."""

from collections.abc import Iterator

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import MaxPicture, blocks, cut, extent, index_in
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


def tile(run: Run, request: TileRequest) -> Tile:
    subject, region = request.subject, request.region
    axes = request.row_axis, request.column_axis
    rows, columns = ((0, 1) if axis is None else region[axis] for axis in axes)
    height, width = extent((rows, columns))
    steps = max(1, -(-height // request.max_rows)), max(1, -(-width // request.max_columns))
    if subject.output in run.info.kept:
        return _tile_of_kept(run, request, (rows, columns), steps)
    device = run.tensors[subject.actual, subject.output].device
    highest, lowest, over, blank = (MaxPicture((height, width), steps, device) for _ in range(4))
    unwritten = run.tensors.get((unwritten_by(subject.actual), subject.output))
    for block, errors in errors_in(run, subject, region):
        at = [0 if axis is None else block[axis][0] - region[axis][0] for axis in axes]
        values = errors.of(subject.metric)
        highest.add(_worst_of_others(values, *axes), *at)
        over.add(_worst_of_others(errors.mismatched.view(torch.uint8), *axes), *at)
        if unwritten is not None:
            blank.add(_worst_of_others(cut(unwritten, block).view(torch.uint8), *axes), *at)
        if subject.metric in SIGNED:
            lowest.add(_worst_of_others(-values, *axes), *at)
    values = torch.where(lowest.cells > highest.cells, -lowest.cells, highest.cells)
    arrays = (Array.of(each.cpu().numpy()) for each in (values, over.cells > 0))
    marked = None if unwritten is None or subject.metric == "expected" else Array.of((blank.cells > 0).cpu().numpy())
    return Tile(next(arrays), next(arrays), rows, columns, *steps, _peak(run, subject), marked)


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
    found: list[tuple[float, tuple[int, ...]]] = []
    for block, errors in errors_in(run, request.subject, request.region):
        sizes = _sizes(errors, request.subject)
        if len(found) == request.count and sizes.max().item() <= found[-1][0]:
            continue
        top, offsets = sizes.topk(min(request.count, len(sizes)))
        found += [(size, index_in(block, at)) for size, at in zip(top.tolist(), offsets.tolist(), strict=True)]
        found = sorted(found, key=lambda each: (-each[0], each[1]))[: request.count]
    return Elements(_elements(run, request.subject, [index for _, index in found]))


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
    expected, actual = (run.tensors[side, subject.output] for side in (subject.expected, subject.actual))
    noise = run.tensors.get((NOISE, subject.output))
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

    def pick(name: str) -> torch.Tensor | None:
        tensor = run.tensors.get((name, subject.output))
        if tensor is None:
            return None
        as_bytes = [tensor[index].reshape(1).view(torch.uint8) for index in indices]  # any dtype can be joined so
        return torch.cat(as_bytes).cpu().view(tensor.dtype)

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
