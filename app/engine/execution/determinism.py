"""Repeats a call under other conditions. What differs was never written, or depends on what it must not."""

import math
from collections.abc import Callable

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import same_bits
from kernelscope.engine.compare import compare
from kernelscope.engine.compare.dtype_tolerance import by_dtype
from kernelscope.engine.execution.contract import STATE
from kernelscope.engine.execution.guards.memory import holds_fill
from kernelscope.engine.execution.guards.padding import with_values
from kernelscope.engine.execution.harness import Conditions
from kernelscope.schema.errors import Location
from kernelscope.schema.findings import Finding
from kernelscope.schema.rules import Limit

_RUN_TO_RUN = "differs from run to run, by more than rounding"
FIRST, SECOND = Conditions(), Conditions(fill=1, beside=1, backwards=True, delayed=True)
# A NaN that was read keeps its bits, and among many of those a few meet the second fill by chance.
_UNWRITTEN_AMONG_NANS = 1 / 20
_MOST_BY_CHANCE = 8  # A change that comes by chance is at most so many times the largest before it.


def unwritten(first: Tensors, second: Tensors) -> Tensors:
    """Returns masks of the elements that held the fill of fresh memory after both calls."""
    masks = {}
    for key, one in first.items():
        if key in second and not same_bits(one, second[key]):
            poisoned = holds_fill(one, FIRST.fill)
            mask = poisoned & holds_fill(second[key], SECOND.fill)
            if mask.any() and (not one.is_floating_point() or mask.sum() > poisoned.sum() * _UNWRITTEN_AMONG_NANS):
                masks[key] = mask
    return masks


def varies(one: Tensors, other: Tensors, ignored: Tensors) -> str | None:
    """Returns the first output in which two calls differ by more than rounding could, as when atomics reorder a sum."""
    for key, values in one.items():
        if key not in other:
            return key
        if not same_bits(values, others := other[key]):
            others = with_values(others, ignored[key], values) if key in ignored else others
            limit = Limit.of(by_dtype(values, others)) if values.is_floating_point() else Limit()
            if compare(values, others, limit).metrics.mismatched:
                return key
    return None


def explain_variation(
    call_under: Callable[[Conditions], Tensors], first: Tensors, second: Tensors, ignored: Tensors, on_gpu: bool
) -> Finding | None:
    """Goes from the second call's conditions back to the first's, one at a time, until the result changes."""
    if (key := varies(first, second, ignored)) is None:
        return None
    previous, variation = second, 0.0  # how far results have moved within rounding
    for conditions, cause, reason in (
        (SECOND, "race", _RUN_TO_RUN),
        (Conditions(1, 1), "race", "depends on timing" if on_gpu else "depends on the order in which programs run"),
        (Conditions(1, 0), "out-of-bounds", "depends on what lies in memory beside a tensor, so a load is unmasked"),
        (FIRST, "unwritten", "depends on what fresh memory held, so something is read before it is written"),
    ):
        current = call_under(conditions)
        if changed := varies(previous, current, ignored):
            if on_gpu and cause != "race" and _is_by_chance(previous, current, changed, variation):
                cause, reason = "race", _RUN_TO_RUN
            return Finding(cause, f"{changed} {reason}.", confirmed=True, source="repetition")
        variation, previous = max(variation, _largest_change(previous, current, key)), current
    if on_gpu and _is_by_chance(first, second, key, variation):
        return Finding("race", f"{key} {_RUN_TO_RUN}.", confirmed=True, source="repetition")
    summary = f"{key} is different on the first call than on later ones."
    summary += " Autotuning runs a kernel many times over the same buffers; otherwise look for state that it keeps."
    return Finding("race", summary, confirmed=True, source="repetition")


def _largest_change(one: Tensors, other: Tensors, key: str) -> float:
    if key not in one or key not in other or one[key].shape != other[key].shape:
        return math.inf
    metrics = compare(one[key], other[key], Limit()).metrics
    return math.inf if metrics.nonfinite_mismatched else metrics.max_abs


def _is_by_chance(one: Tensors, other: Tensors, key: str, variation: float) -> bool:
    """Says whether a change is one more like those that came by themselves, as from the order of atomic sums."""
    return _largest_change(one, other, key) <= _MOST_BY_CHANCE * variation < math.inf


def spoilt_by_tuning(
    call_under: Callable[[Conditions], Tensors], first: Tensors, suspects: list[tuple[str, Location]]
) -> Finding | None:
    """Repeats the first call, now tuned. The interpreter is deterministic, and a GPU would multiply any difference."""
    later = call_under(FIRST) if suspects else {}
    if all(same_bits(first[key], later[key]) for key in first.keys() & later.keys()):
        return None
    summary, location = suspects[0]
    hint = "Autotuning launches the kernel once for each config, over the same buffers."
    return Finding(STATE, summary, confirmed=True, hint=hint, location=location, source="guard")


def despite_state(race: Finding, on_gpu: bool) -> Finding:
    """Weighs a result that varies, of a candidate that keeps memory between calls. On a CPU nothing runs at once."""
    if _RUN_TO_RUN not in race.summary:
        return race
    summary = f"{race.summary} Each call uses memory that the one before it has used."
    return Finding("race" if on_gpu else STATE, summary, confirmed=not on_gpu, source="repetition")


def worse(one: torch.Tensor, other: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Returns the result that is further off, since both calls must be right."""
    if same_bits(one, other):
        return one
    first, second = (compare(expected, each, Limit()).metrics for each in (one, other))
    return other if (second.nonfinite_mismatched, second.max_abs) > (first.nonfinite_mismatched, first.max_abs) else one
