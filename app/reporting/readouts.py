"""The values that the web page gives for the cell under the pointer.

A cell may stand for many elements. Its values are those of its worst one, so that they belong together.
"""

import base64
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from kernelscope.reporting.planes import METRICS, axis_names
from kernelscope.schema import formatting
from kernelscope.schema.queries import Elements, ErrorMap, Region, Tile, TileRequest, WorstRequest
from kernelscope.schema.report import OutputInfo, RunInfo
from kernelscope.schema.rules import REFERENCE
from kernelscope.worker.client import Querier

# Within these limits every element is fetched. Past them the engine is asked for the worst of each of a few blocks.
_MOST_ELEMENTS, _MOST_SLICES = 2**21, 64
_BLOCKS = 8, 16


@dataclass(frozen=True)
class Reader:
    """Reads the values behind one heatmap."""

    query: Querier
    run: RunInfo
    error_map: ErrorMap

    @property
    def output(self) -> OutputInfo:
        return self.run.output(self.error_map.output)

    @property
    def needs_float64(self) -> bool:
        """Says whether float32 would make unequal values look equal."""
        return self.output.dtype.endswith(("64", "int32")) or self.error_map.actual not in self.run.candidates

    def worst_in(self, region: Region) -> str:
        """Returns the place and the values of a region's worst element, or nothing if none of it was saved."""
        found = self.query(self.run, WorstRequest(self.error_map, region, 1), Elements).worst_first
        if not found:
            return ""
        values = {each.implementation: each.value for each in found[0].values}
        listed = "; ".join(f"{name} {values[name]}" for name in self._value_maps())
        return f"{formatting.place(self.output, found[0].index)}: {listed}"

    def readout(self, request: TileRequest, tile: Tile) -> dict[str, Any]:
        """Returns what the page's script needs to describe each cell of the tile."""
        drawn = request.row_axis, request.column_axis
        lengths = [stop - start for start, stop in request.region]
        slices = math.prod(length for axis, length in enumerate(lengths) if axis not in drawn)
        is_small = math.prod(lengths) <= _MOST_ELEMENTS and slices <= _MOST_SLICES
        spans = (*tile.rows, tile.row_step), (*tile.columns, tile.column_step)
        return {
            "cells": tile.values.shape,
            "axes": [[name, *span] for name, span in zip(axis_names(self.output, drawn), spans, strict=True)],
            "metric": METRICS[self.error_map.metric],
            "errors": _packed(tile.values.numpy(), "<f4"),
            "missing": tile.missing and _packed(np.packbits(tile.missing.numpy()), "u1"),
            **(self._by_cell(request, tile) if is_small else self._by_block(request, tile)),
        }

    def _value_maps(self) -> dict[str, ErrorMap]:
        """Returns the candidate, the reference, and what the candidate was held against if that is another."""
        own = self.error_map
        others = {name: replace(own, expected=name, metric="expected") for name in (REFERENCE, own.expected)}
        return {own.actual: replace(own, metric="actual"), **others}

    def _by_cell(self, request: TileRequest, tile: Tile) -> dict[str, Any]:
        errors = np.nan_to_num(np.abs(self._in_cells(request, tile, self.error_map)), nan=np.inf)
        worst = errors.argmax(-1)[..., None]
        dtype = "<f8" if self.needs_float64 else "<f4"
        values = [
            (name, _packed(np.take_along_axis(self._in_cells(request, tile, each), worst, -1), dtype))
            for name, each in self._value_maps().items()
        ]
        return {
            "output": self.output.name[:200],
            "names": ["" if axis.startswith("axis ") else f"{axis}=" for axis in self.output.axes],
            "drawn": [request.row_axis, request.column_axis],
            "slices": [[start for start, _ in region] for region in _slices(request)],
            "worst": _packed(worst, "<u4"),
            "values": values,
        }

    def _in_cells(self, request: TileRequest, tile: Tile, error_map: ErrorMap) -> NDArray[np.float64]:
        """Returns every element, by the cell's row and column and then in the order of slice, row and column."""
        (rows, columns), down, across = tile.values.shape, tile.row_step, tile.column_step
        whole = replace(request, error_map=error_map, max_rows=rows * down, max_columns=columns * across)
        planes = np.stack(
            [self.query(self.run, replace(whole, region=each), Tile).values.numpy() for each in _slices(request)]
        )
        _, height, width = planes.shape
        padded = np.pad(planes.astype(np.float64), ((0, 0), (0, rows * down - height), (0, columns * across - width)))
        return padded.reshape(-1, rows, down, columns, across).transpose(1, 3, 0, 2, 4).reshape(rows, columns, -1)

    def _by_block(self, request: TileRequest, tile: Tile) -> dict[str, Any]:
        cells = [-(-count // most) for count, most in zip(tile.values.shape, _BLOCKS, strict=True)]
        rows, columns = (
            [(first, min(stop, first + step)) for first in range(start, stop, step)]
            for (start, stop), step in (
                (tile.rows, cells[0] * tile.row_step),
                (tile.columns, cells[1] * tile.column_step),
            )
        )

        def region(*spans: tuple[int, int]) -> Region:
            drawn = dict(zip((request.row_axis, request.column_axis), spans, strict=True))
            return tuple(drawn.get(axis, span) for axis, span in enumerate(request.region))

        # The output's name is left out, since it may be long and the caption has it.
        name = self.output.name
        blocks = [[self.worst_in(region(row, column)).removeprefix(name) for column in columns] for row in rows]
        return {"output": name[:200], "block": cells, "blocks": blocks}


def _slices(request: TileRequest) -> list[Region]:
    """Returns the region cut into planes of the two drawn axes."""
    drawn = request.row_axis, request.column_axis
    spans = [
        [span] if axis in drawn else [(at, at + 1) for at in range(*span)] for axis, span in enumerate(request.region)
    ]
    return list(product(*spans))


def _packed(values: NDArray[Any], dtype: str) -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(values.astype(dtype).tobytes()).decode()
