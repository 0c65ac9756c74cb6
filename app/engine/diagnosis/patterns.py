"""Wrong values that can be made from the right ones: by a factor, by moving them, or by adding a term."""

import itertools
import math
from collections.abc import Iterator

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.diagnosis.mismatches import EXACTLY, MismatchSample
from kernelscope.engine.diagnosis.regions import axis_name
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import number

Tensor = torch.Tensor
_REACH = 2048  # how far a moved value is looked for
_MOST_SORTED = 2**22


def exact_pattern(sample: MismatchSample, operands: Tensors) -> Finding | None:
    """One that reproduces the result, and so is confirmed."""
    if not sample.wrong.any():
        return None
    return (
        _wrapped(sample)
        or _scaled(sample, sharp=True)
        or _shifted(sample)
        or _transposed(sample)
        or _term(sample, operands)
    )


def loose_pattern(sample: MismatchSample) -> Finding | None:
    """One that many causes can leave, so that it is only a guess."""
    return (_scaled(sample, sharp=False) or _by_lines(sample) or _shuffled(sample)) if sample.wrong.any() else None


def _factor(sample: MismatchSample, given: Tensor, per: Tensor) -> float:
    """From the larger half of `per`, where rounding counts least."""
    usable = sample.wrong & given.isfinite() & per.isfinite() & (per != 0)
    if not usable.any():
        return math.nan
    usable &= per.abs() >= per[usable].abs().median()
    return (given[usable] / per[usable]).median().item()


def _wrapped(sample: MismatchSample) -> Finding | None:
    errors = sample.error[sample.wrong]
    for bits in (32, 16, 8):
        whole_numbers = bool((sample.e == sample.e.round()).all())
        if whole_numbers and (errors % 2**bits == 0).all() and sample.a[sample.wrong].abs().max() <= 2**bits:
            summary = f"Each wrong value of {sample.name} is off by a multiple of 2^{bits}: an integer wraps round."
            return sample.finding("overflow", summary, confirmed=len(errors.unique()) > 1 or len(errors) > 8)
    return None


def _scaled(sample: MismatchSample, sharp: bool) -> Finding | None:
    """Factors that differ a little from row to row look like one, unless the error stands far above the rounding."""
    if sharp and (sample.error.abs() / sample.unit)[sample.wrong].nanmedian() < 150:
        return None
    factor = _factor(sample, sample.a, sample.e)
    if (
        not (math.isfinite(factor) and factor)
        or sample.explains(factor * sample.e, within=0.004 if sharp else 0.02) < EXACTLY
    ):
        return None
    if len(sample.e[sample.wrong].unique()) < 3:  # any two constants are in some ratio
        return None
    return sample.finding("scale", f"{sample.name} is the reference times {factor_text(factor)}.", confirmed=sharp)


def factor_text(factor: float) -> str:
    """With enough digits to tell it from 1, and its inverse where that is the rounder number."""
    digits = 4 + max(0, -math.floor(math.log10(abs(abs(factor) - 1) or 1)) - 1)
    return number(factor, digits) + (f" (1/{number(1 / factor, digits)})" if 0 < abs(factor) < 0.7 else "")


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
            guess = sample.pick(expected, _with(index, axis, (at - by) % length))
            if (inside & sample.wrong).sum() > sample.wrong.sum() / 3 and sample.explains(guess, inside) >= EXACTLY:
                moved = f"{abs(by):,} {'later' if by > 0 else 'earlier'} {words}"
                return sample.finding("shift", f"{sample.name} holds the right values, but {moved}.", confirmed=True)
        if sample.explains(sample.pick(expected, _with(index, axis, length - 1 - at))) >= EXACTLY:
            return sample.finding(
                "shift", f"{sample.name} holds the right values, but reversed {words}.", confirmed=True
            )
    return None


