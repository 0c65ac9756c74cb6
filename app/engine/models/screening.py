"""Measures how far a candidate's call is from the reference's. Only one that stands out gets the whole check."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.backends.shadow_launch import Roundings
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.float64.calling import shadowed
from kernelscope.engine.float64.jitter import Jitter
from kernelscope.engine.float64.shadows import Shadows
from kernelscope.engine.isolation.torch_flags import TorchFlags, generators_restored
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.captured import captured_plan
from kernelscope.engine.loading.plan import Depth, Plan
from kernelscope.engine.models import thresholds
from kernelscope.schema.case import Case
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.models import CallId, LogicState

Function = Callable[..., Tensors]


@dataclass
class FrozenCall:
    """One call of a module or one step of an optimizer, as two functions of the same tensors."""

    id: CallId
    inputs: Callable[[], Tensors]
    reference: Function
    candidate: Function
    constant: Collection[str] = ()  # the inputs that neither changes
    lower: torch.dtype | None = None  # the candidate's dtype, if it is not the reference's
    flags: TorchFlags | None = None  # those in force at the call, once it is kept
    on_keep: Callable[[], None] = lambda: None

    def keep(self) -> "FrozenCall":
        """Is called while the run is still at this call."""
        if self.flags is None:
            self.flags = TorchFlags.current()
            self.on_keep()
        return self

    def plan(self, name: str, label: str, case: Case, depth: Depth) -> Plan:
        assert self.flags
        inputs = self.inputs()
        precision = case.precision or (short_name(self.lower) if self.lower and self.lower.itemsize == 2 else None)
        options: dict[str, Any] = {"precision": precision, "seed": case.seed, "config": case.config}
        return captured_plan(
            name,
            self.reference,
            {label: self.candidate},
            Arguments(inputs),
            self.flags,
            list(inputs.values()),
            depth=depth,
            **options,
        )

    def result(self, function: Function) -> Tensors:
        """Both sides draw the same random numbers, and the run goes on as if they had drawn none."""
        inputs = self.inputs()
        copies = copy_inputs({name: each for name, each in inputs.items() if name not in self.constant})
        with generators_restored():
            return function(*(inputs | copies).values())

    def in_float64(self, function: Function, monitor: Monitor) -> Tensors | None:
        # Any jitter switches off the watch for writes from outside, which the whole check keeps.
        shadows = Shadows(monitor.tick, Jitter(), Roundings(), kept_casts="none")

        def call(*inputs: torch.Tensor) -> Tensors:
            with shadowed(shadows, LaunchRecorder(shadows=shadows)):
                found = function(*inputs)
            return {name: shadows.memory.read(each) for name, each in found.items()}

        try:
            return self.result(call)
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            return None
        finally:
            shadows.memory.release()


class Errors(NamedTuple):
    """The largest over a call's outputs."""

    rms: float = 0.0  # over the reference's RMS
    peak: float = 0.0  # of one element, over its size

    def exceeds(self, limit: "Errors") -> bool:
        return self.rms > limit.rms or self.peak > limit.peak

    def raised_to(self, other: "Errors", margin: float) -> "Errors":
        return Errors(max(self.rms, margin * other.rms), max(self.peak, margin * other.peak))


def errors_of(expected: Tensors | None, actual: Tensors | None, floor: float) -> Errors | None:
    if expected is None or actual is None:
        return None
    if any(name not in actual or actual[name].shape != each.shape for name, each in expected.items()):
        return Errors(torch.inf, torch.inf)
    found = [_errors(each, actual[name], floor) for name, each in expected.items() if each.numel()]
    return Errors(*torch.stack([each.to(found[0].device) for each in found]).amax(0).tolist()) if found else Errors()


def _errors(expected: torch.Tensor, actual: torch.Tensor, floor: float) -> torch.Tensor:
    wanted, given = (comparable(each, expected.device).double() for each in (expected, actual))
    is_equal = (wanted == given) | (wanted.isnan() & given.isnan())
    error = torch.where(is_equal, 0.0, (wanted - given).abs()).nan_to_num_(nan=torch.inf, posinf=torch.inf)
    size = wanted.abs().nan_to_num_(0, 0)
    size = torch.where(size < thresholds.MASK_VALUE, size, 0.0)
    rms = size.square().mean().sqrt()
    both = torch.stack(
        [error.square().mean().sqrt() / rms, (error / (size + floor * rms)).nan_to_num(0, torch.inf).max()]
    )
    return both.nan_to_num_(nan=0, posinf=torch.inf)


class Screened(NamedTuple):
    real: Errors
    logic: Errors | None  # None if there is no float64 run
    kernels: tuple[str, ...]
    strays: bool


@dataclass
class Limits:
    """How far off the calls of one kind of module may be without a further check."""

    real: Errors | None = None  # None until one has been checked
    logic: Errors = field(default=Errors(thresholds.LEAST_LOGIC_ERROR, thresholds.LEAST_LOGIC_ERROR))
    logic_state: LogicState = "same"  # as the last check that was passed has found it

    def is_met_by(self, call: Screened) -> bool:
        if self.real is None or call.strays:
            return False
        return not (call.real.exceeds(self.real) or (call.logic and call.logic.exceeds(self.logic)))

    def allow(self, call: Screened) -> None:
        self.real = (self.real or Errors()).raised_to(call.real, thresholds.REAL_MARGIN)
        self.logic = self.logic.raised_to(call.logic or Errors(), thresholds.LOGIC_MARGIN)


def screen(call: FrozenCall, monitor: Monitor, is_unchanged: bool, after_real: Callable[[], None]) -> Screened:
    expected = call.result(call.reference)
    with recording(seen := LaunchRecorder()):
        real = errors_of(expected, call.result(call.candidate), thresholds.REAL_FLOOR)
    after_real()
    assert real is not None
    kernels = tuple(dict.fromkeys(each.kernel for each in seen.launches))
    if is_unchanged and not real.peak:
        return Screened(real, Errors(), kernels, False)
    return Screened(real, logic_errors(call, call.candidate, monitor), kernels, bool(seen.findings))


def logic_errors(call: FrozenCall, candidate: Function, monitor: Monitor) -> Errors | None:
    exact = call.in_float64(call.reference, monitor)
    return errors_of(exact, exact and call.in_float64(candidate, monitor), thresholds.LOGIC_FLOOR)
