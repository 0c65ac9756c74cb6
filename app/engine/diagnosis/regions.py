"""Where the wrong elements lie, in the output's axis names."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kernelscope.schema.queries import Region, Span
from kernelscope.schema.report import OutputInfo


def axis_name(output: OutputInfo, axis: int) -> str:
    name, from_end = output.axes[axis], len(output.axes) - axis
    if name.startswith("axis ") and len(output.axes) <= 2:
        return "index" if len(output.axes) == 1 else ("column", "row")[from_end - 1]
    return name


def in_words(output: OutputInfo, region: Region, profiles: Sequence[NDArray[np.bool_]], count: int) -> str:
    """As in "head 4–7, from position 40 on". A profile marks the positions that hold a mismatch, or is empty."""
    share = count / math.prod(stop - start for start, stop in region)
    sparse = share < 0.02
    parts = [
        _along(axis_name(output, axis), size, span, np.flatnonzero(profile), count, sparse)
        for axis, (size, span, profile) in enumerate(zip(output.shape, region, profiles, strict=True))
    ]
    return ", ".join(filter(None, parts)) or ("scattered " if sparse else "in places " * (share < 0.5)) + "throughout"


def _along(name: str, size: int, span: Span, marked: NDArray[np.intp], count: int, sparse: bool) -> str:
    start, stop = span
    gaps = np.diff(marked)
    if size == 1:
        return ""
    name = f"{name} at" if name.startswith("axis ") else name
    if len(marked) > 3 and (gaps == gaps[0]).all() and gaps[0] > 1:
        return f"{name} {start:,}, {start + gaps[0]:,}, … {stop - 1:,}"
    runs = np.split(marked, np.flatnonzero(gaps > 1) + 1)
    if 1 < len(runs) <= 3 and (count <= 3 or (count >= 3 * len(marked) and len(marked) < 0.75 * (stop - start))):
        return f"{name} " + " and ".join(_span(int(run[0]), int(run[-1]) + 1) for run in runs)
    # Where mismatches are few and far between, some are missing near the ends by chance.
    by_chance = len(runs) > 3 and stop - start > size * (0.8 if sparse else 0.95)
    if stop - start == size or by_chance:
        return ""
    if stop == size and stop - start > 2:
        return f"{name} {start:,} and on" if name.endswith(" at") else f"from {name} {start:,} on"
    return f"{name} {_span(start, stop)}"


def _span(start: int, stop: int) -> str:
    return f"{start:,}" if stop - start == 1 else f"{start:,}–{stop - 1:,}"
