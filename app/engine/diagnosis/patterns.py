"""Wrong values that can be made from the right ones: by a factor, by moving them, or by adding a term."""

import itertools
import math
from collections.abc import Iterator

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.engine.diagnosis.regions import axis_name
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import number

Tensor = torch.Tensor


def exact_pattern(sample: MismatchSample, operands: Tensors) -> Finding | None:
    """Returns the first pattern that reproduces the result, which usually confirms its cause."""
    if not sample.wrong.any():
        return None
    return (
        _wrapped(sample)
        or _scaled(sample, exact=True)
        or _shifted(sample)
        or _transposed(sample)
        or _term(sample, operands)
    )


def loose_pattern(sample: MismatchSample) -> Finding | None:
    """Returns a pattern that many causes can leave, so that it is only a guess."""
    return (_scaled(sample, exact=False) or _per_row(sample) or _shuffled(sample)) if sample.wrong.any() else None


def _factor(sample: MismatchSample, given: Tensor, per: Tensor) -> float:
    """Returns the median of `given / per` over the larger half of `per`, where rounding counts least."""
    usable = sample.wrong & given.isfinite() & per.isfinite() & (per != 0)
    if not usable.any():
        return math.nan
    usable &= per.abs() >= per[usable].abs().median()
    return (given[usable] / per[usable]).median().item()


def _wrapped(sample: MismatchSample) -> Finding | None:
    errors = sample.error[sample.wrong]
    for bits in (32, 16, 8):
        whole_numbers = bool((sample.expected_sample == sample.expected_sample.round()).all())
        if (
            whole_numbers
            and (errors % 2**bits == 0).all()
            and sample.actual_sample[sample.wrong].abs().max() <= 2**bits
        ):
            summary = f"Each wrong value of {sample.name} is off by a multiple of 2^{bits}: an integer wraps around."
            confirmed = len(errors.unique()) > 1 or len(errors) > thresholds.WRAPPED_ERRORS
            return sample.finding("overflow", summary, confirmed)
    return None


def _scaled(sample: MismatchSample, exact: bool) -> Finding | None:
    """Looks for one factor on the whole output. Only an `exact` one is confirmed."""
    if exact and (sample.error.abs() / sample.rounding)[sample.wrong].nanmedian() < thresholds.EXACT_FACTOR_ROUNDINGS:
        return None
    factor = _factor(sample, sample.actual_sample, sample.expected_sample)
    if not (math.isfinite(factor) and factor):
        return None
    within = thresholds.EXACT_FACTOR_SHARE if exact else thresholds.MATCH_SHARE
    if sample.explains(factor * sample.expected_sample, within=within) < thresholds.EXACTLY:
        return None
    if len(sample.expected_sample[sample.wrong].unique()) < thresholds.FEWEST_DISTINCT_VALUES:
        return None
    return sample.finding("scale", f"{sample.name} is the reference times {factor_text(factor)}.", confirmed=exact)


def factor_text(factor: float) -> str:
    """Formats a factor with enough digits to tell it from 1, and with its inverse where that is the rounder number."""
    digits = thresholds.FACTOR_DIGITS + max(0, -math.floor(math.log10(abs(abs(factor) - 1) or 1)) - 1)
    if 0 < abs(factor) < thresholds.INVERSE_SHOWN_BELOW:
        return f"{number(factor, digits)} (1/{number(1 / factor, digits)})"
    return number(factor, digits)


