"""Runs a side twice under different conditions. What differs was never written, or depends on what it must not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from kernelscope.engine.bench import Bench, Conditions
from kernelscope.engine.calling import Outputs
from kernelscope.engine.compare import compare
from kernelscope.engine.contract import Delivery, Outcome
from kernelscope.engine.guards.memory import holds_fill
from kernelscope.engine.guards.padding import with_values
from kernelscope.engine.inputs import same_bits
from kernelscope.engine.rules.fallback import by_dtype
from kernelscope.model.findings import Finding
from kernelscope.model.rules import Limit

FIRST, SECOND = Conditions(), Conditions(fill=1, beside=1, backwards=True)


@dataclass
class Repeated:
    first: Delivery
    second: Delivery
    unwritten: Outputs = field(default_factory=dict)  # masks


def repeat(bench: Bench, name: str, side: Any, first: Delivery) -> Repeated:
    repeated = Repeated(first, bench.contract.receive(bench.observe(name, side, SECOND), bench.device))
    for key, one in first.tensors.items():
        other = repeated.second.tensors.get(key)
        if other is None or same_bits(one, other):
            continue
        poisoned = holds_fill(one, FIRST.fill)
        mask = poisoned & holds_fill(other, SECOND.fill)
        # A NaN that was read keeps its bits, and among many of those one may meet the second pattern by chance.
        if mask.any() and (not one.is_floating_point() or mask.sum() > poisoned.sum() / 20):
            repeated.unwritten[key] = mask
    return repeated


def varies(one: Outputs, other: Outputs, ignored: Outputs) -> str | None:
    """The first output in which two runs differ by more than rounding could, as when atomics reorder a sum."""
    for key, values in one.items():
        if key not in other:
            return key
        if not same_bits(values, others := other[key]):
            others = with_values(others, ignored[key], values) if key in ignored else others
            limit = Limit.of(by_dtype(values, others)) if values.is_floating_point() else Limit()
            if compare(values, others, limit).figures.mismatched:
                return key
    return None


def explain_variation(
    observe: Callable[[Conditions], Outcome], bench: Bench, runs: Repeated, ignored: Outputs
) -> Finding | None:
    """Goes from the second run's conditions back to the first's, one at a time, until the result changes."""
    previous = runs.second.tensors
    if (key := varies(runs.first.tensors, previous, ignored)) is None:
        return None
    order = "the order in which programs run" if bench.device.type == "cpu" else "timing"
    for conditions, cause, reason in (
        (SECOND, "race", "differs from run to run, by more than rounding"),
        (Conditions(1, 1), "race", f"depends on {order}"),
        (Conditions(1, 0), "out-of-bounds", "depends on what lies in memory beside a tensor, so a load is unmasked"),
        (FIRST, "unwritten", "depends on what fresh memory held, so something is read before it is written"),
    ):
        current = bench.contract.receive(observe(conditions), bench.device).tensors
        if changed := varies(previous, current, ignored):
            return Finding(cause, f"{changed} {reason}.", confirmed=True)
        previous = current
    hint = "Autotuning runs a kernel many times over the same buffers; otherwise look for state that it keeps."
    return Finding("race", f"{key} is different on the first call than on later ones. {hint}", confirmed=True)


def worse(one: torch.Tensor, other: torch.Tensor | None, expected: torch.Tensor) -> torch.Tensor:
    """Both runs must be right, so the one that is further off is judged."""
    if other is None or same_bits(one, other):
        return one
    first, second = (compare(expected, each, Limit()).figures for each in (one, other))
    return other if (second.nonfinite_mismatched, second.max_abs) > (first.nonfinite_mismatched, first.max_abs) else one
