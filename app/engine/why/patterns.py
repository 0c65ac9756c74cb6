"""Wrong values that can be made from the right ones: by a factor, by moving them, or by adding a term."""

import itertools
import math
from collections.abc import Iterator

import torch

from kernelscope.engine.calling import Outputs
from kernelscope.engine.why.clue import EXACTLY, Clue
from kernelscope.model.findings import Finding
from kernelscope.model.regions import axis_name
from kernelscope.model.wording import number

Tensor = torch.Tensor
_REACH = 2048  # how far a moved value is looked for
_MOST_SORTED = 2**22


def exact_pattern(clue: Clue, operands: Outputs) -> Finding | None:
    """One that reproduces the result, and so is confirmed."""
    if not clue.wrong.any():
        return None
    return _wrapped(clue) or _scaled(clue, sharp=True) or _shifted(clue) or _transposed(clue) or _term(clue, operands)


def loose_pattern(clue: Clue) -> Finding | None:
    """One that many causes can leave, so that it is only a guess."""
    return (_scaled(clue, sharp=False) or _by_lines(clue) or _shuffled(clue)) if clue.wrong.any() else None


def _factor(clue: Clue, given: Tensor, per: Tensor) -> float:
    """From the larger half of `per`, where rounding counts least."""
    usable = clue.wrong & given.isfinite() & per.isfinite() & (per != 0)
    if not usable.any():
        return math.nan
    usable &= per.abs() >= per[usable].abs().median()
    return (given[usable] / per[usable]).median().item()


def _wrapped(clue: Clue) -> Finding | None:
    errors = clue.error[clue.wrong]
    for bits in (32, 16, 8):
        whole_numbers = bool((clue.e == clue.e.round()).all())
        if whole_numbers and (errors % 2**bits == 0).all() and clue.a[clue.wrong].abs().max() <= 2**bits:
            summary = f"Each wrong value of {clue.name} is off by a multiple of 2^{bits}: an integer wraps round."
            return clue.finding("overflow", summary, confirmed=len(errors.unique()) > 1 or len(errors) > 8)
    return None


def _scaled(clue: Clue, sharp: bool) -> Finding | None:
    """Factors that differ a little from row to row look like one, unless the error stands far above the rounding."""
    if sharp and (clue.error.abs() / clue.unit)[clue.wrong].nanmedian() < 150:
        return None
    factor = _factor(clue, clue.a, clue.e)
    if (
        not (math.isfinite(factor) and factor)
        or clue.explains(factor * clue.e, within=0.004 if sharp else 0.02) < EXACTLY
    ):
        return None
    if len(clue.e[clue.wrong].unique()) < 3:  # any two constants are in some ratio
        return None
    return clue.finding("scale", f"{clue.name} is the reference times {factor_text(factor)}.", confirmed=sharp)


def factor_text(factor: float) -> str:
    """With enough digits to tell it from 1, and its inverse where that is the rounder number."""
    digits = 4 + max(0, -math.floor(math.log10(abs(abs(factor) - 1) or 1)) - 1)
    return number(factor, digits) + (f" (1/{number(1 / factor, digits)})" if 0 < abs(factor) < 0.7 else "")


def _shifted(clue: Clue) -> Finding | None:
    lines = [
        (f"along {axis_name(clue.info, axis)}", clue.expected, clue.index, axis) for axis in range(len(clue.shape))
    ]
    if len(clue.shape) > 1:
        flat = (clue.index * torch.tensor(clue.expected.stride())).sum(1, keepdim=True)
        lines.append(("in memory", clue.expected.view(-1), flat, 0))
    for words, expected, index, axis in lines:
        length, at = expected.shape[axis], index[:, axis]
        for by in _offsets(clue, expected, index, axis):
            inside = (at - by >= 0) & (at - by < length)
            guess = clue.pick(expected, _with(index, axis, (at - by) % length))
            if (inside & clue.wrong).sum() > clue.wrong.sum() / 3 and clue.explains(guess, inside) >= EXACTLY:
                moved = f"{abs(by):,} {'later' if by > 0 else 'earlier'} {words}"
                return clue.finding("shift", f"{clue.name} holds the right values, but {moved}.", confirmed=True)
        if clue.explains(clue.pick(expected, _with(index, axis, length - 1 - at))) >= EXACTLY:
            return clue.finding("shift", f"{clue.name} holds the right values, but reversed {words}.", confirmed=True)
    return None


