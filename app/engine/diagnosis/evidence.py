"""What a failing run shows with no further call of any kernel."""

import math

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.diagnosis import geometry, patterns
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.schema.findings import OTHER, Finding
from kernelscope.schema.formatting import percent, some
from kernelscope.schema.launches import tile_name, tile_sizes

COARSEST_ROUNDING = 0.08  # a relative RMS error that no narrow type exceeds, unless a sum stalls


def guesses(sample: MismatchSample, operands: Tensors, symptoms: bool = False) -> list[Finding]:
    """Likeliest first. Where a guard has spoken, the values are only its `symptoms`."""
    if symptoms:
        return [each for each in (geometry.cliff(sample), geometry.tail(sample)) if each]
    exact = geometry.cliff(sample) or patterns.exact_pattern(sample, operands)
    found = [geometry.tail(sample), exact]
    if not (exact and exact.confirmed):
        loose, rounding = patterns.loose_pattern(sample), like_rounding(sample, operands)
        found += [
            _strided(sample, operands),
            geometry.masked(sample),
            geometry.never_stored(sample),
            _unbounded(sample),
        ]
        found += [rounding, loose]
    return [each for each in found if each] or [unknown(sample)]


def unknown(sample: MismatchSample, more: str = "") -> Finding:
    size = f"off by {percent(sample.size)} RMS" if math.isfinite(sample.size) else "wrong"
    where = f", {sample.where}" * bool(sample.where)
    tiles = tile_sizes(sample.implementation.launches)
    for axis, (start, _) in enumerate(sample.region):
        if start in tiles:
            more += f" The first tile ({tile_name(tiles, start, sample.info.axes[axis])}) is right: suspect an offset."
    return sample.finding(OTHER, f"No known pattern: {sample.name} is {size}{where}.{more}")


def like_rounding(sample: MismatchSample, operands: Tensors) -> Finding | None:
    """Small, everywhere, and with no more order in it than rounding has."""
    total = math.prod(sample.shape)
    spread = math.prod(stop - start for start, stop in sample.region) > total / 2
    if not (sample.actual.is_floating_point() and sample.size < COARSEST_ROUNDING and spread):
        return None
    anywhere = sample.in_box(2048).unique(dim=0) if sample.shape else sample.bad
    expected = sample.pick(sample.expected, anywhere)
    errors = (sample.pick(sample.actual, anywhere) - expected).nan_to_num(0, 0, 0)
    if errors.abs().median() < 0.002 * sample.check.metrics.max_abs and sample.check.metrics.share < 0.2:
        return None
    alike = [sample.pick(each, anywhere) for each in operands.values() if each.shape == sample.shape]
    if not sample.implementation.tf32 and any(_smooth(errors, by) for by in (expected, *alike)):
        return None
    return sample.finding("precision", precision_text(sample))


def precision_text(sample: MismatchSample) -> str:
    bits = -math.log2(sample.size) if 0 < sample.size < 1 else 0.0
    like = "bf16, or a long sum in 16 bits" if bits < 9.8 else "TF32 or fp16"
    like = like if bits < 14 else "terms that cancel, or a fast approximation"
    like = "TF32, which its matrix products use" if sample.implementation.tf32 and bits > 8 else like
    theirs = f", where the reference gets {sample.check.bits[1]:.0f}" if sample.check.bits else ""
    return f"The error has no pattern. {sample.name} gets {bits:.0f} bits right{theirs}: like {like}."


def _smooth(errors: torch.Tensor, by: torch.Tensor) -> bool:
    """Whether the error is a smooth function of these values, as that of another formula is."""
    ordered = errors[by.argsort()]
    return len(ordered) > 32 and bool(ordered.diff().square().mean() < 0.3 * ordered.var())


def strided(operands: Tensors) -> list[str]:
    return [name for name, each in operands.items() if not each.is_contiguous()]


def _strided(sample: MismatchSample, operands: Tensors) -> Finding | None:
    names = strided(operands)
    if not names or sample.size < COARSEST_ROUNDING:
        return None
    return sample.finding("stride", f"{sample.name} is far off, and {some(names)} is not contiguous.")


def _unbounded(sample: MismatchSample) -> Finding | None:
    metrics = sample.check.metrics
    if metrics.actual_nan + metrics.actual_inf <= metrics.expected_nan + metrics.expected_inf:
        return None
    summary = (
        f"{metrics.nonfinite_mismatched:,} elements of {sample.name} are NaN or infinite where they should not be."
    )
    return sample.finding("overflow", summary)
