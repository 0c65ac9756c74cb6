"""Finds a run's truth, and its noise by running the truth again under jitter."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from msgspec.structs import replace as replace_fields

from kernelscope.engine import exceptions
from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import copy_inputs, main_dtype
from kernelscope.engine.execution.harness import Conditions, Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.allowance import allowed_rounding
from kernelscope.engine.float64.calling import Float64Run, run_in_float64
from kernelscope.engine.float64.choices.resolving import Choices
from kernelscope.engine.float64.jitter import Jitter
from kernelscope.engine.float64.noise import Rounding, Spreads, expected_error, ordinary, rms, without_artefacts
from kernelscope.engine.float64.shadow_memory import OUTSIDE
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.case_inputs import draw_for
from kernelscope.schema.report import NoiseInfo
from kernelscope.schema.rules import REFERENCE

OUT_OF_MEMORY = "the float64 run does not fit in memory"


@dataclass
class Truth:
    values: Tensors
    first: Float64Run
    again: Callable[..., Float64Run]  # runs the reference once more, with the options of `run_in_float64`
    casts_matter: bool = False  # a result is the error of the reference's casts, so the truth keeps them all
    choices: Choices | None = None  # if the reference makes any
    # These are for floats.
    noise: Tensors = field(default_factory=dict)
    info: dict[str, NoiseInfo] = field(default_factory=dict)
    rounding: dict[str, Rounding] = field(default_factory=dict)
    high_rms: dict[str, float] = field(default_factory=dict)  # the RMS error that fp32 arithmetic explains
    cancelled: dict[str, float] = field(default_factory=dict)  # for a sum that is exactly zero, the size of its terms
    # These are for values that were only handed over.
    given_error: Tensors = field(default_factory=dict)  # how far their own rounding may have moved them
    given_in_16_bits: bool = False

    def pinned(self, jitter: Jitter) -> Jitter:
        """Returns a jitter that turns no choice, so that an open one loosens only what depends on it."""
        return self.choices.pinned(jitter) if self.choices else jitter

    def is_strained(self, name: str, actual: torch.Tensor, unit: torch.Tensor) -> bool:
        """Says whether a result is near the noise rule's limits, or past them."""
        truth, actual = self.values[name], actual.double()
        z = ((actual - truth).abs() / unit).nan_to_num(nan=torch.inf)
        z = z.masked_fill(~truth.isfinite() | (actual == truth), 0)
        return bool(z.max() > thresholds.STRAINED_ELEMENT) or rms(z, truth.abs() > unit) > thresholds.STRAINED_RMS

    def noise_in_dtypes_of(self, results: Tensors, reference: Tensors) -> Tensors:
        """Returns the noise of those results whose dtype is coarser than the reference's."""
        found = {}
        for name in (name for name in self.noise if name in results and results[name].is_floating_point()):
            own, noise = torch.finfo(results[name].dtype), self.noise[name]
            if own.eps > torch.finfo(reference[name].dtype).eps:
                size = self.values[name].abs().nan_to_num(nan=0, posinf=0).clamp_min(own.smallest_normal)
                last = size * (own.eps * thresholds.LAST_ROUNDING / self.info[name].slack)
                found[name] = torch.maximum(noise, last.to(noise.dtype))
        return found


def bytes_needed(reference: Reference) -> int:
    """Returns about what the float64 runs take for the inputs and the outputs."""
    inputs = sum(map(torch.numel, tensors_in(reference.call.inputs)))
    outputs = sum(map(torch.numel, reference.outputs.values()))
    return thresholds.BYTES_PER_INPUT * inputs + thresholds.BYTES_PER_OUTPUT * outputs


def find_truth(harness: Harness, calls: Calls, reference: Reference) -> Truth | str:
    """Returns the truth, or why there is none."""
    if bytes_needed(reference) > memory_budget.available(harness.plan.case.device):
        return OUT_OF_MEMORY

    def again(jitter: Jitter | None = None, kept_casts: str = "declared") -> Float64Run:
        call = calls.build(REFERENCE) if reference.stateful else reference.call
        return run_in_float64(harness, call, reference, jitter, kept_casts=kept_casts)

    try:
        with reference.call.state.sandbox.entered():  # This spares each of the many calls its own entry.
            return _measure(harness, _first_run(again, reference.outputs), reference.outputs)
    except NoFloat64 as reason:
        return f"the reference cannot be run in float64: {reason}"
    except (MemoryError, torch.OutOfMemoryError):
        return OUT_OF_MEMORY
    except Exception as error:  # It ran as written a moment ago, so this is no fault of the user's.
        exceptions.raise_if_fatal(error)
        return f"the reference cannot be followed in float64 ({type(error).__name__}: {error})"


def mean_squared_changes(runs: Iterable[Float64Run], values: Tensors) -> Tensors:
    """Returns how far each element moves, as the mean of the squares over the runs."""
    totals, count = {name: torch.zeros_like(each) for name, each in values.items()}, 0
    for run in runs:
        count += 1
        for name, each in values.items():  # Jitter may push a value out of a function's domain.
            if run.values[name].shape == each.shape:
                totals[name].add_((run.values[name] - each).square_().nan_to_num_(nan=0, posinf=0))
    return {name: each.div_(max(1, count)) for name, each in totals.items()}


