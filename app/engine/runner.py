"""Runs a case: inputs, then the reference, the truth if a rule wants it, and each candidate."""

import contextlib
import uuid
from collections.abc import Callable, Mapping
from typing import cast

import torch

from kernelscope.engine import machine, memory, switches
from kernelscope.engine.calling import Caller, Outputs, step_axis
from kernelscope.engine.explain import explain
from kernelscope.engine.inputs import Inputs, copy_inputs, make_inputs, same_bits, tensors_in, truth_inputs
from kernelscope.engine.loading import load
from kernelscope.engine.poison import PoisonedMemory
from kernelscope.engine.progress import Monitor
from kernelscope.engine.run import Run
from kernelscope.model.case import Case, resolve
from kernelscope.model.dtypes import short_name
from kernelscope.model.faults import Fault, FaultError, refusal
from kernelscope.model.machine import CPU
from kernelscope.model.report import Environment, Finding, OutputInfo, RunInfo, Side
from kernelscope.model.rules import REFERENCE, TRUTH, results_needed
from kernelscope.model.sizes import Value


def run_case(
    case: Case,
    monitor: Monitor,
    known_faults: Mapping[str, Fault] | None = None,
    make_room: Callable[[Mapping[str, int]], None] = lambda _: None,
) -> Run:
    """`known_faults` names candidates that have already killed an engine on this case: they are not run again."""
    runner = _Runner(case, monitor)
    needs = memory.needed(runner.op, runner.case, runner.sizes, len(runner.order))
    make_room(needs)
    memory.refuse_if_short(needs)
    with torch.cuda.device(runner.device) if runner.on_gpu else contextlib.nullcontext():
        return runner.run(known_faults or {})