def _shifted(sample: MismatchSample) -> Finding | None:
    lines = [
        (f"along {axis_name(sample.info, axis)}", sample.expected, sample.index, axis)
        for axis in range(len(sample.shape))
    ]
    if len(sample.shape) > 1:
        flat = (sample.index * torch.tensor(sample.expected.stride())).sum(1, keepdim=True)
        lines.append(("in memory", sample.expected.view(-1), flat, 0))
    for words, expected, index, axis in lines:
        length, at = expected.shape[axis], index[:, axis]
        for by in _offsets(sample, expected, index, axis):
            inside = (at - by >= 0) & (at - by < length)
            origins = _with_positions(index, axis, (at - by) % length)
            guess = sample.pick(expected, origins)
            enough = (inside & sample.wrong).sum() > sample.wrong.sum() / thresholds.SHIFT_ONE_INSIDE_IN
            # A result that never changes along the axis holds its first, right value at every distance.
            own = sample.pick(sample.actual.view(expected.shape), origins)
            is_stuck = sample.explains(own, inside) >= thresholds.EXACTLY
            if enough and not is_stuck and sample.explains(guess, inside) >= thresholds.EXACTLY:
                moved = f"{abs(by):,} {'later' if by > 0 else 'earlier'} {words}"
                return sample.finding("shift", f"{sample.name} holds the right values, but {moved}.", confirmed=True)
        if sample.explains(sample.pick(expected, _with_positions(index, axis, length - 1 - at))) >= thresholds.EXACTLY:
            return sample.finding(
                "shift", f"{sample.name} holds the right values, but reversed {words}.", confirmed=True
            )
    return None