def in_opposite_pairs(size: float) -> list[Jitter]:
    """Returns jitters of every op, such that an element which sits on a threshold crosses it under one of them."""
    seeds = range(thresholds.HIGH_PRECISION_PAIRS)
    return [Jitter(sign * size, seed, every_op=True) for seed in seeds for sign in (1, -1)]


def _first_run(again: Callable[..., Float64Run], baseline: Tensors) -> Truth:
    first = again()
    if {name: each.shape for name, each in first.values.items()} != {key: each.shape for key, each in baseline.items()}:
        raise NoFloat64("its outputs change from call to call")
    # A result such as the residual of compensated summation vanishes if the casts do.
    vanished = [key for key, each in first.values.items() if each.is_floating_point() and not each.any()]
    if vanished := [key for key in vanished if rms(baseline[key].double()) > 0]:
        kept = again(kept_casts="all")
        errors = (rms(baseline[key].double() - kept.values[key]) / rms(baseline[key].double()) for key in vanished)
        if all(each < thresholds.UNEXPLAINED_SHARE for each in errors):
            return Truth(kept.values, kept, partial(again, kept_casts="all"), casts_matter=True)
    return Truth(first.values, first, again)


def _measure(harness: Harness, truth: Truth, baseline: Tensors) -> Truth:
    floats = {name: each for name, each in truth.values.items() if each.is_floating_point() and each.numel()}
    work = truth.first.seen.work
    truth.rounding = allowed_rounding(harness.plan, truth.first, {name: baseline[name].dtype for name in floats})
    truth.choices = _choices(harness, truth)
    if not floats:
        return truth

    def spread(jitters: Iterable[Jitter], size: float) -> Tensors:
        return mean_squared_changes(map(truth.again, jitters if work.computed else ()), floats) if size else {}

    high_size = max(each.slack * each.high / 2 for each in truth.rounding.values())
    low_size = max(each.low for each in truth.rounding.values())
    coarsest = max([low_size, *(torch.finfo(each).eps for each in work.dtypes if each.itemsize == 2)])
    high = spread(map(truth.pinned, in_opposite_pairs(high_size)), high_size)
    low = spread((Jitter(low_size / 2, seed) for seed in range(thresholds.INPUT_JITTER_RUNS)), low_size)
    every_op = spread(
        (Jitter(coarsest / 2, seed, every_op=True) for seed in range(thresholds.EVERY_OP_JITTER_RUNS)), coarsest
    )
    if work.matmuls and (zeros := [name for name, each in floats.items() if not each.any()]):
        # Attention over one token has such gradients. No jitter moves them, so the other outputs give the size.
        sizes = [rms(each, ordinary(each)) for name, each in floats.items() if name not in zeros]
        truth.cancelled = dict.fromkeys(zeros, min(sizes, default=0.0))
    for name, values in floats.items():
        rounding, own = truth.rounding[name], baseline[name]
        steady = without_artefacts(high.pop(name), values, own, rounding.slack)
        spreads = Spreads(low.pop(name, None), every_op.pop(name, None), steady)
        if not (truth.choices and "selection" in work.choices):  # A tie may be broken otherwise in float64.
            _refuse_if_unexplained(values, own, spreads)
        spreads = spreads if rounding.low else replace(spreads, low=None)
        truth.noise[name], truth.info[name] = expected_error(values, own, spreads, rounding)
        if own.element_size() == 1 and not truth.first.seen.launched:  # Choices inside a kernel cannot be seen.
            truth.info[name] = replace_fields(truth.info[name], discrete=True)
        if name in truth.cancelled:
            truth.noise[name].clamp_min_(truth.cancelled[name] * (rounding.low or rounding.slack * rounding.high))
        truth.high_rms[name] = rms(spreads.high.sqrt(), ordinary(values))
        truth.values[name] = _with_overflow(values, own)
    return truth


def _choices(harness: Harness, truth: Truth) -> Choices | None:
    case, work = harness.plan.case, truth.first.seen.work
    differentiates = case.backward or work.differentiates
    if not (case.any_order or work.choices - (set() if differentiates else {"kink"})):
        return None
    again = truth.again
    return Choices(lambda *jitter, **options: again(*jitter, **options).values, differentiates, case.any_order)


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
        raise NoFloat64("in float64 it gives quite another result, which rounding does not explain")
    if difference and not explained and not truth.any():
        raise NoFloat64(OUTSIDE)


def _with_overflow(truth: torch.Tensor, baseline: torch.Tensor) -> torch.Tensor:
    """Makes infinite what the output's dtype cannot hold. Where only float64 has no answer, the reference's stands."""
    held = truth.to(baseline.dtype).double()
    return torch.where(truth.isnan(), baseline.double(), torch.where(held.isfinite(), truth, held))


def run_own_truth(harness: Harness, calls: Calls) -> Tensors:
    """Returns the truth of an op whose rule defines its own: the reference on the inputs that `Op.truth` makes."""
    plan, call = harness.plan, calls.build(REFERENCE)
    assert plan.loaded.op.truth
    with call.entered():
        made = dict(plan.loaded.op.truth(copy_inputs(call.inputs), draw_for(plan.case, plan.device), **plan.sizes))  # type: ignore[arg-type]
    call = calls.build(REFERENCE, main_dtype(made)).with_inputs(copy_inputs(made, plan.device))
    return harness.contract.check(harness.observe(call, Conditions())).tensors