def _offsets(sample: MismatchSample, expected: Tensor, index: Tensor, axis: int) -> list[int]:
    """The distances at which a few of the wrong values are best found again."""
    length, wrong = expected.shape[axis], (sample.wrong & sample.a.isfinite()).nonzero()[:, 0]
    if length < 2 or not len(wrong):
        return []
    chosen, reach = wrong[:: -(-len(wrong) // 24)], min(_REACH, length - 1)
    offsets = torch.tensor([sign * each for each in range(1, reach + 1) for sign in (1, -1)])
    at = index[chosen, axis, None] - offsets
    around = _with(index[chosen].repeat_interleave(len(offsets), 0), axis, at.flatten() % length)
    apart = (sample.pick(expected, around).view(at.shape) - sample.a[chosen, None]).abs()
    near = apart <= torch.maximum(4 * sample.unit[chosen], 0.02 * sample.error[chosen].abs().nan_to_num(0, 0))[:, None]
    votes = (near & (at >= 0) & (at < length)).sum(0)
    best = votes.argsort(descending=True, stable=True)[:3]
    return [int(offsets[each]) for each in best if votes[each] >= len(chosen) / 4]


def _with(index: Tensor, axis: int, positions: Tensor) -> Tensor:
    changed = index.clone()
    changed[:, axis] = positions
    return changed


def _transposed(sample: MismatchSample) -> Finding | None:
    """The right values, laid out in another order of the axes; or laid out rightly, and read in another."""
    long = [axis for axis, size in enumerate(sample.shape) if size > 1]
    expected, index = sample.expected.squeeze(), sample.index[:, long]
    flat = (index * torch.tensor(expected.stride(), dtype=torch.int64)).sum(1)
    for order in itertools.islice(itertools.permutations(range(len(long))), 1, 120):
        turned = expected.permute(order)
        back = expected.view(turned.shape).permute([order.index(axis) for axis in range(len(long))])
        for guess in (sample.pick(turned, _unravel(flat, turned.shape)), sample.pick(back, index)):
            if sample.explains(guess) >= EXACTLY:
                moved = [axis_name(sample.info, long[axis]) for axis in range(len(long)) if order[axis] != axis]
                summary = f"{sample.name} holds the right values, but with {' and '.join(moved)} exchanged."
                return sample.finding("transpose", summary, confirmed=True)
    return None


def _unravel(flat: Tensor, shape: torch.Size) -> Tensor:
    return torch.stack([flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)], 1)


def _term(sample: MismatchSample, operands: Tensors) -> Finding | None:
    for name, operand in operands.items():
        for term in _broadcasts(sample, operand) if operand.is_floating_point() else ():
            factor = _factor(sample, sample.error, term)
            if math.isfinite(factor) and sample.explains(sample.e + factor * term) >= EXACTLY:
                if len(term[sample.wrong].unique()) < 2 and abs(abs(factor) - 1) > 0.02:
                    continue
                what = {-1.0: f"{name} is left out", 1.0: f"{name} is added once too often"}.get(round(factor, 2))
                summary = f"The error of {sample.name} is {number(factor)} times {name}" + f": {what}" * bool(what)
                return sample.finding("missing-term", f"{summary}.", confirmed=True)
    offset = _factor(sample, sample.error, torch.ones_like(sample.e))
    if (
        math.isfinite(offset)
        and len(sample.e[sample.wrong].unique()) > 2
        and sample.explains(sample.e + offset) >= EXACTLY
    ):
        integers = not sample.actual.is_floating_point()  # positions, most often
        summary = f"{sample.name} is the reference plus the constant {number(offset, 4)}."
        return sample.finding("shift" if integers else "missing-term", summary)
    return None


def _broadcasts(sample: MismatchSample, operand: Tensor) -> Iterator[Tensor]:
    """Its values at the sample, for each way in which its axes fit the output's."""
    operand = operand.squeeze()
    for axes in itertools.combinations(range(len(sample.shape)), operand.dim()):
        if tuple(sample.shape[axis] for axis in axes) == operand.shape:
            yield sample.pick(operand, sample.index[:, list(axes)])


def _by_lines(sample: MismatchSample) -> Finding | None:
    """A factor, or an offset, that is the same along some axes. Each element is foretold from another on its line."""
    long = [axis for axis, (start, stop) in enumerate(sample.region) if stop - start > 1]
    groups = (axes for count in range(len(long) - 1, 0, -1) for axes in itertools.combinations(long, count))
    for axes in itertools.islice(groups, 30):
        others = sample.in_box(12 * len(sample.index)).view(12, *sample.index.shape)
        kept = [axis for axis in range(len(sample.shape)) if axis not in axes]
        others[:, :, kept] = sample.index[:, kept]
        sizes = sample.pick(sample.expected, others.flatten(0, 1)).view(12, -1).abs().nan_to_num(0, 0)
        sizes[(others == sample.index).all(2)] = -1
        partner = others[sizes.argmax(0), torch.arange(len(sample.index))]
        e, a, apart = sample.pick(sample.expected, partner), sample.pick(sample.actual, partner), sizes.amax(0) > 0
        names = " and ".join(axis_name(sample.info, axis) for axis in kept if sample.shape[axis] > 1)
        factors = (a / e)[apart & sample.wrong]
        real = factors[factors.isfinite() & (factors != 0)]
        if len(real) > 0.9 * len(factors) and sample.explains(sample.e * a / e, apart) >= 0.9:
            low, high = (factor_text(each.item()).partition(" ")[0] for each in real.aminmax())
            summary = (
                f"{sample.name} is the reference times a factor that depends only on {names}, from {low} to {high}."
            )
            return sample.finding("scale", summary)
        if sample.explains(sample.e + a - e, apart) >= 0.9:
            return sample.finding(
                "missing-term", f"{sample.name} is the reference plus a term that depends only on {names}."
            )
    return None


def _shuffled(sample: MismatchSample) -> Finding | None:
    if not 16 <= sample.actual.numel() <= _MOST_SORTED or not 0.01 < sample.size < math.inf:
        return None
    expected, actual = (
        each.flatten().double().sort().values.nan_to_num(0, 0, 0) for each in (sample.expected, sample.actual)
    )
    # Two unrelated draws of many values are close too, once sorted, but not as close as rounding.
    apart = (actual - expected).square().mean().sqrt().item()
    if (
        apart > 2 * sample.unit.nan_to_num(0, 0).square().mean().sqrt().item()
        or apart > 0.01 * sample.check.metrics.rms
    ):
        return None
    return sample.finding("transpose", f"{sample.name} holds the right values, but in the wrong places.")
