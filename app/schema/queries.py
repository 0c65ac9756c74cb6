"""Queries about a finished run. Its tensors stay in the engine, and about a screenful of values comes back."""

from typing import Literal

from msgspec import Struct

from kernelscope.schema.arrays import Array
from kernelscope.schema.launches import Store
from kernelscope.schema.rules import Limit

Metric = Literal["ratio", "absolute", "relative", "signed", "ulp", "actual", "expected", "allowed", "differs"]
SIGNED: tuple[Metric, ...] = ("signed", "actual", "expected")
Span = tuple[int, int]  # start and stop along one axis
Region = tuple[Span, ...]


class ErrorMap(Struct, frozen=True):
    """Which number is shown for each element of which output."""

    run: str
    output: str
    actual: str
    expected: str
    limit: Limit
    metric: Metric = "ratio"
    restarted: bool = False  # the actual values are those of steps that each began from the true state


class TileRequest(Struct, frozen=True, tag=True):
    """A picture of a region. Axes other than the two drawn are reduced to their worst element."""

    error_map: ErrorMap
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
    missing: Array | None = None  # whether a saved run has kept none of the cell's elements
    ties: Array | None = None  # whether the cell holds a choice that may go either way, and no mismatch


class WorstRequest(Struct, frozen=True, tag=True):
    error_map: ErrorMap
    region: Region
    count: int


class StoredValue(Struct, frozen=True):
    implementation: str
    value: str
    hex: str
    bits: str  # sign, exponent and mantissa apart
    decoded: tuple[str, ...] = ()  # what it holds, if it is packed or may be


class Element(Struct, frozen=True):
    index: tuple[int, ...]
    values: tuple[StoredValue, ...]
    error: float  # actual minus expected
    relative: float
    ulps: float
    allowed: float
    ratio: float
    unwritten: bool = False
    tie: bool = False
    is_index: bool = False


class Elements(Struct, frozen=True, tag=True):
    worst_first: tuple[Element, ...]


class OriginRequest(Struct, frozen=True, tag=True):
    """Asks who stored an element. The run may be a shrunk replay of the one whose output has this shape."""

    run: str
    candidate: str
    output: str
    shape: tuple[int, ...]
    index: tuple[int, ...]


class Origin(Struct, frozen=True, tag=True):
    index: tuple[int, ...]  # in the run that was asked
    count: int | None  # stores by the last launch that made any; None if the output is no kernel's
    stores: tuple[Store, ...] = ()  # the last, and the one before it


class GridRequest(Struct, frozen=True, tag=True):
    """Asks for the borders between programs in a tile, of a run that may be a shrunk replay."""

    run: str
    candidate: str
    shape: tuple[int, ...]
    view: TileRequest


class Grid(Struct, frozen=True, tag=True):
    # For each cell of the view's tile: whether another program stored the cell below it, and the one to its right.
    edges: tuple[Array, Array] | None


class DriftRequest(Struct, frozen=True, tag=True):
    error_maps: tuple[ErrorMap, ...]
    axis: int
    band: ErrorMap | None = None  # how far rounding may reach
    baseline: ErrorMap | None = None  # the reference against the truth
    region: Region | None = None  # the whole, unless other axes are sliced


class Curve(Struct, frozen=True):
    candidate: str
    tile: Tile  # one row
    first_over: int | None
    restarted: Tile | None = None  # with the true state put in before each step


class Drift(Struct, frozen=True, tag=True):
    curves: tuple[Curve, ...]
    band: Tile | None = None
    baseline: Tile | None = None
