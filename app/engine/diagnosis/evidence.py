"""What a failing run shows with no further call of any kernel."""

import math

import torch
from msgspec.structs import replace

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import repeated
from kernelscope.engine.diagnosis import geometry, patterns, thresholds
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.schema.findings import OTHER, Finding
from kernelscope.schema.formatting import percent, some
from kernelscope.schema.launches import tile_name, tile_sizes

REPEATED_INDEX = "repeated-index"  # as a cause


def guesses(sample: MismatchSample, operands: Tensors, symptoms: bool = False) -> list[Finding]:
    """Returns the causes that the result suggests, likeliest first. `symptoms` means that a guard has found one."""
    if symptoms:
        return [each for each in (geometry.int32_boundary(sample), geometry.tail(sample)) if each]
    if twice := _repeated_index(sample):
        return [twice]
    exact = geometry.int32_boundary(sample) or patterns.exact_pattern(sample, operands)
    if exact and (sample.logic == "same" or sample.implementation.is_random):  # It may look so by chance.
        exact = replace(exact, confirmed=False)
    found = [geometry.tail(sample), exact]
    if not (exact and exact.confirmed):
        loose, rounding = patterns.loose_pattern(sample), like_rounding(sample, operands)
        found += [
            _strided(sample, operands),
            geometry.masked(sample),
            geometry.never_stored(sample),
            _nonfinite(sample),
        ]
        found += [rounding, loose]
    return [each for each in found if each] or [unknown(sample)]


def unknown(sample: MismatchSample, more: str = "") -> Finding:
    """Returns the finding for an error that fits no pattern."""
    size = f"off by {percent(sample.size)} RMS" if math.isfinite(sample.size) and not sample.info.indices else "wrong"
    where = f", {sample.where}" if sample.where else ""
    tiles = tile_sizes(sample.implementation.launches)
    for axis, (start, _) in enumerate(sample.region):
        if start in tiles:
            more += f" The first tile ({tile_name(tiles, start, sample.info.axes[axis])}) is right: suspect an offset."
    return sample.finding(OTHER, f"No known pattern: {sample.name} is {size}{where}.{more}")


def _repeated_index(sample: MismatchSample) -> Finding | None:
    if not sample.info.indices or len(sample.shape) < 2 or repeated(sample.reference).any():
        return None
    wrong, twice = (sample.actual != sample.expected).any(-1), repeated(sample.actual).any(-1)
    if not wrong.any() or (wrong & ~twice).any():
        return None
    row = twice.nonzero()[0].tolist()
    index = int(sample.actual[*row][repeated(sample.actual[*row])][0])
    summary = (
        f"{int(twice.sum()):,} of {twice.numel():,} rows of {sample.name} repeat an index, as row {row} does {index}."
    )
    return sample.finding(REPEATED_INDEX, summary, confirmed=True)


def like_rounding(sample: MismatchSample, operands: Tensors) -> Finding | None:
    """Suspects precision if the error is small, lies everywhere, and has no more structure than rounding has."""
    if sample.logic == "differs":
        return None
    total = math.prod(sample.shape)
    spread = math.prod(stop - start for start, stop in sample.region) > total * thresholds.ROUNDING_SPAN
    if not (sample.actual.is_floating_point() and sample.size < thresholds.COARSEST_ROUNDING and spread):
        return None
    anywhere = sample.random_indices(thresholds.REGION_SAMPLE).unique(dim=0) if sample.shape else sample.mismatches
    expected = sample.pick(sample.expected, anywhere)
    errors = (sample.pick(sample.actual, anywhere) - expected).nan_to_num(0, 0, 0)
    metrics = sample.check.metrics
    if errors.abs().median() < thresholds.OUTLIER_MEDIAN * metrics.max_abs and metrics.share < thresholds.OUTLIER_SHARE:
        return None
    alike = [sample.pick(each, anywhere) for each in operands.values() if each.shape == sample.shape]
    if not sample.implementation.tf32 and any(_is_smooth(errors, by) for by in (expected, *alike)):
        return None
    return sample.finding("precision", precision_text(sample))


def precision_text(sample: MismatchSample) -> str:
    bits = -math.log2(sample.size) if 0 < sample.size < 1 else 0.0
    if sample.implementation.tf32 and bits > thresholds.FEWEST_TF32_BITS:
        like = "TF32, which its matrix products use"
    elif bits < thresholds.LIKE_BF16_BITS:
        like = "bf16, or a long sum in 16 bits"
    elif bits < thresholds.LIKE_FP16_BITS:
        like = "TF32 or fp16"
    else:
        like = "terms that cancel, or a fast approximation"
    theirs = f", where the reference gets {sample.check.bits[1]:.0f}" if sample.check.bits else ""
    return f"The error has no pattern. {sample.name} gets {bits:.0f} bits right{theirs}: like {like}."


def _is_smooth(errors: torch.Tensor, by: torch.Tensor) -> bool:
    """Says whether the error is a smooth function of these values, as that of another formula is."""
    ordered = errors[by.argsort()]
    if len(ordered) <= thresholds.SMOOTH_ELEMENTS:
        return False
    return bool(ordered.diff().square().mean() < thresholds.SMOOTH_SHARE * ordered.var())


def strided(operands: Tensors) -> list[str]:
    return [name for name, each in operands.items() if not each.is_contiguous()]


def _strided(sample: MismatchSample, operands: Tensors) -> Finding | None:
    names = strided(operands)
    if not names or sample.size < thresholds.COARSEST_ROUNDING:
        return None
    return sample.finding("stride", f"{sample.name} is far off, and {some(names)} is not contiguous.")


def _nonfinite(sample: MismatchSample) -> Finding | None:
    metrics = sample.check.metrics
    if metrics.actual_nan + metrics.actual_inf <= metrics.expected_nan + metrics.expected_inf:
        return None
    summary = (
        f"{metrics.nonfinite_mismatched:,} elements of {sample.name} are NaN or infinite where they should not be."
    )
    return sample.finding("overflow", summary)
