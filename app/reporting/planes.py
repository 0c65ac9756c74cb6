"""What a heatmap shows, in the window and in the web page: its metric, its two axes and its slices."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal, Self

import numpy as np

from kernelscope.reporting.colours import THROUGHOUT
from kernelscope.schema.queries import ErrorMap, Metric, Region, Span, Tile, TileRequest
from kernelscope.schema.report import Check, OutputInfo, RunInfo
from kernelscope.schema.rules import LOGIC_LIMIT, Limit, in_float64
from kernelscope.worker.client import Querier

FLOAT64: Final = "float64"
Measure = Metric | Literal["float64"]  # what a view can be asked to show
METRICS: dict[Measure, str] = {
    "ratio": "error / limit",
    "differs": "equal or not",
    "absolute": "absolute error",
    "relative": "relative error",
    "signed": "signed error",
    "ulp": "error in ULPs",
    FLOAT64: "float64 difference",
    "actual": "values of",
    "expected": "values of",
}
_STEP_NAME = re.compile(r"([TLS]|n_?ctx|(\w+_)?(seq|step|time|token)\w*)( \(.*\))?", re.IGNORECASE)
_PROFILE_CELLS = 512
VALUES: tuple[Metric, ...] = ("actual", "expected")


def fitting_metric(limit: Limit) -> Metric:
    """Returns the default metric for a limit, so that the colours turn warm at that limit."""
    return "differs" if limit == Limit() else "ratio"


def first_metric(check: Check) -> Metric:
    """Where nearly every element differs from an exact result, only the size of the errors can show structure."""
    metric, metrics = fitting_metric(check.limit), check.metrics
    return "absolute" if metric == "differs" and metrics.share >= THROUGHOUT and not metrics.of_indices else metric


def usual_metric(current: Measure, fitting: Metric) -> Measure:
    """Returns the metric to show after the rule has changed. One that follows no rule stays."""
    return fitting if current in ("ratio", "differs") else current


def float64_map(run: RunInfo, candidate: str, output: str) -> ErrorMap | str:
    """Returns the difference between a candidate's float64 run and the truth, or a sentence on why there is none."""
    if in_float64(candidate) in run.implementations_with(output):
        truth = run.truth_of(in_float64(candidate), output)
        return ErrorMap(run.id, output, in_float64(candidate), truth, LOGIC_LIMIT, "absolute")
    logic = run.implementations[candidate].logic
    return f"{candidate} has no {output} in float64{f', since {logic.reason}' if logic and logic.reason else ''}."


def _structure_of(profile: Tile) -> int:
    """Ranks an axis by the worst errors along it: 2 if only some positions are wrong, 1 if they differ tenfold."""
    over, sizes = profile.over.numpy(), np.nan_to_num(profile.values.numpy(), nan=np.inf)
    return 2 if over.any() and not over.all() else int(sizes.max() / 10 > sizes.min())


def fault_structure(query: Querier, run: RunInfo, candidate: str, check: Check) -> list[int]:
    """Ranks each axis of a failing output, for `Plane.usual`. It is empty if there is no choice of axes to make."""
    shape = run.output(check.output).shape
    if not (check.failed and check.metrics.elements and sum(size > 1 for size in shape) > 2):
        return []
    error_map, whole = check.error_map(run.id, candidate), run.output(check.output).region
    requests = (TileRequest(error_map, whole, None, axis, 1, _PROFILE_CELLS) for axis in range(len(shape)))
    return [_structure_of(query(run, each, Tile)) for each in requests]


def step_like_axis(output: OutputInfo) -> int | None:
    """Returns the axis along which an error may build up: the declared one, or one that is named as a sequence is."""
    named = (axis for axis, name in enumerate(output.axes) if _STEP_NAME.fullmatch(name) and output.shape[axis] > 1)
    return next(named, None) if output.step_axis is None else output.step_axis


@dataclass(frozen=True)
class Plane:
    """Two axes of an output. Each of the others is sliced, or (None) reduced to its worst element."""

    shape: tuple[int, ...]
    row_axis: int | None
    column_axis: int | None
    slices: tuple[int | None, ...]

    @classmethod
    def usual(cls, output: OutputInfo, sliced: tuple[int, int] | None = None, structure: Sequence[int] = ()) -> Self:
        """Returns the default plane: the axes with most `structure`, else a step axis and the last longer than 1."""
        scores = structure or [0] * len(output.shape)
        free = [axis for axis in range(len(output.shape)) if not sliced or axis != sliced[0]]
        ranked = sorted(free, key=lambda axis: (output.shape[axis] > 1, scores[axis], axis == output.step_axis, axis))
        row_axis, column_axis = [None, None, *sorted(ranked[-2:])][-2:]
        slices = tuple(sliced[1] if sliced and axis == sliced[0] else None for axis in range(len(output.shape)))
        return cls(output.shape, row_axis, column_axis, slices)

    @property
    def axes(self) -> tuple[int | None, int | None]:
        return self.row_axis, self.column_axis

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = (1 if axis is None else self.shape[axis] for axis in self.axes)
        return rows, columns

    def with_axes(self, row_axis: int | None, column_axis: int | None) -> Self:
        """Returns the plane with these axes. Choosing one axis for both rows and columns swaps the two."""
        if row_axis is not None and row_axis == column_axis:
            row_axis, column_axis = self.column_axis, self.row_axis
        slices = tuple(None if axis in (row_axis, column_axis) else at for axis, at in enumerate(self.slices))
        return replace(self, row_axis=row_axis, column_axis=column_axis, slices=slices)

    def through(self, index: tuple[int, ...]) -> Self:
        """Returns the plane sliced so that the element lies on it."""
        return replace(self, slices=tuple(None if axis in self.axes else at for axis, at in enumerate(index)))

    def unsliced(self) -> Self:
        return replace(self, slices=(None,) * len(self.shape))

    def position(self, index: tuple[int, ...]) -> tuple[int, int] | None:
        """Returns where the element is drawn, or None if a slice hides it."""
        if any(at is not None and at != index[axis] for axis, at in enumerate(self.slices)):
            return None
        row, column = (0 if axis is None else index[axis] for axis in self.axes)
        return row, column

    def elements_per_cell(self, tile: Tile) -> int:
        reduced = (size for axis, size in enumerate(self.shape) if axis not in self.axes and self.slices[axis] is None)
        return tile.row_step * tile.column_step * math.prod(reduced)

    def region(self, rows: Span, columns: Span) -> Region:
        drawn = {self.row_axis: rows, self.column_axis: columns}
        others = [(0, size) if at is None else (at, at + 1) for size, at in zip(self.shape, self.slices, strict=True)]
        return tuple(drawn.get(axis, span) for axis, span in enumerate(others))


def axis_names(output: OutputInfo, axes: tuple[int | None, int | None]) -> tuple[str, str]:
    """Returns the names of a map's rows and columns. A side that stands for no axis has none."""
    rows, columns = ("" if axis is None else output.axes[axis] for axis in axes)
    return rows, columns


def slices_note(output: OutputInfo, slices: Sequence[int | None]) -> str:
    """Returns the sentence by which another view says that it follows the heatmap's slices, if there are any."""
    fixed = [f"{name} = {at}" for name, at in zip(output.axes, slices, strict=True) if at is not None]
    return f"Only {', '.join(fixed)}, as in the heatmap." if fixed else ""
