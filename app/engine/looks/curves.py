"""The worst error at each position along an axis."""

from msgspec.structs import replace

from kernelscope.engine.looks.tiles import tile
from kernelscope.engine.run import Run
from kernelscope.model.rules import restarted
from kernelscope.model.views import (
    Curve,
    Drift,
    DriftRequest,
    Subject,
    Tile,
    TileRequest,
)

_CURVE_POINTS = 2048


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
