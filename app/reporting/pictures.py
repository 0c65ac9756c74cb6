"""The heatmaps and curves of the web page, of a size that does not depend on the tensors'."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL import Image

from kernelscope.reporting.changes import Result
from kernelscope.reporting.colours import LIGHT, ColourScale
from kernelscope.reporting.planes import METRICS, Plane, fitting_metric
from kernelscope.schema import formatting
from kernelscope.schema.queries import Drift, DriftRequest, Metric, Tile, TileRequest
from kernelscope.schema.report import Check
from kernelscope.worker.client import Querier

_CELLS = 96, 224
_NEAR = 6, 10  # elements on each side of the worst
WIDTH, HEIGHT = 800, 220  # of a curve's plot


@dataclass(frozen=True)
class Heatmap:
    title: str
    picture: str
    bar: str
    ticks: list[tuple[float, str]]
    axes: tuple[str, str]
    tile: Tile
    readout: dict[str, Any]  # for the page's script


@dataclass(frozen=True)
class Curves:
    title: str
    axis: str
    steps: int
    lines: list[tuple[str, str, str, str]]  # name, colour, dashes, points
    ticks: list[tuple[float, str]]
    limit: float


def heatmap(
    query: Querier, result: Result, check: Check, title: str, close_up: bool = False, metric: Metric | None = None
) -> Heatmap:
    """Returns the heatmap of one output. In a close-up each cell is one element, and its readout has both values."""
    run, output = result.report.run, result.report.run.output(check.output)
    error_map = check.error_map(run.id, result.candidate, metric or fitting_metric(check.limit))
    plane = Plane.usual(output)
    spans = [(0, size) for size in plane.size]
    if close_up and (worst := check.metrics.worst_index):
        plane = plane.through(worst)
        around = zip(plane.position(worst) or (), _NEAR, plane.size, strict=True)
        spans = [
            (start := max(0, min(at - by, size - 2 * by - 1)), min(size, start + 2 * by + 1)) for at, by, size in around
        ]
        title += f" {formatting.place(output, worst)}"
    request = TileRequest(error_map, plane.region(spans[0], spans[1]), *plane.axes, *_CELLS)
    tile = query(run, request, Tile)
    scale = ColourScale(error_map.metric, True, tile.peak, LIGHT)
    values = {METRICS[error_map.metric]: _packed(tile)}
    implementations: dict[Metric, str] = (
        {"actual": error_map.actual, "expected": error_map.expected} if close_up else {}
    )
    for each, implementation in implementations.items():
        values[implementation] = _packed(
            query(run, replace(request, error_map=replace(error_map, metric=each)), Tile), "<f8"
        )
    rows, columns = ("" if axis is None else output.axes[axis] for axis in plane.axes)
    readout = {
        "shape": tile.values.shape,
        "axes": [[rows, *tile.rows, tile.row_step], [columns, *tile.columns, tile.column_step]],
        "values": list(values.items()),
        "missing": tile.missing and base64.b64encode(np.packbits(tile.missing.numpy()).tobytes()).decode(),
    }
    return Heatmap(
        title, _png(scale.picture(tile)), _png(scale.bar()[::-1]), scale.ticks(), (rows, columns), tile, readout
    )


def curves(query: Querier, results: Sequence[tuple[str, Result]], output: str, axis: int) -> Curves:
    """Returns the worst error over its limit at each step, on a log scale, for each named result."""
    found: list[tuple[str, str, str, Tile]] = []
    for number, (name, result) in enumerate(results):
        check, colour = result.judgement.check(output), LIGHT.curves[number % len(LIGHT.curves)]
        assert check
        error_map = check.error_map(result.report.run.id, result.candidate)
        (curve,) = query(result.report.run, DriftRequest((error_map,), axis), Drift).curves
        found.append((name, colour, "10 4" if number % 2 else "", curve.tile))
        if curve.restarted:
            found.append((f"{name}, restarted at each step", colour, "2 3", curve.restarted))
    logs = [np.log10(np.nan_to_num(tile.values.numpy()[0], nan=1e9).clip(1e-3, 1e9)) for *_, tile in found]
    low, high = np.floor(min(-1, *map(np.min, logs))), np.ceil(max(1, *map(np.max, logs)))
    steps = max(tile.columns[1] for *_, tile in found)

    def height(log: Any) -> Any:
        return HEIGHT * (high - log) / (high - low)

    lines = []
    for (name, colour, dashes, tile), log in zip(found, logs, strict=True):
        across = np.arange(len(log)) * tile.column_step * WIDTH / max(1, steps - 1)
        lines.append(
            (name, colour, dashes, " ".join(f"{x:.1f},{y:.0f}" for x, y in zip(across, height(log), strict=True)))
        )
    ticks = [
        (height(power), formatting.number(10.0**power)) for power in np.arange(low, high + 1, 1 + (high - low) // 7)
    ]
    return Curves(output, results[0][1].report.run.output(output).axes[axis], steps, lines, ticks, height(0))


def _packed(tile: Tile, dtype: str = "<f4") -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(tile.values.numpy().astype(dtype).tobytes()).decode()


def _png(colours: NDArray[np.uint8]) -> str:
    Image.fromarray(np.ascontiguousarray(colours)).save(data := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()
