"""Experiments that give the reference a changed input, to see whether it then makes the candidate's mistake."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import is_castable, same_bits
from kernelscope.engine.diagnosis.context import Changes, ExperimentContext, NotRunnable
from kernelscope.engine.diagnosis.mismatches import EXACTLY, MOSTLY, MismatchSample
from kernelscope.engine.diagnosis.patterns import factor_text
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import percent
from kernelscope.schema.launches import tile_name, tile_sizes

Tensor = torch.Tensor
_MOST_STEPS = 10


class _Change(NamedTuple):
    cause: str
    words: str
    changes: Changes
    needs: float = EXACTLY  # what a kernel reads past an edge cannot be known


def changed_inputs(context: ExperimentContext) -> Finding | None:
    return None if context.failure.constant else _best(context, itertools.chain(_left_out(context), _misread(context)))


def wrong_offsets(context: ExperimentContext) -> Finding | None:
    return None if context.failure.constant else _best(context, itertools.chain(_by_tile(context), _by_stride(context)))


def changed_integers(context: ExperimentContext) -> Finding | None:
    """They stay within the values that they hold, since an index out of range would ruin a GPU's context."""
    changes = (
        _Change("shift", f"when {name} is 1 {words}", {name: (each + by).clamp(each.min(), each.max())}, MOSTLY)
        for name, each in integers(context).items()
        for by, words in ((1, "more"), (-1, "less"))
    )
    zeros = (
        _Change("missing-term", f"when {name} is all 0: it has no effect", {name: torch.zeros_like(each)})
        for name, each in integers(context).items()
    )
    return None if context.failure.constant else _best(context, itertools.chain(zeros, changes))


def floats(context: ExperimentContext) -> Tensors:
    found = {name: each for name, each in context.operands.items() if is_castable(each)}
    return {name: each for name, each in found.items() if each.numel() and not is_mask(each)}


def integers(context: ExperimentContext) -> Tensors:
    found = {name: each for name, each in context.operands.items() if each.dtype in (torch.int32, torch.int64)}
    return {name: each for name, each in found.items() if each.numel() and not is_mask(each)}


def _best(context: ExperimentContext, changes: Iterator[_Change]) -> Finding | None:
    sample = context.failure
    best: tuple[float, _Change] | None = None
    for change in changes:
        with contextlib.suppress(NotRunnable):
            share = sample.explains(sample.pick(context.reference(change.changes)))
            if share >= change.needs and (best is None or share > best[0] + 0.02):
                best = share, change
            if share > 0.98:
                break
    if best is None:
        return None
    share, change = best
    most = f" in {percent(share)} of its wrong elements" * (share < EXACTLY)
    return Finding(change.cause, f"{sample.name} is what the reference gives{most} {change.words}.", True)


def scaled_inputs(context: ExperimentContext) -> Finding | None:
    """As when attention loses its 1/sqrt(d): the factor is inside, and the output is no multiple of the right one."""
    sample = context.failure
    if sample.constant:
        return None
    for name, value in (
        {name: each for name, each in context.numbers.items() if type(each) is float} | floats(context)
    ).items():
        with contextlib.suppress(NotRunnable):
            factor = _best_factor(context, sample, name, value)
            if factor and sample.explains(sample.pick(context.reference({name: value * factor}))) >= EXACTLY:
                summary = (
                    f"{sample.name} is what the reference gives when {name} is multiplied by {factor_text(factor)}."
                )
                return Finding("scale", summary, True)
    return None


def is_mask(tensor: Tensor) -> bool:
    """Ones and zeros, or zeros and something huge."""
    values = tensor.flatten()[: 2**16].double().unique().tolist()
    return len(values) == 2 and 0 in values and (1 in values or values[0] <= -9e3)


def _left_out(context: ExperimentContext) -> Iterator[_Change]:
    for name, tensor in context.operands.items():
        if tensor.is_floating_point() and tensor.element_size() == 1:
            continue
        cause = "mask" if tensor.numel() and is_mask(tensor) else "missing-term"
        for value in (0, 1) if cause == "mask" or tensor.is_floating_point() else ():
            if not same_bits(tensor, filled := torch.full_like(tensor, value)):
                yield _Change(cause, f"when {name} is all {value}: it has no effect", {name: filled})
    for name, number in context.numbers.items():
        for neutral in {0.0, 1.0} - {number} if type(number) is float else ():
            yield _Change("missing-term", f"when {name} is {neutral:g}, and not {number:g}", {name: neutral})


