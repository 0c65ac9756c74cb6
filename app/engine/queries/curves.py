"""The worst error at each position along an axis."""

from msgspec.structs import replace

from kernelscope.engine.queries.tiles import tile
from kernelscope.engine.run import Run
from kernelscope.schema.queries import Curve, Drift, DriftRequest, ErrorMap, Tile, TileRequest

_CURVE_POINTS = 2048


def drift(run: Run, request: DriftRequest) -> Drift:
    curves = []
    for error_map in request.error_maps:
        along = _along(run, error_map, request)
        restarted = run.find("restarted", error_map.actual, error_map.output) is not None
        stepped = restarted and request.axis == run.info.output(error_map.output).step_axis
        from_restarts = _along(run, replace(error_map, restarted=True), request) if stepped else None
        curves.append(Curve(error_map.actual, along, _first_mismatch(run, error_map, request, along), from_restarts))
    band, baseline = (_along(run, each, request) if each else None for each in (request.band, request.baseline))
    return Drift(tuple(curves), band, baseline)


def _along(run: Run, error_map: ErrorMap, request: DriftRequest, span: tuple[int, int] | None = None) -> Tile:
    axis = request.axis
    region = list(request.region or ((0, size) for size in run.info.output(error_map.output).shape))
    region[axis] = span or region[axis]
    return tile(run, TileRequest(error_map, tuple(region), None, axis, 1, _CURVE_POINTS))


def _first_mismatch(run: Run, error_map: ErrorMap, request: DriftRequest, along: Tile) -> int | None:
    """Returns the first position along the axis that holds a mismatch."""
    over = along.over.numpy()[0]
    if not over.any():
        return None
    start = along.columns[0] + int(over.argmax()) * along.column_step
    if along.column_step == 1:
        return start
    span = start, min(start + along.column_step, along.columns[1])
    return _first_mismatch(run, error_map, request, _along(run, error_map, request, span))
