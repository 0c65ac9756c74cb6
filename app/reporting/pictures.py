"""The heatmaps of the web page, of a size that does not depend on the tensors'."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL import Image

from kernelscope.reporting.changes import Result
from kernelscope.reporting.colours import DARK, LIGHT, ColourScale, Theme, is_wrong_throughout
from kernelscope.reporting.planes import METRICS, Plane, axis_names, fitting_metric
from kernelscope.reporting.readouts import Reader
from kernelscope.schema import formatting
from kernelscope.schema.queries import Metric, Span, Tile, TileRequest
from kernelscope.schema.report import Check
from kernelscope.worker.client import Querier

_CELLS, _CELLS_IN_FLOAT64 = (64, 160), (48, 112)  # Either takes at most 0.36 MB with its readout.
_NEAR = 6, 10  # elements on each side of the worst


class Drawing(NamedTuple):
    """A map and its colour bar in one theme, as data URLs."""

    cells: str
    bar: str
    ticks: list[tuple[float, str]]
    is_one_colour: bool


@dataclass(frozen=True)
class Heatmap:
    title: str
    caption: str
    light: Drawing
    dark: Drawing
    axes: tuple[str, str]
    tile: Tile
    readout: dict[str, Any]  # for the page's script
    worst: str
    worst_at: tuple[float, float] | None  # from the top and from the left, as shares of the map
    first_step: tuple[str, float, str] | None  # the side from which it is measured, the share, and its name

    @property
    def is_blank(self) -> bool:
        return self.light.is_one_colour


def overview(
    query: Querier, result: Result, check: Check, title: str, plane: Plane, shared: Sequence[NDArray[Any]] = ()
) -> Heatmap | str:
    """Returns an output's heatmap, or a sentence if it would be blank. Maps with `shared` ratios have one scale."""
    if check.metrics.worst_index is None and not check.metrics.mismatched:
        return f"{title} equals the {check.against} in every element."
    found = _heatmap(query, result, check, title, plane, [(0, size) for size in plane.size], shared)
    if check.metrics.elements == 1:
        return f"{title} is one element. {found.worst}."
    if not found.is_blank:
        return found
    if count := check.metrics.mismatched:
        return f"{title} is evenly wrong, in {count:,} of {check.metrics.elements:,} elements. One is {found.worst}."
    share = formatting.percent(check.metrics.worst_ratio)
    return f"{title} is evenly within its limit. The worst element uses {share} of it: {found.worst}."


def close_up(query: Querier, result: Result, check: Check, plane: Plane, whole: Heatmap) -> Heatmap | None:
    """Returns the elements near the worst one, unless they are all alike or the whole map shows no more."""
    output, worst = result.report.run.output(check.output), check.metrics.worst_index
    if not worst:
        return None
    plane = plane.through(worst)
    around = zip(plane.position(worst) or (), _NEAR, plane.size, strict=True)
    spans = [
        (start := max(0, min(at - by, size - 2 * by - 1)), min(size, start + 2 * by + 1)) for at, by, size in around
    ]
    if spans == [whole.tile.rows, whole.tile.columns] and plane.size[0] * plane.size[1] == check.metrics.elements:
        return None
    found = _heatmap(query, result, check, f"Near the worst, {formatting.place(output, worst)}", plane, spans)
    return None if found.is_blank else found


def _heatmap(
    query: Querier,
    result: Result,
    check: Check,
    title: str,
    plane: Plane,
    spans: list[Span],
    shared: Sequence[NDArray[Any]] = (),
) -> Heatmap:
    run, output, worst = result.report.run, result.report.run.output(check.output), check.metrics.worst_index
    reader = Reader(
        query,
        run,
        check.error_map(run.id, result.candidate, "ratio" if shared else fitting_metric(check.limit)),
    )
    cells = _CELLS_IN_FLOAT64 if reader.needs_float64 else _CELLS
    request = TileRequest(reader.error_map, plane.region(*spans), *plane.axes, *cells)
    tile = query(run, request, Tile)
    throughout = not shared and is_wrong_throughout(tile.over.numpy())
    has_no_limit = (
        reader.error_map.metric == "differs" or formatting.ratio(float(np.median(tile.values.numpy()))) == "∞"
    )
    if throughout and has_no_limit:
        # Against a limit of zero a ratio means nothing, so the size of the errors is shown.
        reader = Reader(query, run, replace(reader.error_map, metric="absolute"))
        request = replace(request, error_map=reader.error_map)
        tile = query(run, request, Tile)
    shown = reader.error_map.metric
    light, dark = (_drawn(tile, shown, theme, shared) for theme in (LIGHT, DARK))
    reduced = [
        output.axes[axis]
        for axis, (start, stop) in enumerate(request.region)
        if axis not in plane.axes and stop - start > 1
    ]
    caption = METRICS[shown] + (f", the worst over {formatting.some(reduced)}" if reduced else "") + "."
    if throughout:
        extent = "throughout" if tile.over.numpy().all() else "nearly throughout"
        caption += f" It is wrong {extent}, so yellow to red runs from its least error to its greatest."
    names = axis_names(output, plane.axes)
    row, column = (worst and plane.position(worst)) or (0, 0)
    return Heatmap(
        title,
        caption,
        light,
        dark,
        names,
        tile,
        reader.readout(request, tile),
        "" if worst is None else reader.worst_in(tuple((at, at + 1) for at in worst)),
        (_share(tile, 0, row, 0.5), _share(tile, 1, column, 0.5)) if worst else None,
        _first_step(check, output.step_axis, plane, tile, names),
    )


def _share(tile: Tile, side: int, index: int, within: float) -> float:
    """Returns how far down (side 0) or across the map a point lies that is `within` the cell of this index."""
    (start, _), step = ((tile.rows, tile.row_step), (tile.columns, tile.column_step))[side]
    return ((index - start) // step + within) / tile.values.shape[side]


def _first_step(
    check: Check, axis: int | None, plane: Plane, tile: Tile, names: tuple[str, str]
) -> tuple[str, float, str] | None:
    if check.first_step is None or axis is None or axis not in plane.axes:
        return None
    side = plane.axes.index(axis)
    if check.first_step not in range(*(tile.rows, tile.columns)[side]):
        return None
    return ("top", "left")[side], _share(tile, side, check.first_step, 0), f"{names[side]} {check.first_step:,}"


def _drawn(tile: Tile, metric: Metric, theme: Theme, shared: Sequence[NDArray[Any]]) -> Drawing:
    scale = ColourScale(metric, True, tile.peak, theme, is_exact=metric == "absolute")
    scale = scale.fitted_to(*(shared or [tile.values.numpy()]))
    cells = scale.picture(tile)
    return Drawing(_png(cells), _png(scale.bar()[::-1]), scale.ticks(), bool((cells == cells[0, 0]).all()))


def _png(colours: NDArray[np.uint8]) -> str:
    Image.fromarray(np.ascontiguousarray(colours)).save(data := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()
