"""Says where the wrong elements lie, in the output's axis names."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kernelscope.engine.diagnosis import thresholds
from kernelscope.schema.queries import Region, Span
from kernelscope.schema.report import OutputInfo


def axis_name(output: OutputInfo, axis: int) -> str:
    name, from_end = output.axes[axis], len(output.axes) - axis
    if name.startswith("axis ") and len(output.axes) <= 2:
        return "index" if len(output.axes) == 1 else ("column", "row")[from_end - 1]
    return name


def describe_region(output: OutputInfo, region: Region, profiles: Sequence[NDArray[np.bool_]], count: int) -> str:
    """Returns text such as "head 4–7, from position 40 on".

    Each axis has a profile, which marks the positions that hold a mismatch, or is empty.
    """
    share = count / math.prod(stop - start for start, stop in region)
    sparse = share < thresholds.SCATTERED_SHARE
    parts = [
        _along(axis_name(output, axis), size, span, np.flatnonzero(profile), count, sparse)
        for axis, (size, span, profile) in enumerate(zip(output.shape, region, profiles, strict=True))
    ]
    if any(parts):
        return ", ".join(filter(None, parts))
    if sparse:
        return "scattered throughout"
    return "in places throughout" if share < thresholds.IN_PLACES_SHARE else "throughout"


def _along(name: str, size: int, span: Span, marked: NDArray[np.intp], count: int, sparse: bool) -> str:
    start, stop = span
    gaps = np.diff(marked)
    if size == 1:
        return ""
    name = f"{name} at" if name.startswith("axis ") else name
    if len(marked) >= thresholds.FEWEST_EVENLY_SPACED and (gaps == gaps[0]).all() and gaps[0] > 1:
        return f"{name} {start:,}, {start + gaps[0]:,}, … {stop - 1:,}"
    runs = np.split(marked, np.flatnonzero(gaps > 1) + 1)
    distinct = count >= thresholds.RUN_MISMATCHES * len(marked) and len(marked) < thresholds.RUN_FILL * (stop - start)
    if 1 < len(runs) <= thresholds.MOST_LISTED_RUNS and (count <= thresholds.MOST_LISTED_RUNS or distinct):
        return f"{name} " + " and ".join(span_text(int(run[0]), int(run[-1]) + 1) for run in runs)
    # Where mismatches are few and far between, some are missing near the ends by chance.
    whole_axis = thresholds.WHOLE_AXIS_IF_SCATTERED if sparse else thresholds.WHOLE_AXIS
    by_chance = len(runs) > thresholds.MOST_LISTED_RUNS and stop - start > size * whole_axis
    if stop - start == size or by_chance:
        return ""
    if stop == size and stop - start >= thresholds.SHORTEST_OPEN_SPAN:
        return f"{name} {start:,} and on" if name.endswith(" at") else f"from {name} {start:,} on"
    return f"{name} {span_text(start, stop)}"


def span_text(start: int, stop: int) -> str:
    return f"{start:,}" if stop - start == 1 else f"{start:,}–{stop - 1:,}"
