"""The sums and maxima that a pass gathers, and the metrics that follow from them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kernelscope.engine.compare.blocks import index_in, whole
from kernelscope.schema.report import Metrics

REL_MAX_FLOOR = 1e-12
_OVERVIEW_SIDE = 128
MOST_CELLS = _OVERVIEW_SIDE**2


class Sums(NamedTuple):
    mismatched: float
    error: float
    squared_error: float
    relative: float
    product: float
    squared_expected: float
    squared_actual: float
    nonfinite: float  # pairs in which either value is NaN or infinite
    nonfinite_mismatched: float
    expected_nan: float
    expected_inf: float
    actual_nan: float
    actual_inf: float


class Maxima(NamedTuple):
    error: float
    ulp: float
    expected: float
    ratio: float


class Comparison(NamedTuple):
    metrics: Metrics
    overview: NDArray[np.float64]  # the largest error over limit in each cell


def matrix_shape(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns the tensor's shape as a matrix, with the last axis across and all others down."""
    return math.prod(tensor.shape[:-1]), tensor.shape[-1] if tensor.dim() else 1


def cell_shape(rows: int, columns: int) -> tuple[int, int]:
    """Returns the rows and columns that one cell covers, so that the overview has about 128 by 128 cells."""
    across = max(_OVERVIEW_SIDE, _OVERVIEW_SIDE**2 // max(rows, 1))
    width = max(1, -(-columns // across))
    if rows * columns > 2**22:  # A cell is one GPU program, which reads fastest in long aligned runs.
        width = -(-width // 128) * 128
    down = max(1, _OVERVIEW_SIDE**2 // max(1, -(-columns // width)))
    return max(1, -(-rows // down)), width


def metrics_from(tensor: torch.Tensor, summed: Sequence[float], largest: Sequence[float], worst_offset: int) -> Metrics:
    sums, maxima = Sums(*summed), Maxima(*largest)
    finite = max(1, tensor.numel() - int(sums.nonfinite))
    lengths = math.sqrt(sums.squared_expected) * math.sqrt(sums.squared_actual)
    return Metrics(
        elements=tensor.numel(),
        mismatched=int(sums.mismatched),
        worst_index=index_in(whole(tensor), worst_offset) if maxima.ratio > 0 else None,
        worst_ratio=maxima.ratio,
        max_abs=maxima.error,
        mean_abs=sums.error / finite,
        rel_max=maxima.error / (maxima.expected + REL_MAX_FLOOR),
        mean_rel=sums.relative / finite,
        rms=math.sqrt(sums.squared_error / finite),
        max_ulp=maxima.ulp,
        cosine=max(-1.0, min(1.0, sums.product / lengths)) if 0 < lengths < math.inf else None,
        max_expected=maxima.expected,
        rms_expected=math.sqrt(sums.squared_expected / finite),
        expected_nan=int(sums.expected_nan),
        expected_inf=int(sums.expected_inf),
        actual_nan=int(sums.actual_nan),
        actual_inf=int(sums.actual_inf),
        nonfinite_mismatched=int(sums.nonfinite_mismatched),
    )
