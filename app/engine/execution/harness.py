"""Makes the calls of one case: plainly, under the guards, or for their time."""

import statistics
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch

from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.backends.store_trace import StoreTrace
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.tensors import copy_inputs, same_bits
from kernelscope.engine.execution import gradients, stages
from kernelscope.engine.execution.contract import CallResult, Contract
from kernelscope.engine.execution.guards import memory
from kernelscope.engine.execution.invocation import invoke
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.plan import Plan

_TIMED_CALLS = 7
_TIMING_SECONDS = 0.15  # after which fewer calls will do
_MOST_STRAY_ACCESSES = 2  # that are reported. The rest are mostly the same fault


class Conditions(NamedTuple):
    """What a right kernel's result cannot depend on. Each has two settings."""

    fill: int = 0  # what fresh memory holds
    beside: int = 0  # what lies round each tensor
    backwards: bool = False  # the order of programs, in the interpreter
    traced: bool = False  # the interpreter notes who stores each element


class Harness:
    def __init__(self, plan: Plan, monitor: Monitor) -> None:
        self.plan, self.monitor, self.device = plan, monitor, plan.device
        self._contract: Contract | None = None
        self._upstream = gradients.Upstream(plan.case.seed or 0)
        self._parameter_names: dict[torch.Tensor, str] = {}

    @property
    def contract(self) -> Contract:
        assert self._contract, "the reference's first call settles it"
        return self._contract

    def settle_contract(self, reference: CallResult) -> None:
        self._contract = Contract(self.plan, reference)

    def run(self, call: Call, *within: AbstractContextManager[object]) -> Tensors:
        """Makes the call on a copy of its inputs, without guards. Returns its results under the reference's names."""
        call = call.with_inputs(copy_inputs(call.inputs))
        with call.entered(), ExitStack() as stack:
            for context in within:
                stack.enter_context(context)
            results = self.contract.gather(self._invoke(call))
        self._wait()
        return results

    def observe(self, call: Call, conditions: Conditions, true_states: Tensors | None = None) -> CallResult:
        """Makes the call under every guard."""
        try:
            return self._observe(call, conditions, true_states, bands=True)
        except RuntimeError as error:
            if "not resizable" not in str(error):
                raise
        return self._observe(call, conditions, true_states, bands=False)  # Memory between bands cannot grow.

    def time_ms(self, call: Call) -> float:
        """Returns the median of a few warm calls, launches included. Each gets fresh inputs, which it may change."""
        times: list[float] = []
        deadline = time.monotonic() + _TIMING_SECONDS
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with call.entered():
            while not times or (len(times) < _TIMED_CALLS and time.monotonic() < deadline):
                fresh = call.with_inputs(copy_inputs(call.inputs))
                torch.cuda.synchronize()
                start.record()
                self._invoke(fresh)
                end.record()
                self._wait()
                times.append(start.elapsed_time(end))
                del fresh
        return statistics.median(times)

    def _observe(self, call: Call, conditions: Conditions, true_states: Tensors | None, bands: bool) -> CallResult:
        guard = memory.GuardedMemory(conditions.fill, conditions.beside, bands)
        trace = StoreTrace() if conditions.traced and self.device.type == "cpu" else None
        recorder = LaunchRecorder(conditions.beside, conditions.backwards, self.plan.full_precision, trace)
        own = call.with_inputs(guard.inputs(call.inputs))
        weights = {name: each.detach().clone() for name, each in call.weights().items()}
        if self._contract:
            memory.prime(self._contract.blanks(self.device), conditions.fill)
        self._wait()
        with own.entered(), recording(recorder), guard, trace or nullcontext():
            result = self._invoke(own, true_states)
            self._wait()
        before = tensors_by_name(call.inputs)
        changed = [key for key, each in result.arguments.items() if key in before and not same_bits(before[key], each)]
        strays = recorder.findings or guard.findings() or memory.wrote_in_gaps(call.inputs, own.inputs)
        return replace(
            result,
            weights=result.weights | weights,
            changed=changed,
            findings=strays[:_MOST_STRAY_ACCESSES],
            recorder=recorder,
        )

    def _invoke(self, call: Call, true_states: Tensors | None = None) -> CallResult:
        backward = self.plan.case.backward
        tracked, leaves = gradients.track(call.inputs, None if backward else call.requires_grad)
        found: Tensors = {}
        parameters = call.parameters() if backward else {}
        with stages.collected() as handed:
            returned = invoke(call.with_inputs(tracked), self.plan, self.monitor, true_states)
            if self._contract:
                returned = returned._replace(outputs=self._contract.renamed(returned.outputs))
            if backward:
                self._parameter_names = {each: name for name, each in parameters.items()} | self._parameter_names
                found, more = gradients.backward(returned.outputs, leaves | parameters, self._upstream, self._name_of)
                parameters |= more
        return CallResult(returned, tensors_by_name(call.inputs), handed, found, parameters)

    def _name_of(self, parameter: torch.Tensor) -> str:
        """Names a parameter that a function has closed over. One that two implementations share has one name."""
        number = len(self._parameter_names) + 1
        return self._parameter_names.setdefault(parameter, f"parameter {number} {list(parameter.shape)}")

    def _wait(self) -> None:
        """Waits for every stream of the GPU."""
        if self.device.type == "cuda":
            self.monitor.awaiting_gpu()
            torch.cuda.synchronize(self.device)