class _Runner:
    def __init__(self, case: Case, monitor: Monitor) -> None:
        self.monitor = monitor
        self.machine = machine.prepare()
        monitor.note(f"Loading {case.target}")
        switches.reset(0)
        self.loaded = load(case.target)
        self.op = self.loaded.op
        self.case = resolve(case, self.loaded.info, self.machine)
        self.sizes = cast(dict[str, Value], self.case.sizes)
        self.device = torch.device(self.case.device)
        self.on_gpu = self.case.device != CPU
        dtypes = self.loaded.info.dtypes
        self.rules = {dtype: self.loaded.rule(str(self.case.preset), dtype, self.sizes) for dtype in dtypes}
        self.rule = self.rules[str(self.case.dtype)]
        wanted = {*results_needed(self.rule), *self.case.candidates, self.op.baseline}
        self.order = [name for name in (REFERENCE, TRUTH, *self.op.candidates) if name in wanted]
        self.caller = Caller(self.op, self.sizes, self.device, monitor)
        self.outputs: dict[str, OutputInfo] = {}
        self.tensors: dict[tuple[str, str], torch.Tensor] = {}
        self.changed_by_reference: set[str] = set()

    def run(self, known_faults: Mapping[str, Fault]) -> Run:
        self.monitor.stages = len(self.order) + 2
        self.monitor.begin("Making inputs")
        inputs = copy_inputs(make_inputs(self.op, self.case, self.device), self.device)
        sides = {}
        for name in self.order:
            self.monitor.begin(f"Running {name}", side=name)
            fault = known_faults.get(name) or self._unavailable(name)
            sides[name] = Side(name, fault=fault) if fault else self._try_side(name, inputs)
        self.monitor.begin("Comparing")
        switches.reset(0)
        device = next(each for each in self.machine.devices if each.id == self.case.device)
        environment = Environment(device.name, not self.on_gpu, self.machine.versions, switches.record())
        outputs = tuple(self.outputs.values())
        info = RunInfo(
            uuid.uuid4().hex,
            self.op.name,
            self.case,
            self.rule,
            self.rules,
            self.op.baseline,
            outputs,
            sides,
            environment,
        )
        return Run(info, self.tensors)

    def _unavailable(self, name: str) -> Fault | None:
        reason = self.machine.why_not(self.loaded.info.candidates.get(name, ()), self.case.device)
        return Fault("usage", f"{name} cannot run here: {reason}.", side=name) if reason else None

    def _try_side(self, name: str, inputs: Inputs) -> Side:
        try:
            return self._run_side(name, inputs)
        except (Exception, SystemExit) as error:
            fault = explain(error, name, self.monitor.last_launch)
        if fault.fatal or name in (REFERENCE, TRUTH):
            raise FaultError(fault)
        return Side(name, fault=fault)

    def _run_side(self, name: str, inputs: Inputs) -> Side:
        side = self.loaded.side(name)
        if name == TRUTH:
            inputs = truth_inputs(self.op, self.case, copy_inputs(inputs, self.device), self.device)
        own = copy_inputs(inputs, self.device)
        switches.reset(self.case.seed or 0)
        with PoisonedMemory():
            outputs = self.caller.call(side, own)
        self.caller.wait()
        changed = [key for key in inputs if key not in self.op.outputs and _differs(inputs[key], own[key])]
        if name == REFERENCE:
            self._learn_outputs(outputs, changed, own)
        outputs |= {key: own[key] for key in self.outputs if key not in self.op.outputs}
        findings = [] if name == TRUTH else self._findings(outputs, changed)
        kept = tuple(key for key, info in self.outputs.items() if key in outputs and outputs[key].shape == info.shape)
        for key in kept:  # copied, since the side may hand out a buffer that it uses again
            self.tensors[name, key] = outputs[key].detach().to(self.device).clone(memory_format=torch.contiguous_format)
        del outputs, own
        time_ms = self.caller.time_ms(side, inputs) if self.on_gpu and name != TRUTH else None
        return Side(name, time_ms, findings=tuple(findings), outputs=kept)

    def _learn_outputs(self, outputs: Outputs, changed: list[str], own: Inputs) -> None:
        """The reference settles shapes and dtypes. A buffer that it changes is an output, declared or not."""
        if missing := [name for name in self.op.outputs if name not in outputs]:
            raise refusal(f"The reference did not return {', '.join(missing)}.")
        self.changed_by_reference = set(changed)
        tensors = {name: outputs[name] for name in self.op.outputs}
        tensors |= {name: own[name] for name in changed if isinstance(own[name], torch.Tensor)}
        for name, tensor in tensors.items():
            axes = tuple(self.op.outputs.get(name) or (f"axis {i}" for i in range(tensor.dim())))
            if len(axes) != tensor.dim():
                raise refusal(f"{name} is declared with {len(axes)} axes, but has the shape {list(tensor.shape)}.")
            if tensor.is_complex():
                raise refusal(f"{name} is complex. Return torch.view_as_real of it.")
            self.outputs[name] = OutputInfo(
                name, tuple(tensor.shape), short_name(tensor.dtype), axes, step_axis(self.op, axes)
            )

    def _findings(self, outputs: Outputs, changed: list[str]) -> list[Finding]:
        findings = []
        for name, info in self.outputs.items():
            if name not in outputs:
                findings.append(Finding("other", f"It did not return {name}."))
            elif (shape := outputs[name].shape) != info.shape:
                findings.append(Finding("other", f"{name} has the shape {list(shape)}, not {list(info.shape)}."))
            elif (dtype := short_name(outputs[name].dtype)) != info.dtype:
                findings.append(Finding("other", f"{name} has the dtype {dtype}, not {info.dtype}."))
        for name in changed:
            if name not in self.changed_by_reference:
                summary = f"It changed its input {name}, which the reference leaves alone."
                findings.append(Finding("input-mutated", summary))
        return findings


def _differs(before: object, after: object) -> bool:
    pairs = tensors_in(before), tensors_in(after)
    return len(pairs[0]) != len(pairs[1]) or not all(map(same_bits, *pairs))
