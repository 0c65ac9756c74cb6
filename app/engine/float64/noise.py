"""The error that rounding alone explains, element by element. docs/verdicts.md gives the method and its reasons."""

import math
from dataclasses import dataclass

import torch

from kernelscope.engine.compare.blocks import sample
from kernelscope.engine.float64 import thresholds
from kernelscope.schema.report import NoiseInfo


@dataclass(frozen=True)
class Rounding:
    """What may round in a run."""

    low: float  # eps of the 16-bit intermediates that are allowed, or 0
    high: float  # eps of accumulators
    longest_sum: int
    computed: bool  # whether the reference does any arithmetic
    floor: float = 0.0  # an error of this share of the row's RMS is allowed throughout
    cancels: bool = False  # its error follows the operands of a matrix product, however small the row is

    @property
    def slack(self) -> float:
        """Returns by how many high-precision roundings a right kernel may be off."""
        return min(
            thresholds.MOST_SLACK,
            max(thresholds.LEAST_SLACK, thresholds.SLACK_PER_ROOT_OF_SUM * math.sqrt(self.longest_sum)),
        )


@dataclass
class Spreads:
    """Mean squared changes of the truth under jitter."""

    low: torch.Tensor | None  # under one low-precision rounding of each input
    every_op: torch.Tensor | None  # and of each op's result too
    high: torch.Tensor  # under `slack` high-precision roundings at every op


def as_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a matrix whose rows are the trailing axes, enough of them to average over."""
    width = 1
    for size in reversed(tensor.shape):
        width *= size
        if width >= thresholds.SHORTEST_ROW:
            break
    return tensor.reshape(-1, width)


def ordinary(values: torch.Tensor) -> torch.Tensor:
    """Returns which values are finite, and are not a mask's stand-in for infinity."""
    sizes = sample(values).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)].sort().values
    gaps = sizes[1:][(sizes[1:] > thresholds.MASK_GAP * sizes[:-1]) & (sizes[1:] > thresholds.MASK_FILL)]
    return values.abs() < (gaps[-1] / 2 if len(gaps) else torch.inf)


