"""Finds a run's truth, and its noise by running the truth again under jitter."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import copy_inputs, main_dtype
from kernelscope.engine.execution.guards.padding import with_values
from kernelscope.engine.execution.harness import Conditions, Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.jitter import Jitter
from kernelscope.engine.float64.noise import Rounding, Spreads, expected_error, ordinary
from kernelscope.engine.float64.shadows import NoTruth, RefuseEscapes, Shadows
from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.case_inputs import draw_for
from kernelscope.schema.report import NoiseInfo
from kernelscope.schema.rules import REFERENCE

_OUT_OF_MEMORY = "the float64 run does not fit in memory"


class Truth(NamedTuple):
    values: Tensors
    noise: Tensors  # for floats
    strict: Tensors  # for fp32 results of 16-bit inputs: the noise times its slack, had the inputs been fp32
    info: dict[str, NoiseInfo]
    random: bool  # whether the reference draws random numbers


def find_truth(harness: Harness, calls: Calls, reference: Reference) -> Truth | str:
    """Returns the truth, or why there is none."""
    needed = thresholds.BYTES_PER_INPUT * sum(map(torch.numel, tensors_in(reference.call.inputs)))
    needed += thresholds.BYTES_PER_OUTPUT * sum(map(torch.numel, reference.outputs.values()))
    if needed > memory_budget.available(harness.plan.case.device):
        return _OUT_OF_MEMORY
    try:
        with reference.call.state.sandbox.entered():  # This spares each of the many calls its own entry.
            truth = _measure(
                harness, lambda: calls.build(REFERENCE) if reference.stateful else reference.call, reference
            )
    except NoTruth as reason:
        return str(reason)
    except (MemoryError, torch.OutOfMemoryError):
        return _OUT_OF_MEMORY
    except Exception as error:  # It ran as written a moment ago, so this is no fault of the user's.
        return f"the reference cannot be followed in float64 ({type(error).__name__}: {error})"
    for key, mask in reference.padding.items():
        truth.values[key] = with_values(truth.values[key], mask, reference.outputs[key])
    return truth


def _measure(harness: Harness, next_call: Callable[[], Call], reference: Reference) -> Truth:
    baseline, (truth, seen) = reference.outputs, _shadowed(harness, next_call(), Jitter())
    if {name: each.shape for name, each in truth.items()} != {name: each.shape for name, each in baseline.items()}:
        raise NoTruth("the reference's outputs change from call to call")
    floats = {name: each for name, each in truth.items() if each.is_floating_point() and each.numel()}
    rounding = _rounding(harness, reference.call, seen)

    def spread(jitters: list[Jitter]) -> Tensors:
        totals = {name: torch.zeros_like(each) for name, each in floats.items()}
        for jitter in jitters if floats and rounding.computed else ():
            moved, _ = _shadowed(harness, next_call(), jitter)
            for name, each in floats.items():  # Jitter may push a value out of a function's domain.
                totals[name].add_((moved[name] - each).square_().nan_to_num_(nan=0, posinf=0), alpha=1 / len(jitters))
        return totals

    # The runs come in opposite pairs, so that an element which sits on a threshold crosses it in one of them.
    size = rounding.slack * rounding.high / 2
    high = spread(
        [
            Jitter(sign * size, seed, every_op=True)
            for seed in range(thresholds.HIGH_PRECISION_PAIRS)
            for sign in (1, -1)
        ]
    )
    low = (
        spread([Jitter(rounding.low / 2, seed) for seed in range(thresholds.INPUT_JITTER_RUNS)]) if rounding.low else {}
    )
    coarsest = max([rounding.low, *(torch.finfo(each).eps for each in seen.dtypes if each.itemsize == 2)])
    every_op = (
        spread([Jitter(coarsest / 2, seed, every_op=True) for seed in range(thresholds.EVERY_OP_JITTER_RUNS)])
        if coarsest
        else {}
    )
    result = Truth(truth, {}, {}, {}, seen.random)
    for name, values in floats.items():
        spreads = Spreads(low.pop(name, None), every_op.pop(name, None), high.pop(name))
        _refuse_if_unexplained(values, baseline[name], spreads)
        result.noise[name], result.info[name] = expected_error(values, baseline[name], spreads, rounding)
        if rounding.low and baseline[name].element_size() > 2:
            noise, info = expected_error(
                values, baseline[name], Spreads(None, None, spreads.high), replace(rounding, low=0.0)
            )
            result.strict[name] = noise * info.slack
        truth[name] = _with_overflow(values, baseline[name])
    return result


def _rounding(harness: Harness, call: Call, seen: Shadows) -> Rounding:
    """Returns what may round. 16-bit inputs or weights allow 16-bit intermediates, whatever the outputs are."""
    working = main_dtype(call.inputs) or main_dtype(harness.contract.weights)
    low = torch.finfo(working).eps if working and working.itemsize == 2 else 0.0
    if working is None and (low_precision := [each for each in seen.dtypes if each.itemsize == 2]):
        low = max(torch.finfo(each).eps for each in low_precision)
    if precision := harness.plan.case.precision:
        chained = min(thresholds.MOST_CHAINED_MATMULS, max(1, seen.matmuls)) if precision == "tf32" else 1
        low = max(low, thresholds.DECLARED_EPS.get(precision, 0.0) * chained)
    high = torch.finfo(torch.float64 if seen.dtypes == {torch.float64} else torch.float32).eps
    return Rounding(low, high, seen.longest_sum, seen.computed)


def _refuse_if_unexplained(truth: torch.Tensor, baseline: torch.Tensor, spreads: Spreads) -> None:
    """Refuses a truth that is far from the reference's result, which code outside PyTorch may have computed."""
    both = ordinary(truth) & baseline.double().isfinite()
    rounded = truth.to(baseline.dtype).double()

    def norm(squares: torch.Tensor) -> float:
        return math.sqrt(torch.where(both, squares, 0.0).sum().item())

    explained = norm(spreads.high) + (0 if spreads.every_op is None else norm(spreads.every_op))
    difference = norm((baseline.double() - rounded).square())
    size = norm(truth.square())
    allowed = thresholds.UNEXPLAINED_SHARE * size + thresholds.UNEXPLAINED_SPREADS * explained
    if difference > allowed and size > thresholds.ZERO_WITHIN_NOISE * explained:
        raise NoTruth("in float64 the reference gives quite another result, which rounding does not explain")
    if difference and not explained and not truth.any():
        raise NoTruth("the reference's result does not come from PyTorch's own ops")