def _misread(context: ExperimentContext) -> Iterator[_Change]:
    for name, tensor in context.operands.items():
        long = [axis for axis, size in enumerate(tensor.shape) if size > 1]
        for one, other in reversed(list(itertools.combinations(long, 2))):
            turned = tensor.transpose(one, other)
            words = f"when {name} is read with its axes {one} and {other} exchanged"
            yield _Change("transpose", words, {name: turned.reshape(tensor.shape).contiguous()})
            if turned.shape != tensor.shape:
                yield _Change(
                    "transpose", words, {name: tensor.reshape(turned.shape).transpose(one, other).contiguous()}
                )
        for axis, by in itertools.product(reversed(long), (1, -1)):
            words = f"when {name} is read one place {'earlier' if by > 0 else 'later'} along its axis {axis}"
            yield _Change("shift", words, {name: tensor.roll(by, axis)}, MOSTLY)
        for axes in [*([axis] for axis in long), *([long[-2:]] if len(long) > 2 else [])]:
            words = f"when {name} is read backwards along its axis {' and '.join(map(str, axes))}"
            yield _Change("shift", words, {name: tensor.flip(axes)})
    for (name, first), (twin, second) in itertools.combinations(context.operands.items(), 2):
        if (first.shape, first.dtype) == (second.shape, second.dtype) and first.is_floating_point():
            yield _Change("transpose", f"when {name} and {twin} are exchanged", {name: second, twin: first})


def _by_tile(context: ExperimentContext) -> Iterator[_Change]:
    tiles = tile_sizes(context.implementation.launches)
    for (name, tensor), tile in itertools.product(floats(context).items(), tiles):
        for axis, size in enumerate(tensor.shape):
            if size > tile >= 4:
                at = torch.arange(size, device=tensor.device)
                where = f"of {name} along its axis {axis} ({tile_name(tiles, tile)})"
                words = f"when the first tile {where} stands in for every other, as if a tile's offset were left out"
                yield _Change("shift", words, {name: tensor.index_select(axis, at % tile)})
                for which, kept in (("first", at < tile), ("last", at >= (size - 1) // tile * tile)):
                    only = tensor * kept.view(-1, *[1] * (tensor.dim() - axis - 1))
                    yield _Change("missing-term", f"from only the {which} tile {where}", {name: only})


def _by_stride(context: ExperimentContext) -> Iterator[_Change]:
    """Another of the case's lengths in place of the row's."""
    for name, tensor in floats(context).items():
        rows, width = (math.prod(tensor.shape[:-1]), tensor.shape[-1]) if tensor.dim() > 1 else (0, 0)
        lengths = {size for shape in context.run.info.input_shapes.values() for size in shape} | {
            *tile_sizes(context.implementation.launches)
        }
        for stride in sorted(each for each in lengths - {width} if rows > 1 and each <= 4 * width):
            room = torch.cat([tensor.flatten(), tensor.new_zeros(max(0, rows * (stride - width)))])
            read = room.as_strided((rows, width), (stride, 1)).reshape(tensor.shape).clone()
            yield _Change(
                "stride",
                f"when the rows of {name} are taken to lie {stride:,} apart, not {width:,}",
                {name: read},
                MOSTLY,
            )


def _best_factor(context: ExperimentContext, sample: MismatchSample, name: str, value: Any) -> float | None:
    """Gauss-Newton on its logarithm. It gives up as soon as a step brings the two results no closer."""

    def apart(log: float) -> Tensor:
        return (sample.a - sample.pick(context.reference({name: value * math.exp(log)}))).nan_to_num(0, 0, 0)

    log, left = 0.0, apart(0.0)
    first = left.norm()
    for _ in range(_MOST_STEPS):
        slope = (left - apart(log + 1 / 32)) * 32
        step = (slope @ left / slope.square().sum()).clamp(-1, 1).item()
        if not math.isfinite(step) or (closer := apart(log + step)).norm() > 0.97 * left.norm():
            break
        log, left = log + step, closer
    return math.exp(log) if left.norm() < 0.3 * first else None
