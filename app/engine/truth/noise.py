"""The error that rounding alone explains, element by element. docs/verdicts.md gives the method and its reasons."""

import math
from dataclasses import dataclass

import torch

from kernelscope.model.report import NoiseInfo

_SHORTEST_ROW = 32
_SAMPLE = 2**16


@dataclass(frozen=True)
class Rounding:
    """What may round in a run."""

    narrow: float  # eps of the 16-bit intermediates that are allowed, or 0
    wide: float  # eps of accumulators
    longest_sum: int
    computed: bool  # whether the reference does any arithmetic

    @property
    def slack(self) -> float:
        """How many wide roundings a right kernel may be off by: a running sum loses about the root of its length."""
        return min(400.0, max(32.0, 0.6 * math.sqrt(self.longest_sum)))


@dataclass
class Spreads:
    """Mean squared changes of the truth under jitter."""

    narrow: torch.Tensor | None  # under one narrow rounding of each input
    stepwise: torch.Tensor | None  # and of each op's result too
    wide: torch.Tensor  # under `slack` wide roundings at every op


def as_rows(tensor: torch.Tensor) -> torch.Tensor:
    """A matrix whose rows are the trailing axes, enough of them to average over."""
    width = 1
    for size in reversed(tensor.shape):
        width *= size
        if width >= _SHORTEST_ROW:
            break
    return tensor.reshape(-1, width)


def sample(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.reshape(-1)
    return flat[:: len(flat) // _SAMPLE | 1]


def ordinary(values: torch.Tensor) -> torch.Tensor:
    """Finite, and not a mask's stand-in for infinity: a huge value that lies far beyond all the others."""
    sizes = sample(values).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)].sort().values
    gaps = sizes[1:][(sizes[1:] > 100 * sizes[:-1]) & (sizes[1:] > 9e3)]
    return values.abs() < (gaps[-1] / 2 if len(gaps) else torch.inf)


def row_rms(rows: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    return _mean(rows.square(), counted, 1).sqrt()


def expected_error(
    truth: torch.Tensor, baseline: torch.Tensor, spreads: Spreads, rounding: Rounding
) -> tuple[torch.Tensor, NoiseInfo]:
    """The noise, and how many times it a right kernel's RMS error may be."""
    rows, dtype = as_rows(truth), torch.finfo(baseline.dtype)
    counted = ordinary(rows)
    size = rows.abs().nan_to_num(nan=0, posinf=0)
    scale = row_rms(rows, counted)
    slip = (as_rows(baseline).double() - rows).abs().nan_to_num(nan=0, posinf=0)
    wide = _steadied(as_rows(spreads.wide), size, counted)
    # A gradient that cancels exactly leaves only float64's own rounding, which gives no scale to hold anything to.
    zero = bool((size <= 1e-5 * wide).all())
    cap = torch.inf if zero else scale

    # fp8 steps are so coarse that a neighbour is the most that can be allowed. GPUs flush wider subnormals to zero.
    last_rounding = size.clamp_min(dtype.smallest_normal) * (dtype.eps / (6 if dtype.bits == 8 else 2))
    if dtype.smallest_normal < 1e-30:
        last_rounding.clamp_min_(dtype.smallest_normal)
    noise = torch.maximum(last_rounding, size * (rounding.narrow / 2))
    if spreads.narrow is not None:
        narrow = _steadied(as_rows(spreads.narrow), size, counted)
        noise = torch.maximum(noise, narrow.clamp_max(rounding.narrow * cap))
    # No kernel rounds at every step, but any one step may be where an element cancels.
    if spreads.stepwise is not None and rounding.narrow:
        stepwise = _steadied(as_rows(spreads.stepwise), size, counted)
        noise = torch.maximum(noise, stepwise.clamp_max(2 * rounding.narrow * cap) / 3)
    # A kernel may be as inexact as the reference, though never by so much that zeros would do.
    if dtype.bits > 8:
        beyond_last = torch.where(slip > 1.01 * last_rounding, slip, 0.0)
        noise = torch.maximum(noise, (1.6 * _pooled(beyond_last.square(), size, counted)).clamp_max(cap / 8))
    noise = torch.maximum(noise, slip / 4)
    # Formulas such as 1 + erf(x) and exp(x) - 1 cancel against a 1 that the reference's single op never shows.
    wide = torch.maximum(wide, 8 * rounding.wide * scale)
    allowed, honest = torch.maximum(noise, wide), torch.maximum(noise, wide / rounding.slack)

    # The slack is set apart only so that the heatmap can show plain roundings.
    used = sample(counted & (size > 100 * wide))
    slack = (sample(allowed) / sample(honest))[used].median().item() if used.any() else 1.0
    slack = float(f"{slack:.2g}") if slack > 1.5 else 1.0
    noise = (allowed / slack).view(truth.shape)
    info = NoiseInfo(slack, exact=not rounding.computed and not bool(slip.any()), zero=zero)
    return (noise if baseline.dtype == torch.float64 else noise.float()), info


def _mean(values: torch.Tensor, counted: torch.Tensor, dim: int) -> torch.Tensor:
    return torch.where(counted, values, 0.0).sum(dim, keepdim=True) / counted.sum(dim, keepdim=True).clamp_min(1)


def _steadied(squares: torch.Tensor, size: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    """A few runs often miss an element's spread by chance, so it is at least what like elements show."""
    moved = counted & (squares > 0)
    # One element that jumps, at a tie or a quantiser's threshold, must not loosen its whole row.
    tamed = torch.minimum(squares, (30 * _mean(squares.sqrt(), moved, 1)).square())
    return torch.maximum(squares.sqrt(), torch.where(moved, _pooled(tamed, size, moved), 0.0))


def _pooled(squares: torch.Tensor, size: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    """The RMS to expect from an element's row, its column and its magnitude.

    Magnitude tells error that is relative to each element from error that is the same for all, as where terms cancel.
    """
    model = _mean(squares, counted, 1)
    scale = row_rms(size, counted)
    if len(squares) >= 16:
        model = model * _mean((squares / model).nan_to_num(), counted & (model > 0), 0)
        scale = scale * _mean((size / scale).nan_to_num().square(), counted, 0).sqrt()
    counted = counted & (model > 0)
    magnitude = (size / scale).nan_to_num()
    ranked = sample(magnitude)[sample(counted)].sort().values
    classes = min(64, len(ranked) // 32)
    if classes < 2:
        return model.sqrt().expand_as(squares)
    edges = ranked[torch.arange(1, classes, device=ranked.device) * len(ranked) // classes]
    member = torch.bucketize(magnitude, edges)
    picked, weights = sample(member), sample(counted).double()
    share = torch.where(sample(counted), sample(squares / model), 0.0)
    by_class = picked.bincount(share, classes) / picked.bincount(weights, classes).clamp_min(1)
    return (model * by_class[member]).sqrt()
