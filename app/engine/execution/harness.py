"""Makes the calls of one case: plainly, under the guards, or for their time."""

import statistics
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from kernelscope.engine.backends.inductor import noting_compiled_code
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.backends.store_trace import StoreTrace
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.tensors import copy_inputs, same_bits
from kernelscope.engine.execution import gradients, stages
from kernelscope.engine.execution.contract import CallResult, Contract
from kernelscope.engine.execution.guards import memory
from kernelscope.engine.execution.guards.footprint import Footprint
from kernelscope.engine.execution.guards.signs import Signs
from kernelscope.engine.execution.guards.streams import StreamWatch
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
    delayed: bool = False  # on a GPU, streams other than the caller's are held back
    in_cpp: bool = False  # what C++ allocates is filled and guarded too


class Harness:
    def __init__(self, plan: Plan, monitor: Monitor) -> None:
        self.plan, self.monitor, self.device = plan, monitor, plan.device
        self.held: list[Call] = []  # whose memory must not be given out again during this case
        self._contract: Contract | None = None
        self._upstream = gradients.Upstream(plan.case.seed or 0)
        self._parameter_names: dict[torch.Tensor, str] = {}

    @property
    def contract(self) -> Contract:
        assert self._contract, "the reference's first call settles it"
        return self._contract

    @property
    def upstream(self) -> Tensors:
        return self._upstream.drawn

    def settle_contract(self, reference: CallResult, call: Call, write_only: Tensors) -> None:
        self._contract = Contract(self.plan, reference, call, write_only)

    def run(self, call: Call, *within: AbstractContextManager[object]) -> Tensors:
        """Makes the call on a copy of its inputs, without guards. Returns its results under the reference's names."""
        return self.run_in_place(call.with_inputs(copy_inputs(call.inputs)), *within)

    def run_in_place(self, call: Call, *within: AbstractContextManager[object]) -> Tensors:
        """Does as `run` does, on the call's very inputs."""
        pairs = self.contract.buffer_pairs(call)
        with call.entered(), ExitStack() as stack:
            for context in within:
                stack.enter_context(context)
            result = self._invoke(call)
            results = self.contract.gather(replace(result, buffers=self._copy_buffers(call, pairs)))
        self._wait()
        return results

    def run_bare(self, call: Call) -> None:
        """Makes the call for its launches alone, which needs no reference."""
        with call.entered():
            self._invoke(call)
        self._wait()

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
        footprint, signs = Footprint(), Signs()
        streams = StreamWatch(self.device) if conditions.delayed and self.device.type == "cuda" else None
        observers: list[memory.Observer | None] = [footprint if self._contract else signs, streams]
        guard = memory.GuardedMemory(conditions.fill, conditions.beside, bands, [*filter(None, observers)])
        trace = StoreTrace() if conditions.traced and self.device.type == "cpu" else None
        recorder = LaunchRecorder(conditions.beside, conditions.backwards, self.plan.full_precision, trace)
        recorder.judges_tuning = self._contract is not None
        own = call.with_inputs(guard.inputs(call.inputs))
        weights = {name: each.detach().clone() for name, each in call.weights().items()}
        arguments, pairs = tensors_by_name(own.inputs), self._contract.buffer_pairs(call) if self._contract else None
        if self._contract:
            memory.prime(self._contract.forms, self.device, conditions.fill)
            for name, mask in self._contract.write_only.items():
                if name in arguments and arguments[name].shape == mask.shape:
                    memory.poison(arguments[name], mask, conditions.fill)
        versions, compiled = _versions(arguments), list[bool]()
        self._wait()
        with own.entered():
            in_cpp = guard.also_in_cpp() if conditions.in_cpp else nullcontext()
            with (
                recording(recorder),
                noting_compiled_code(partial(compiled.append, True)),
                guard,
                in_cpp,
                trace or nullcontext(),
            ):
                result = self._invoke(own, true_states)
            if streams:
                streams.read({key: arguments[key] for key in self.contract.changed} | result.returned.outputs)
            self._wait()
            late = streams.late() if streams else []  # A result may be a buffer, which is about to be put back.
            after = call.buffers()
            updated = [key for key, each in after.items() if key in weights and not same_bits(weights[key], each)]
            if pairs is None:  # A buffer whose shape changes is a cache that grows.
                kept = call.buffers(persistent=True)
                pairs = {key: key for key in updated if key in kept and kept[key].shape == weights[key].shape}
            buffers = self._copy_buffers(call, pairs)
        footprint.add(result.returned.outputs.values())
        before = tensors_by_name(call.inputs)
        changed = [key for key, each in result.arguments.items() if key in before and not same_bits(before[key], each)]
        strays = recorder.findings or guard.findings() or memory.wrote_in_gaps(call.inputs, own.inputs)
        return replace(
            result,
            weights=result.weights | weights,
            buffers=buffers,
            changed=changed,
            written=[key for key, version in _versions(arguments).items() if version != versions[key]],
            changed_buffers=updated,
            changed_upstream=self._upstream.overwritten(result.upstream),
            late=late,
            footprint=footprint,
            signs=signs,
            findings=strays[:_MOST_STRAY_ACCESSES],
            recorder=recorder,
            compiled=bool(compiled),
            foreign=not guard.made(result.returned.outputs.values()),
        )

    def _invoke(self, call: Call, true_states: Tensors | None = None) -> CallResult:
        backward = self.plan.case.backward
        tracked, leaves = gradients.track(call.inputs, None if backward else call.requires_grad)
        found = gradients.Backward({}, {}, {})
        parameters = call.parameters() if backward else {}
        with stages.collected() as handed:
            returned = invoke(call.with_inputs(tracked), self.plan, self.monitor, true_states)
            if self._contract:
                returned = returned._replace(outputs=self._contract.renamed(returned.outputs, tensors_by_name(tracked)))
            if backward:
                self._parameter_names = {each: name for name, each in parameters.items()} | self._parameter_names
                found = gradients.backward(returned.outputs, leaves | parameters, self._upstream, self._name_of)
                parameters |= found.closed_over
        return CallResult(returned, tensors_by_name(call.inputs), handed, found.gradients, parameters, found.upstream)

    def _copy_buffers(self, call: Call, pairs: dict[str, str]) -> Tensors:
        """Copies a module's buffers before they are put back, and gives them the reference's names."""
        if not pairs:
            return {}
        self._wait()
        own = call.buffers()
        return {name: own[key].detach().clone() for name, key in pairs.items() if key in own}

    def _name_of(self, parameter: torch.Tensor) -> str:
        """Names a parameter that a function has closed over. One that two implementations share has one name."""
        number = len(self._parameter_names) + 1
        return self._parameter_names.setdefault(parameter, f"parameter {number} {list(parameter.shape)}")

    def _wait(self) -> None:
        """Waits for every stream of the GPU."""
        if self.device.type == "cuda":
            self.monitor.awaiting_gpu()
            torch.cuda.synchronize(self.device)


def _versions(tensors: Tensors) -> dict[str, int]:
    """Returns how often PyTorch has written to each tensor."""
    return {name: each._version for name, each in tensors.items() if not each.is_inference()}
