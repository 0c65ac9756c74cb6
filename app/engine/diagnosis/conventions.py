"""Experiments that read packed codes and their scales by another convention, to see whether the kernel does so."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

import torch

from kernelscope.engine.common.swizzling import swizzled_order
from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.context import ExperimentContext, NotRunnable
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.engine.low_bits.splitting import CONVENTION
from kernelscope.schema.findings import Finding
from kernelscope.schema.rules import REFERENCE

Tensor = torch.Tensor
_PACKED_FROM = 2**24  # A 32-bit integer this large is no index.
# The order in which AWQ packs eight codes into a word, and the one that undoes it.
_INTERLEAVED = {"as AWQ interleaves them": (0, 2, 4, 6, 1, 3, 5, 7), "against AWQ's order": (0, 4, 1, 5, 2, 6, 3, 7)}
_MOST_SCALE_COLUMNS = 256


def has_codes(context: ExperimentContext) -> bool:
    given = context.operands.values()
    results = (context.run.values(REFERENCE, each.name) for each in context.run.info.outputs)
    return any(is_packed(each) or _is_fp8(each) for each in (*given, *results))


def other_conventions(context: ExperimentContext) -> Finding | None:
    sample = context.mismatches
    if cut := _cut_codes(sample):
        return Finding(CONVENTION, f"The codes of {sample.name} are cut {cut}, and not rounded to the nearest.", True)
    for summary, guess in () if sample.is_constant else _guesses(context):
        with contextlib.suppress(NotRunnable):
            if sample.explains(sample.pick(values := guess())) >= thresholds.MOSTLY and not sample.spoils_the_rest(
                values
            ):
                return Finding(CONVENTION, summary, True)
    return None


def _cut_codes(sample: MismatchSample) -> str | None:
    """About half of the codes are then one step off, and all in one direction."""
    errors, expected = sample.error[sample.wrong], sample.expected_sample[sample.wrong]
    is_half = abs(sample.check.metrics.share - 1 / 2) < thresholds.CUT_WITHIN
    if sample.actual.is_floating_point() or not is_half or len(errors) < thresholds.FEWEST_CUT:
        return None
    ones = torch.ones_like(errors)
    for name, step in (("toward zero", -expected.sign()), ("downward", -ones), ("upward", ones)):
        if (errors == step).double().mean() > thresholds.EXACTLY:
            return name
    return None


def _guesses(context: ExperimentContext) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    sample, largest = context.mismatches, max((each.numel() for each in context.operands.values()), default=0)
    dtype = sample.reference.dtype
    for how, values in _readings(sample.expected if dtype.itemsize > 1 else sample.expected.to(dtype), True):
        yield f"{sample.name} is the right result {how}.", values.clone
    for name, tensor in context.operands.items():
        begins = f"{sample.name} is what the reference gives on {name}"
        for how, values in _readings(tensor, tensor.numel() < largest):
            yield f"{begins} {how}.", partial(context.reference, {name: values})
        for unit, steps in ((0x11, (1, -1, 8, -8)), (0x01, (1, -1, 128, -128))) if is_packed(tensor) else ():
            for by in steps:
                how = f"with a zero point that is {abs(by)} too {'small' if by > 0 else 'large'}"
                yield f"{begins} {how}.", partial(_with_codes_moved, context, name, unit, by)


def _with_codes_moved(context: ExperimentContext, name: str, unit: int, by: int) -> Tensor:
    """The outermost codes have no room to move, so this adds what one step of all codes does to the result."""
    codes = context.operands[name].contiguous()
    zeros, ones = (
        context.reference({name: torch.full_like(codes.view(torch.uint8), each).view(codes.dtype)}).double()
        for each in (0, unit)
    )
    return context.mismatches.expected.double() + by * (ones - zeros)


def _readings(tensor: Tensor, may_be_scales: bool) -> Iterator[tuple[str, Tensor]]:
    if not (tensor.dim() and tensor.numel()):
        return
    tensor = tensor.contiguous()
    if is_packed(tensor):
        yield from (
            (how, each.view(tensor.dtype)) for how, each in _other_codes(tensor.view(torch.uint8), tensor.itemsize)
        )
    if may_be_scales and _is_scales(tensor):
        is_coded = tensor.itemsize == 1  # fp8 has few ops of its own.
        for how, each in _other_scales(tensor.view(torch.uint8) if is_coded else tensor):
            yield how, each.contiguous().view(tensor.dtype)
        if tensor.dtype == torch.uint8:
            yield "with its exponents negated: the scales are inverted", 254 - tensor
        else:
            yield "with the scales inverted", (1 / tensor.double()).to(tensor.dtype)


def _other_codes(codes: Tensor, word: int) -> Iterator[tuple[str, Tensor]]:
    yield "with the two nibbles of each byte exchanged", codes << 4 | codes >> 4
    yield "with signed nibbles taken for offset ones, or the reverse", codes ^ 0x88
    yield "with signed bytes taken for offset ones, or the reverse", codes ^ 0x80
    nibbles = torch.stack([codes & 15, codes >> 4], -1)
    orders = {"from the top of each word down": tuple(range(7, -1, -1)), **_INTERLEAVED} if word == 4 else {}
    for how, order in orders.items():
        pairs = nibbles.view(-1, 8)[:, order].view(nibbles.shape)
        yield f"with its nibbles read {how}", pairs[..., 0] | pairs[..., 1] << 4


def _other_scales(scales: Tensor) -> Iterator[tuple[str, Tensor]]:
    for axis in (axis for axis, length in enumerate(scales.shape) if length > 1):
        along, at = f"along axis {axis}", torch.arange(scales.shape[axis], device=scales.device)
        for how, taken in (
            (f"the first group's scale for every group {along}", at * 0),
            (f"the last group's scale for every group {along}", at * 0 + at[-1]),
            (f"the scale of the group before, {along}", (at - 1).clamp_min(0)),
            (f"the scale of the group after, {along}", (at + 1).clamp_max(at[-1])),
            (f"each scale used for groups twice as long, {along}", at // 2),
        ):
            yield f"with {how}", scales.index_select(axis, taken)
    if scales.dim() > 1:
        yield "with the scales read transposed", scales.mT.reshape(scales.shape)
        yield "with the scales read transposed", scales.reshape(scales.mT.shape).mT
    # Scales that are swizzled already may come in any shape.
    for columns in (each for each in range(4, _MOST_SCALE_COLUMNS + 1, 4) if not scales.numel() % each):
        if (order := swizzled_order(scales.numel() // columns, columns)) is not None:
            for how, each in (("swizzled where it is plain", order.argsort()), ("plain where it is swizzled", order)):
                yield (
                    f"with the layout of the scales taken for {how}",
                    scales.flatten()[each.to(scales.device)].view(scales.shape),
                )


def _is_fp8(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize == 1 and "float4" not in str(tensor.dtype)


def is_packed(tensor: Tensor) -> bool:
    """Small integers may be indices, which must not change: one out of range would ruin a GPU's context."""
    if "float4" in str(tensor.dtype):
        return True
    if tensor.dtype not in (torch.uint8, torch.int8, torch.int32) or not tensor.numel():
        return False
    if tensor.dtype == torch.int32:
        return bool((tensor.long().abs() > _PACKED_FROM).double().mean() > 1 / 2)
    return bool(tensor.contiguous().view(torch.uint8).max() > 127)


def _is_scales(tensor: Tensor) -> bool:
    is_usual = (tensor.is_floating_point() and "float4" not in str(tensor.dtype)) or tensor.dtype == torch.uint8
    return is_usual and bool((tensor.double() > 0).all())