def row_rms(rows: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    return _mean(rows.square(), counted, 1).sqrt()


def row_sizes(values: torch.Tensor) -> torch.Tensor:
    """Returns for each element the RMS of the ordinary values in its row."""
    rows = as_rows(values)
    return row_rms(rows, ordinary(rows)).expand_as(rows).reshape(values.shape)


def rms(values: torch.Tensor, counted: torch.Tensor | None = None) -> float:
    """Returns the RMS of the counted values, or else of the finite ones."""
    counted = values.isfinite() if counted is None else counted
    return math.sqrt(_mean(values.square().flatten(), counted.flatten(), 0).item())


def without_artefacts(squares: torch.Tensor, truth: torch.Tensor, baseline: torch.Tensor, slack: float) -> torch.Tensor:
    """Replaces a spread that the reference's own error belies.

    An op may take a threshold from its dtype, as a pseudo-inverse does. Jitter then crosses that of float64, and moves
    the result as no real rounding would.
    """
    own = (baseline.double() - truth).abs().nan_to_num(nan=0, posinf=0)
    own = torch.maximum(own, truth.abs().nan_to_num(nan=0, posinf=0) * torch.finfo(torch.float32).eps)
    typical = sample(own).median()
    is_artefact = typical > 0 and sample(squares).median().sqrt() > thresholds.ARTEFACT * slack * typical
    return (own * slack).square() if is_artefact else squares


def pooled_spread(squares: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Returns each element's spread, raised to that of like elements."""
    rows = as_rows(truth)
    size = rows.abs().nan_to_num(nan=0, posinf=0)
    return _at_least_pooled(as_rows(squares), size, ordinary(rows)).view(truth.shape)


def expected_error(
    truth: torch.Tensor, baseline: torch.Tensor, spreads: Spreads, rounding: Rounding
) -> tuple[torch.Tensor, NoiseInfo]:
    """Returns the noise, and how many times that a right kernel's RMS error may be."""
    rows, dtype = as_rows(truth), torch.finfo(baseline.dtype)
    counted = ordinary(rows)
    size = rows.abs().nan_to_num(nan=0, posinf=0)
    scale = row_rms(rows, counted)
    own_error = (as_rows(baseline).double() - rows).abs().nan_to_num(nan=0, posinf=0)
    high = _at_least_pooled(as_rows(spreads.high), size, counted)
    zero = bool((size <= thresholds.ZERO_WITHIN_NOISE * high).all())
    # Where terms cancel, a row is smaller than its operands and their error, so the whole's size counts too.
    cap = torch.inf if zero else scale.clamp_min(rms(rows, counted))

    steps = thresholds.LAST_ROUNDING_FP8 if dtype.bits == 8 else thresholds.LAST_ROUNDING
    last_rounding = size.clamp_min(dtype.smallest_normal) * (dtype.eps * steps)
    if dtype.smallest_normal < thresholds.FLUSHED_BELOW:
        last_rounding.clamp_min_(dtype.smallest_normal)
    noise = torch.maximum(last_rounding, size * (rounding.low / 2))
    if spreads.low is not None:
        low = _at_least_pooled(as_rows(spreads.low), size, counted)
        noise = torch.maximum(noise, low.clamp_max(rounding.low * cap))
    if spreads.every_op is not None and rounding.low:
        every_op = _at_least_pooled(as_rows(spreads.every_op), size, counted)
        every_op = every_op.clamp_min(rms(every_op, counted) if rounding.cancels else 0.0)
        share = thresholds.CANCELLING_SHARE if rounding.cancels else thresholds.EVERY_OP_SHARE
        most = (thresholds.CANCELLING_CAP if rounding.cancels else thresholds.EVERY_OP_CAP) * rounding.low * cap
        noise = torch.maximum(noise, every_op.clamp_max(most) * share)
    if rounding.floor:
        noise = torch.maximum(noise, rounding.floor * torch.maximum(size, scale))
    if dtype.bits > 8:
        beyond_last = torch.where(own_error > thresholds.BEYOND_LAST_ROUNDING * last_rounding, own_error, 0.0)
        alike = thresholds.REFERENCE_ERROR_FACTOR * _pooled(beyond_last.square(), size, counted)
        noise = torch.maximum(noise, alike.clamp_max(cap * thresholds.REFERENCE_ERROR_CAP))
    noise = torch.maximum(noise, own_error * thresholds.OWN_ERROR_SHARE)
    high = torch.maximum(high, thresholds.HIDDEN_CANCELLATION * rounding.high * scale)
    allowed, without_slack = torch.maximum(noise, high), torch.maximum(noise, high / rounding.slack)

    # The slack is set apart only so that the heatmap can show plain roundings.
    used = sample(counted & (size > thresholds.CLEAR_OF_NOISE * high))
    slack = (sample(allowed) / sample(without_slack))[used].median().item() if used.any() else 1.0
    slack = float(f"{slack:.2g}") if slack > thresholds.NOTABLE_SLACK else 1.0
    noise = (allowed / slack).view(truth.shape)
    info = NoiseInfo(slack, exact=not rounding.computed and not bool(own_error.any()), zero=zero)
    return (noise if baseline.dtype == torch.float64 else noise.float()), info


def _mean(values: torch.Tensor, counted: torch.Tensor, dim: int) -> torch.Tensor:
    return torch.where(counted, values, 0.0).sum(dim, keepdim=True) / counted.sum(dim, keepdim=True).clamp_min(1)


def _at_least_pooled(squares: torch.Tensor, size: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    """Returns each element's spread or, since a few runs often miss it by chance, what like elements show."""
    moved = counted & (squares > 0)
    capped = torch.minimum(squares, (thresholds.LARGEST_JUMP * _mean(squares.sqrt(), moved, 1)).square())
    return torch.maximum(squares.sqrt(), torch.where(moved, _pooled(capped, size, moved), 0.0))


def _pooled(squares: torch.Tensor, size: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    """Returns the RMS to expect from an element's row, its column and its magnitude.

    Magnitude tells error that is relative to each element from error that is the same for all, as where terms cancel.
    """
    model = _mean(squares, counted, 1)
    scale = row_rms(size, counted)
    if len(squares) >= thresholds.FEWEST_ROWS_FOR_COLUMNS:
        model = model * _mean((squares / model).nan_to_num(), counted & (model > 0), 0)
        scale = scale * _mean((size / scale).nan_to_num().square(), counted, 0).sqrt()
    counted = counted & (model > 0)
    magnitude = (size / scale).nan_to_num()
    ranked = sample(magnitude)[sample(counted)].sort().values
    classes = min(thresholds.MOST_MAGNITUDE_CLASSES, len(ranked) // thresholds.SMALLEST_CLASS)
    if classes < 2:
        return model.sqrt().expand_as(squares)
    edges = ranked[torch.arange(1, classes, device=ranked.device) * len(ranked) // classes]
    member = torch.bucketize(magnitude, edges)
    picked, weights = sample(member), sample(counted).double()
    share = torch.where(sample(counted), sample(squares / model), 0.0)
    by_class = picked.bincount(share, classes) / picked.bincount(weights, classes).clamp_min(1)
    return (model * by_class[member]).sqrt()