def _offsets(clue: Clue, expected: Tensor, index: Tensor, axis: int) -> list[int]:
    """The distances at which a few of the wrong values are best found again."""
    length, wrong = expected.shape[axis], (clue.wrong & clue.a.isfinite()).nonzero()[:, 0]
    if length < 2 or not len(wrong):
        return []
    chosen, reach = wrong[:: -(-len(wrong) // 24)], min(_REACH, length - 1)
    offsets = torch.tensor([sign * each for each in range(1, reach + 1) for sign in (1, -1)])
    at = index[chosen, axis, None] - offsets
    around = _with(index[chosen].repeat_interleave(len(offsets), 0), axis, at.flatten() % length)
    apart = (clue.pick(expected, around).view(at.shape) - clue.a[chosen, None]).abs()
    near = apart <= torch.maximum(4 * clue.unit[chosen], 0.02 * clue.error[chosen].abs().nan_to_num(0, 0))[:, None]
    votes = (near & (at >= 0) & (at < length)).sum(0)
    best = votes.argsort(descending=True, stable=True)[:3]
    return [int(offsets[each]) for each in best if votes[each] >= len(chosen) / 4]


def _with(index: Tensor, axis: int, positions: Tensor) -> Tensor:
    changed = index.clone()
    changed[:, axis] = positions
    return changed


def _transposed(clue: Clue) -> Finding | None:
    """The right values, laid out in another order of the axes; or laid out rightly, and read in another."""
    long = [axis for axis, size in enumerate(clue.shape) if size > 1]
    expected, index = clue.expected.squeeze(), clue.index[:, long]
    flat = (index * torch.tensor(expected.stride(), dtype=torch.int64)).sum(1)
    for order in itertools.islice(itertools.permutations(range(len(long))), 1, 120):
        turned = expected.permute(order)
        back = expected.view(turned.shape).permute([order.index(axis) for axis in range(len(long))])
        for guess in (clue.pick(turned, _unravel(flat, turned.shape)), clue.pick(back, index)):
            if clue.explains(guess) >= EXACTLY:
                moved = [axis_name(clue.info, long[axis]) for axis in range(len(long)) if order[axis] != axis]
                summary = f"{clue.name} holds the right values, but with {' and '.join(moved)} exchanged."
                return clue.finding("transpose", summary, confirmed=True)
    return None


def _unravel(flat: Tensor, shape: torch.Size) -> Tensor:
    return torch.stack([flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)], 1)


def _term(clue: Clue, operands: Outputs) -> Finding | None:
    for name, operand in operands.items():
        for term in _broadcasts(clue, operand) if operand.is_floating_point() else ():
            factor = _factor(clue, clue.error, term)
            if math.isfinite(factor) and clue.explains(clue.e + factor * term) >= EXACTLY:
                if len(term[clue.wrong].unique()) < 2 and abs(abs(factor) - 1) > 0.02:
                    continue
                what = {-1.0: f"{name} is left out", 1.0: f"{name} is added once too often"}.get(round(factor, 2))
                summary = f"The error of {clue.name} is {number(factor)} times {name}" + f": {what}" * bool(what)
                return clue.finding("missing-term", f"{summary}.", confirmed=True)
    offset = _factor(clue, clue.error, torch.ones_like(clue.e))
    if math.isfinite(offset) and len(clue.e[clue.wrong].unique()) > 2 and clue.explains(clue.e + offset) >= EXACTLY:
        integers = not clue.actual.is_floating_point()  # positions, most often
        summary = f"{clue.name} is the reference plus the constant {number(offset, 4)}."
        return clue.finding("shift" if integers else "missing-term", summary)
    return None


def _broadcasts(clue: Clue, operand: Tensor) -> Iterator[Tensor]:
    """Its values at the sample, for each way in which its axes fit the output's."""
    operand = operand.squeeze()
    for axes in itertools.combinations(range(len(clue.shape)), operand.dim()):
        if tuple(clue.shape[axis] for axis in axes) == operand.shape:
            yield clue.pick(operand, clue.index[:, list(axes)])


def _by_lines(clue: Clue) -> Finding | None:
    """A factor, or an offset, that is the same along some axes. Each element is foretold from another on its line."""
    long = [axis for axis, (start, stop) in enumerate(clue.region) if stop - start > 1]
    groups = (axes for count in range(len(long) - 1, 0, -1) for axes in itertools.combinations(long, count))
    for axes in itertools.islice(groups, 30):
        others = clue.in_box(12 * len(clue.index)).view(12, *clue.index.shape)
        kept = [axis for axis in range(len(clue.shape)) if axis not in axes]
        others[:, :, kept] = clue.index[:, kept]
        sizes = clue.pick(clue.expected, others.flatten(0, 1)).view(12, -1).abs().nan_to_num(0, 0)
        sizes[(others == clue.index).all(2)] = -1
        partner = others[sizes.argmax(0), torch.arange(len(clue.index))]
        e, a, apart = clue.pick(clue.expected, partner), clue.pick(clue.actual, partner), sizes.amax(0) > 0
        names = " and ".join(axis_name(clue.info, axis) for axis in kept if clue.shape[axis] > 1)
        factors = (a / e)[apart & clue.wrong]
        real = factors[factors.isfinite() & (factors != 0)]
        if len(real) > 0.9 * len(factors) and clue.explains(clue.e * a / e, apart) >= 0.9:
            low, high = (factor_text(each.item()).partition(" ")[0] for each in real.aminmax())
            summary = f"{clue.name} is the reference times a factor that depends only on {names}, from {low} to {high}."
            return clue.finding("scale", summary)
        if clue.explains(clue.e + a - e, apart) >= 0.9:
            return clue.finding(
                "missing-term", f"{clue.name} is the reference plus a term that depends only on {names}."
            )
    return None


def _shuffled(clue: Clue) -> Finding | None:
    if not 16 <= clue.actual.numel() <= _MOST_SORTED or not 0.01 < clue.size < math.inf:
        return None
    expected, actual = (
        each.flatten().double().sort().values.nan_to_num(0, 0, 0) for each in (clue.expected, clue.actual)
    )
    # Two unrelated draws of many values are close too, once sorted, but not as close as rounding.
    apart = (actual - expected).square().mean().sqrt().item()
    if apart > 2 * clue.unit.nan_to_num(0, 0).square().mean().sqrt().item() or apart > 0.01 * clue.check.figures.rms:
        return None
    return clue.finding("transpose", f"{clue.name} holds the right values, but in the wrong places.")