def _offsets(sample: MismatchSample, expected: Tensor, index: Tensor, axis: int) -> list[int]:
    """Returns the distances at which a few of the wrong values are best found again."""
    length, wrong = expected.shape[axis], (sample.wrong & sample.actual_sample.isfinite()).nonzero()[:, 0]
    if length < 2 or not len(wrong):
        return []
    chosen, reach = wrong[:: -(-len(wrong) // thresholds.SHIFT_VOTERS)], min(thresholds.LONGEST_SHIFT, length - 1)
    offsets = torch.tensor([sign * each for each in range(1, reach + 1) for sign in (1, -1)])
    at = index[chosen, axis, None] - offsets
    around = _with_positions(index[chosen].repeat_interleave(len(offsets), 0), axis, at.flatten() % length)
    difference = (sample.pick(expected, around).view(at.shape) - sample.actual_sample[chosen, None]).abs()
    allowed = torch.maximum(
        thresholds.MATCH_ROUNDINGS * sample.rounding[chosen],
        thresholds.MATCH_SHARE * sample.error[chosen].abs().nan_to_num(0, 0),
    )
    near = difference <= allowed[:, None]
    votes = (near & (at >= 0) & (at < length)).sum(0)
    best = votes.argsort(descending=True, stable=True)[: thresholds.SHIFTS_TESTED]
    return [int(offsets[each]) for each in best if votes[each] >= len(chosen) / thresholds.SHIFT_ONE_VOTE_IN]


def _with_positions(index: Tensor, axis: int, positions: Tensor) -> Tensor:
    changed = index.clone()
    changed[:, axis] = positions
    return changed


def _transposed(sample: MismatchSample) -> Finding | None:
    """Looks for the right values, written or read with the axes in another order."""
    long = [axis for axis, size in enumerate(sample.shape) if size > 1]
    expected, index = sample.expected.squeeze(), sample.index[:, long]
    flat = (index * torch.tensor(expected.stride(), dtype=torch.int64)).sum(1)
    for order in itertools.islice(itertools.permutations(range(len(long))), 1, thresholds.MOST_PERMUTATIONS):
        permuted = expected.permute(order)
        back = expected.view(permuted.shape).permute([order.index(axis) for axis in range(len(long))])
        for guess in (sample.pick(permuted, _unravel(flat, permuted.shape)), sample.pick(back, index)):
            if sample.explains(guess) >= thresholds.EXACTLY:
                moved = [axis_name(sample.info, long[axis]) for axis in range(len(long)) if order[axis] != axis]
                summary = f"{sample.name} holds the right values, but with {' and '.join(moved)} exchanged."
                return sample.finding("transpose", summary, confirmed=True)
    return None


def _unravel(flat: Tensor, shape: torch.Size) -> Tensor:
    return torch.stack([flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)], 1)


def _term(sample: MismatchSample, operands: Tensors) -> Finding | None:
    """Looks for an error that is a multiple of an input, or a constant."""
    for name, operand in operands.items():
        for term in _broadcasts(sample, operand) if operand.is_floating_point() else ():
            factor = _factor(sample, sample.error, term)
            if math.isfinite(factor) and sample.explains(sample.expected_sample + factor * term) >= thresholds.EXACTLY:
                if len(term[sample.wrong].unique()) < 2 and abs(abs(factor) - 1) > thresholds.UNIT_FACTOR_MARGIN:
                    continue
                what = {-1.0: f"{name} is left out", 1.0: f"{name} is added once too often"}.get(round(factor, 2))
                summary = f"The error of {sample.name} is {number(factor)} times {name}"
                if what:
                    summary += f": {what}"
                return sample.finding("missing-term", f"{summary}.", confirmed=True)
    offset = _factor(sample, sample.error, torch.ones_like(sample.expected_sample))
    if (
        math.isfinite(offset)
        and len(sample.expected_sample[sample.wrong].unique()) >= thresholds.FEWEST_DISTINCT_VALUES
        and sample.explains(sample.expected_sample + offset) >= thresholds.EXACTLY
    ):
        integers = not sample.actual.is_floating_point()  # Integers are most often positions.
        summary = f"{sample.name} is the reference plus the constant {number(offset, 4)}."
        return sample.finding("shift" if integers else "missing-term", summary)
    return None


def _broadcasts(sample: MismatchSample, operand: Tensor) -> Iterator[Tensor]:
    """Yields an operand's values at the sample, for each way in which its axes fit the output's."""
    operand = operand.squeeze()
    for axes in itertools.combinations(range(len(sample.shape)), operand.dim()):
        if tuple(sample.shape[axis] for axis in axes) == operand.shape:
            yield sample.pick(operand, sample.index[:, list(axes)])


def _per_row(sample: MismatchSample) -> Finding | None:
    """Looks for a factor or a term that is constant along some axes, by predicting elements from their row."""
    long = [axis for axis, (start, stop) in enumerate(sample.region) if stop - start > 1]
    groups = (axes for count in range(len(long) - 1, 0, -1) for axes in itertools.combinations(long, count))
    partners = thresholds.ROW_PARTNERS
    for axes in itertools.islice(groups, thresholds.MOST_AXIS_SETS):
        others = sample.random_indices(partners * len(sample.index)).view(partners, *sample.index.shape)
        kept = [axis for axis in range(len(sample.shape)) if axis not in axes]
        others[:, :, kept] = sample.index[:, kept]
        sizes = sample.pick(sample.expected, others.flatten(0, 1)).view(partners, -1).abs().nan_to_num(0, 0)
        sizes[(others == sample.index).all(2)] = -1
        partner = others[sizes.argmax(0), torch.arange(len(sample.index))]
        expected, actual = sample.pick(sample.expected, partner), sample.pick(sample.actual, partner)
        paired = sizes.amax(0) > 0
        names = " and ".join(axis_name(sample.info, axis) for axis in kept if sample.shape[axis] > 1)
        factors = (actual / expected)[paired & sample.wrong]
        real = factors[factors.isfinite() & (factors != 0)]
        if (
            len(real) > thresholds.PER_ROW_SHARE * len(factors)
            and sample.explains(sample.expected_sample * actual / expected, paired) >= thresholds.PER_ROW_SHARE
        ):
            low, high = (factor_text(each.item()).partition(" ")[0] for each in real.aminmax())
            summary = (
                f"{sample.name} is the reference times a factor that depends only on {names}, from {low} to {high}."
            )
            return sample.finding("scale", summary)
        if sample.explains(sample.expected_sample + actual - expected, paired) >= thresholds.PER_ROW_SHARE:
            return sample.finding(
                "missing-term", f"{sample.name} is the reference plus a term that depends only on {names}."
            )
    return None


def _shuffled(sample: MismatchSample) -> Finding | None:
    """Looks for the right values in any order, by sorting both results."""
    if not thresholds.FEWEST_SORTED <= sample.actual.numel() <= thresholds.MOST_SORTED:
        return None
    if not thresholds.SHUFFLED_ERROR < sample.size < math.inf:
        return None
    expected, actual = (
        each.flatten().double().sort().values.nan_to_num(0, 0, 0) for each in (sample.expected, sample.actual)
    )
    error = (actual - expected).square().mean().sqrt().item()
    rounding = sample.rounding.nan_to_num(0, 0).square().mean().sqrt().item()
    if error > thresholds.SORTED_ROUNDINGS * rounding or error > thresholds.SORTED_SHARE * sample.check.metrics.rms:
        return None
    return sample.finding("transpose", f"{sample.name} holds the right values, but in the wrong places.")