def _with_overflow(truth: torch.Tensor, baseline: torch.Tensor) -> torch.Tensor:
    """Makes infinite what the output's dtype cannot hold. Where only float64 has no answer, the reference's stands."""
    held = truth.to(baseline.dtype).double()
    return torch.where(truth.isnan(), baseline.double(), torch.where(held.isfinite(), truth, held))


@contextmanager
def _plain_ops() -> Iterator[None]:
    """Switches off fused attention, cuDNN and oneDNN, which have no float64, and compiled code, which hides its ops."""
    plain = TorchFlags.current().changed(cudnn_enabled=False, mkldnn_enabled=False, mha_fastpath=False)
    eager = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
    with plain.applied(), sdpa_kernel(SDPBackend.MATH), eager:
        yield


def _shadowed(harness: Harness, call: Call, jitter: Jitter) -> tuple[Tensors, Shadows]:
    shadows = Shadows(jitter, harness.monitor.tick)
    found = harness.run(call, _plain_ops(), RefuseEscapes(), shadows)
    return {name: comparable(shadows.result(each), harness.device) for name, each in found.items()}, shadows


def run_own_truth(harness: Harness, calls: Calls) -> Tensors:
    """Returns the truth of an op whose rule defines its own: the reference on the inputs that `Op.truth` makes."""
    plan, call = harness.plan, calls.build(REFERENCE)
    assert plan.loaded.op.truth
    with call.entered():
        made = dict(plan.loaded.op.truth(copy_inputs(call.inputs), draw_for(plan.case, plan.device), **plan.sizes))  # type: ignore[arg-type]
    call = calls.build(REFERENCE, main_dtype(made)).with_inputs(copy_inputs(made, plan.device))
    return harness.contract.check(harness.observe(call, Conditions())).tensors
