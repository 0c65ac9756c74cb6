"""Experiments that give the reference a changed input, to see whether it then makes the candidate's mistake."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import is_castable, same_bits
from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.context import Changes, ExperimentContext, NotRunnable
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.engine.diagnosis.patterns import factor_text
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import percent
from kernelscope.schema.launches import tile_name, tile_sizes

Tensor = torch.Tensor


class _InjectedFault(NamedTuple):
    cause: str
    description: str
    changes: Changes
    needs: float = thresholds.EXACTLY  # the share of the wrong elements that it must reproduce
    is_ignored: bool = False  # It claims that the change has no effect on the candidate.


def changed_inputs(context: ExperimentContext) -> Finding | None:
    return _best_match(context, itertools.chain(_left_out(context), _misread(context)))


def wrong_offsets(context: ExperimentContext) -> Finding | None:
    return _best_match(context, itertools.chain(_wrong_tiles(context), _wrong_strides(context)))


def changed_integers(context: ExperimentContext) -> Finding | None:
    """Tries each integer input at zero, and off by one.

    Off by one, it stays within the values that it holds, and a negative one stays as the marker that it is, since an
    index out of range would ruin a GPU's context.
    """
    shifts = (
        _InjectedFault(
            "shift",
            f"when {name} is 1 {description}",
            {name: _shifted(each, by)},
            thresholds.MOSTLY,
        )
        for name, each in integers(context).items()
        for by, description in ((1, "more"), (-1, "less"))
    )
    zeros = (
        _InjectedFault(
            "missing-term", f"when {name} is all 0: it has no effect", {name: torch.zeros_like(each)}, is_ignored=True
        )
        for name, each in integers(context).items()
    )
    return _best_match(context, itertools.chain(zeros, shifts))


def _shifted(indices: Tensor, by: int) -> Tensor:
    least = indices.where(indices >= 0, indices.max()).min()
    return indices.where(indices < 0, (indices + by).clamp(least, indices.max()))


def floats(context: ExperimentContext) -> Tensors:
    found = {name: each for name, each in context.operands.items() if is_castable(each)}
    return {name: each for name, each in found.items() if each.numel() and not is_mask(each)}


def integers(context: ExperimentContext) -> Tensors:
    found = {name: each for name, each in context.operands.items() if each.dtype in (torch.int32, torch.int64)}
    return {name: each for name, each in found.items() if each.numel() and not is_mask(each)}


def _best_match(context: ExperimentContext, faults: Iterator[_InjectedFault]) -> Finding | None:
    """Returns the finding for the fault that reproduces most of the wrong elements, if any reproduces enough."""
    sample = context.mismatches
    if sample.is_constant:
        return None
    best: tuple[float, _InjectedFault] | None = None
    for fault in faults:
        with contextlib.suppress(NotRunnable):
            share = sample.explains(sample.pick(guess := context.reference(fault.changes)))
            if share >= fault.needs and (sample.spoils_the_rest(guess) or _is_coincidence(context, fault)):
                continue
            if share >= fault.needs and (best is None or share > best[0] + thresholds.BETTER_BY):
                best = share, fault
            if share > thresholds.BEST_POSSIBLE:
                break
    if best is None:
        return None
    share, fault = best
    most = f" in {percent(share)} of its wrong elements" if share < thresholds.EXACTLY else ""
    return Finding(fault.cause, f"{sample.name} is what the reference gives{most} {fault.description}.", True)


def _is_coincidence(context: ExperimentContext, fault: _InjectedFault) -> bool:
    """Says whether an input that seems ignored has an effect after all, or an unrelated change would match too."""
    sample = context.mismatches
    if fault.is_ignored:
        moved = sample.pick(context.candidate(fault.changes)) - sample.actual_sample
        return bool((moved.abs() > thresholds.CANDIDATE_ROUNDINGS * sample.rounding).any())
    control = {}
    for name, changed in fault.changes.items():
        if isinstance(changed, Tensor) and is_castable(changed):
            moved, control[name] = changed != context.operands[name], changed.clone()
            control[name][moved] = changed[moved].roll(int(moved.sum()) // 2 + 1)
    if all(torch.equal(each, fault.changes[name]) for name, each in control.items()):  # Zeros have no other order.
        return False
    return sample.explains(sample.pick(context.reference({**fault.changes, **control}))) > thresholds.CONTROL_SHARE


def scaled_inputs(context: ExperimentContext) -> Finding | None:
    """Looks for a factor on one input that reproduces the result, as when attention loses its 1/sqrt(d)."""
    sample = context.mismatches
    if sample.is_constant:
        return None
    scalars = {name: each for name, each in context.numbers.items() if type(each) is float}
    for name, value in (scalars | floats(context)).items():
        with contextlib.suppress(NotRunnable):
            factor = _best_factor(context, sample, name, value)
            if factor and sample.explains(sample.pick(context.reference({name: value * factor}))) >= thresholds.EXACTLY:
                summary = (
                    f"{sample.name} is what the reference gives when {name} is multiplied by {factor_text(factor)}."
                )
                return Finding("scale", summary, True)
    return None


def is_mask(tensor: Tensor) -> bool:
    """Says whether a tensor holds only zeros and ones, or only zeros and one huge negative value."""
    values = tensor.flatten()[: thresholds.MASK_SAMPLE].double().unique().tolist()
    return len(values) == 2 and 0 in values and (1 in values or values[0] <= -thresholds.MASK_FILL)


def _left_out(context: ExperimentContext) -> Iterator[_InjectedFault]:
    for name, tensor in context.operands.items():
        if tensor.is_floating_point() and tensor.element_size() == 1:
            continue
        cause = "mask" if tensor.numel() and is_mask(tensor) else "missing-term"
        for value in (0, 1) if cause == "mask" or tensor.is_floating_point() else ():
            if not same_bits(tensor, filled := torch.full_like(tensor, value)):
                yield _InjectedFault(
                    cause, f"when {name} is all {value}: it has no effect", {name: filled}, is_ignored=True
                )
    for name, number in context.numbers.items():
        for neutral in {0.0, 1.0} - {number} if type(number) is float else ():
            yield _InjectedFault("missing-term", f"when {name} is {neutral:g}, and not {number:g}", {name: neutral})


def _misread(context: ExperimentContext) -> Iterator[_InjectedFault]:
    for name, tensor in context.operands.items():
        long = [axis for axis, size in enumerate(tensor.shape) if size > 1]
        for one, other in reversed(list(itertools.combinations(long, 2))):
            transposed = tensor.transpose(one, other)
            description = f"when {name} is read with its axes {one} and {other} exchanged"
            yield _InjectedFault("transpose", description, {name: transposed.reshape(tensor.shape).contiguous()})
            if transposed.shape != tensor.shape:
                yield _InjectedFault(
                    "transpose",
                    description,
                    {name: tensor.reshape(transposed.shape).transpose(one, other).contiguous()},
                )
        for axis, by in itertools.product(reversed(long), (1, -1)):
            description = f"when {name} is read one place {'earlier' if by > 0 else 'later'} along its axis {axis}"
            yield _InjectedFault("shift", description, {name: tensor.roll(by, axis)}, thresholds.MOSTLY)
        for axes in [*([axis] for axis in long), *([long[-2:]] if len(long) > 2 else [])]:
            description = f"when {name} is read backwards along its axis {' and '.join(map(str, axes))}"
            yield _InjectedFault(
                "shift",
                description,
                {
                    name: tensor.view(torch.uint8).flip(axes).view(tensor.dtype)
                    if tensor.element_size() == 1
                    else tensor.flip(axes)
                },
            )
    for (name, first), (other_name, second) in itertools.combinations(context.operands.items(), 2):
        if (first.shape, first.dtype) == (second.shape, second.dtype) and first.is_floating_point():
            yield _InjectedFault(
                "transpose", f"when {name} and {other_name} are exchanged", {name: second, other_name: first}
            )


def _wrong_tiles(context: ExperimentContext) -> Iterator[_InjectedFault]:
    tiles = tile_sizes(context.implementation.launches)
    for (name, tensor), tile in itertools.product(floats(context).items(), tiles):
        for axis, size in enumerate(tensor.shape):
            if size > tile >= thresholds.SMALLEST_TILE:
                at = torch.arange(size, device=tensor.device)
                where = f"of {name} along its axis {axis} ({tile_name(tiles, tile)})"
                description = (
                    f"when the first tile {where} stands in for every other, as if a tile's offset were left out"
                )
                yield _InjectedFault("shift", description, {name: tensor.index_select(axis, at % tile)})
                for which, kept in (("first", at < tile), ("last", at >= (size - 1) // tile * tile)):
                    only = tensor * kept.view(-1, *[1] * (tensor.dim() - axis - 1))
                    yield _InjectedFault("missing-term", f"from only the {which} tile {where}", {name: only})


def _wrong_strides(context: ExperimentContext) -> Iterator[_InjectedFault]:
    """Yields each input as it is read with another of the case's lengths for its row stride."""
    for name, tensor in floats(context).items():
        rows, width = (math.prod(tensor.shape[:-1]), tensor.shape[-1]) if tensor.dim() > 1 else (0, 0)
        lengths = {size for shape in context.run.info.input_shapes.values() for size in shape} | {
            *tile_sizes(context.implementation.launches)
        }
        for stride in sorted(
            each for each in lengths - {width} if rows > 1 and each <= thresholds.LONGEST_STRIDE * width
        ):
            padded = torch.cat([tensor.flatten(), tensor.new_zeros(max(0, rows * (stride - width)))])
            read = padded.as_strided((rows, width), (stride, 1)).reshape(tensor.shape).clone()
            yield _InjectedFault(
                "stride",
                f"when the rows of {name} are taken to lie {stride:,} apart, not {width:,}",
                {name: read},
                thresholds.MOSTLY,
            )


def _best_factor(context: ExperimentContext, sample: MismatchSample, name: str, value: Any) -> float | None:
    """Fits a factor on one input, by Gauss-Newton on its logarithm. Returns None if too much of the error is left."""

    def residual(log: float) -> Tensor:
        return (sample.actual_sample - sample.pick(context.reference({name: value * math.exp(log)}))).nan_to_num(
            0, 0, 0
        )

    log, left = 0.0, residual(0.0)
    first = left.norm()
    for _ in range(thresholds.FIT_STEPS):
        slope = (left - residual(log + thresholds.FIT_DIFFERENCE)) / thresholds.FIT_DIFFERENCE
        longest = thresholds.FIT_LONGEST_STEP
        step = (slope @ left / slope.square().sum()).clamp(-longest, longest).item()
        if not math.isfinite(step) or (closer := residual(log + step)).norm() > thresholds.FIT_STALLED * left.norm():
            break
        log, left = log + step, closer
    is_factor = math.exp(log) >= thresholds.SMALLEST_FACTOR
    return math.exp(log) if is_factor and left.norm() < thresholds.FIT_RESIDUAL * first else None
