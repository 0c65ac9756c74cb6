"""The drift curves of the web page. Places are percentages of the plot, from its top left."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelscope.reporting.changes import Result
from kernelscope.schema import formatting
from kernelscope.schema.queries import Drift, DriftRequest, Tile
from kernelscope.worker.client import Querier

_LEAST, _MOST = 1e-6, 1e9  # Errors over their limit are clipped to this range, which gives 0 and NaN a place.
_MOST_TICKS = 7


class Line(NamedTuple):
    name: str
    colour: int  # among the theme's curves
    dashes: str
    points: str


class FirstStep(NamedTuple):
    name: str
    step: int
    at: float


@dataclass(frozen=True)
class DriftPlot:
    title: str
    axis: str
    steps: int
    lines: list[Line]
    ticks: list[tuple[float, str]]
    limit: float
    first_steps: list[FirstStep]


def plot(query: Querier, results: Sequence[tuple[str, Result]], output: str, axis: int) -> DriftPlot | None:
    """Returns the worst error over its limit at each step, on a log scale, or None if there is no curve to see."""
    found: list[tuple[str, int, str, Tile]] = []
    firsts: list[tuple[str, int]] = []
    for number, (name, result) in enumerate(results):
        check = result.judgement.check(output)
        assert check
        error_map = check.error_map(result.report.run.id, result.candidate)
        (curve,) = query(result.report.run, DriftRequest((error_map,), axis), Drift).curves
        found.append((name, number, "10 4" if number % 2 else "", curve.tile))
        if curve.restarted:
            found.append((f"{name}, restarted at each step", number, "2 3", curve.restarted))
        is_stepped = axis == result.report.run.output(output).step_axis
        if (first := check.first_step if is_stepped else curve.first_over) is not None:
            firsts.append((name, first))
    ratios = [np.nan_to_num(tile.values.numpy()[0].astype(float), nan=_MOST).clip(_LEAST, _MOST) for *_, tile in found]
    steps = max(tile.columns[1] for *_, tile in found)
    if steps < 2 or max(map(np.max, ratios)) <= _LEAST:
        return None
    # A step with no error is drawn on the lower edge, and does not stretch the scale.
    low = np.floor(np.log10(min(each[each > _LEAST].min(initial=0.1) for each in ratios)))
    logs = [np.log10(each).clip(low) for each in ratios]
    high = np.ceil(max(1, *map(np.max, logs)))

    def down(log: Any) -> Any:
        return 100 * (high - log) / (high - low)

    def across(step: Any) -> Any:
        return 100 * step / (steps - 1)

    lines = []
    for (name, colour, dashes, tile), log in zip(found, logs, strict=True):
        points = zip(across(np.arange(len(log)) * tile.column_step), down(log), strict=True)
        lines.append(Line(name, colour, dashes, " ".join(f"{x:.2f},{y:.1f}" for x, y in points)))
    powers = np.arange(low, high + 1, 1 + (high - low) // _MOST_TICKS)
    return DriftPlot(
        output,
        results[0][1].report.run.output(output).axes[axis],
        steps,
        lines,
        [(down(power), formatting.number(10.0**power)) for power in powers],
        down(0),
        [FirstStep(name, step, across(step)) for name, step in firsts],
    )
