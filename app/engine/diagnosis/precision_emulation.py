"""Experiments for precision: does the reference make the same error when one part of it runs in low precision?"""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from kernelscope.engine.common.nested import map_tensors
from kernelscope.engine.common.tensors import is_castable
from kernelscope.engine.common.torch_internals import DispatchMode
from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.context import Changes, ExperimentContext, NotRunnable
from kernelscope.engine.float64.ops import MATMULS, MOVES
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import percent
from kernelscope.schema.launches import tile_sizes

Tensor = torch.Tensor
Rounder = Callable[[Tensor], Tensor]
Override = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
_LOW_PRECISION = {"fp16": torch.float16, "bf16": torch.bfloat16}
_TF32_DROPPED_BITS, _BF16_DROPPED_BITS = 13, 16  # of fp32's mantissa
_SUMS = frozenset(["mm", "bmm", "mv", "addmm", "sum", "mean"])


class _OpOverride(DispatchMode):
    """Runs the named ops through `override`, and lists every op that computes something."""

    def __init__(self, names: frozenset[str], override: Override) -> None:
        super().__init__()
        self._names, self._override = names, override
        self.seen: dict[str, None] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__.rstrip("_")
        if not (op.is_view or name in MOVES or "empty" in name):
            self.seen[name] = None
        return self._override(op, args, kwargs or {}) if name in self._names else op(*args, **(kwargs or {}))


def low_precision_reference(context: ExperimentContext) -> Finding | None:
    sample = context.mismatches
    finite = sample.error.isfinite()
    before, best = sample.error[finite].norm().item(), (thresholds.EMULATION_RESIDUAL, "")
    for description, run in _variants(context):
        with contextlib.suppress(NotRunnable):
            guess = sample.pick(run())
            if before and finite.all():
                best = min(
                    best, (((sample.actual_sample - guess).norm() / before).nan_to_num(math.inf).item(), description)
                )
            if best[0] < thresholds.EXACT_EMULATION_RESIDUAL:
                break
    left, description = best
    if not description:
        return None
    nearly = f", but for {percent(left)} of the error" if left > thresholds.EXACT_EMULATION_RESIDUAL else ""
    return Finding("precision", f"{sample.name} is what the reference gives {description}{nearly}.", True)


def _variants(context: ExperimentContext) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    def under(names: frozenset[str], override: Override) -> Callable[[], Tensor]:
        return lambda: context.reference({}, _OpOverride(names, override))

    result = context.reference({}, listing := _OpOverride(frozenset(), lambda *_: None))
    products = MATMULS | {"convolution"}
    floats = {name: each for name, each in context.operands.items() if is_castable(each)}
    if listing.seen.keys() & products:
        for rounder in (
            partial(_drop_bits, bits=_TF32_DROPPED_BITS),
            partial(_drop_bits, bits=_TF32_DROPPED_BITS, nearest=True),
        ):
            yield "with its matrix products in TF32", under(products, partial(_round_operands, rounder))
    expected = context.mismatches.expected.float()
    yield "with its result cut to bf16, and not rounded", lambda: _drop_bits(expected, _BF16_DROPPED_BITS)
    for name, dtype in _LOW_PRECISION.items():
        rounder = partial(_round, dtype=dtype)
        yield f"with its result rounded to {name}", partial(rounder, result)
        for keys in [list(floats), *([key] for key in floats if len(floats) > 1)]:
            changes: Changes = {key: rounder(floats[key]) for key in keys}
            yield f"with {', '.join(keys)} rounded to {name}", partial(context.reference, changes)
        for op in listing.seen:
            yield f"with the result of {op} rounded to {name}", under(frozenset([op]), partial(_round_results, rounder))
            yield (
                f"with the operands of {op} rounded to {name}",
                under(frozenset([op]), partial(_round_operands, rounder)),
            )
        yield f"with every step in {name}", under(frozenset(listing.seen), partial(_round_results, rounder))
        for step in [1, *tile_sizes(context.implementation.launches)] if listing.seen.keys() & _SUMS else ():
            description = f"when its sums are held in {name}"
            if step > 1:
                description += f", {step} terms at a time"
            yield description, under(_SUMS, partial(_accumulate, rounder, step))


def _round(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype).to(tensor.dtype) if is_castable(tensor) else tensor


def _drop_bits(tensor: Tensor, bits: int, nearest: bool = False) -> Tensor:
    if tensor.dtype != torch.float32:
        return tensor
    return ((tensor.view(torch.int32) + (nearest << bits - 1)) >> bits << bits).view(torch.float32)


def _round_results(rounder: Rounder, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return map_tensors(op(*args, **kwargs), lambda each: each.copy_(rounder(each)))


def _round_operands(rounder: Rounder, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kept = int(op._schema.is_mutable)
    return op(*args[:kept], *map_tensors(args[kept:], rounder), **kwargs)


def _accumulate(rounder: Rounder, step: int, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs a sum or a matrix product with an accumulator that is rounded after each `step` terms."""
    name, exact = op.overloadpacket.__name__, op(*args, **kwargs)
    if name in ("sum", "mean"):
        axes = list(args[1] or ()) if len(args) > 1 else []
        axes = sorted(axis % max(1, args[0].dim()) for axis in axes) or list(range(args[0].dim()))
        terms = args[0].float().movedim(axes, list(range(-len(axes), 0))).reshape(*exact.shape, -1)
        length, parts = terms.shape[-1], (each.sum(-1) for each in terms.split(step, -1))
    else:
        left, right = (each.float() for each in args[-2:])
        pairs = zip(left.split(step, -1), right.split(step, -min(2, right.dim())), strict=True)
        length, parts = left.shape[-1], (one @ other for one, other in pairs)
    if not exact.is_floating_point() or length > step * thresholds.MOST_PARTIAL_SUMS:
        return exact
    total = torch.zeros_like(exact, dtype=torch.float32)
    for part in parts:
        total = rounder(total + rounder(part))
    return (total / length if name == "mean" else total + args[0] if name == "addmm" else total).to(exact.dtype)
