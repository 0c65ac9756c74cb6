"""Looks at a finished run. Its tensors stay in the engine; about a screenful of values comes back."""

from typing import Literal

from msgspec import Struct

from kernelscope.model.arrays import Array
from kernelscope.model.rules import Limit

Metric = Literal["noise", "ratio", "absolute", "relative", "signed", "ulp", "actual", "expected", "allowed", "differs"]
SIGNED: tuple[Metric, ...] = ("signed", "actual", "expected")
Span = tuple[int, int]  # start and stop along one axis
Region = tuple[Span, ...]


class Subject(Struct, frozen=True):
    """Which number is shown for each element of which output."""

    run: str
    output: str
    actual: str
    expected: str
    limit: Limit
    metric: Metric = "ratio"


class TileRequest(Struct, frozen=True, tag=True):
    """A picture of a region. Axes other than the two drawn are reduced to their worst element."""

    subject: Subject
    region: Region
    row_axis: int | None
    column_axis: int | None
    max_rows: int
    max_columns: int


class Tile(Struct, frozen=True, tag=True):
    values: Array  # in each cell the value of largest magnitude; NaN wins, then infinity
    over: Array  # whether the cell holds a mismatch
    rows: Span
    columns: Span
    row_step: int  # elements to a cell
    column_step: int
    peak: float  # of the whole output, so that colours hold still while panning
    unwritten: Array | None = None  # whether the cell holds an element that was never written


class WorstRequest(Struct, frozen=True, tag=True):
    subject: Subject
    region: Region
    count: int


class Reading(Struct, frozen=True):
    side: str
    value: str
    hex: str
    bits: str  # sign, exponent and mantissa apart


class Element(Struct, frozen=True):
    index: tuple[int, ...]
    readings: tuple[Reading, ...]
    error: float  # actual minus expected
    relative: float
    ulps: float
    allowed: float
    ratio: float
    noise: float | None = None  # the error over the expected rounding
    unwritten: bool = False


class Elements(Struct, frozen=True, tag=True):
    worst_first: tuple[Element, ...]


class DriftRequest(Struct, frozen=True, tag=True):
    subjects: tuple[Subject, ...]
    axis: int
    band: Subject | None = None  # how far rounding may reach
    baseline: Subject | None = None  # the reference against the truth


class Curve(Struct, frozen=True):
    candidate: str
    tile: Tile  # one row
    first_over: int | None


class Drift(Struct, frozen=True, tag=True):
    curves: tuple[Curve, ...]
    band: Tile | None = None
    baseline: Tile | None = None
