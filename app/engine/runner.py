"""Runs a case: inputs, then the reference, the truth if a rule wants it, and each candidate."""

import contextlib
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from msgspec.structs import replace as replace_fields

from kernelscope.engine import gradients, machine, memory, progress, stages, weights
from kernelscope.engine.calling import Caller, Outputs
from kernelscope.engine.case_inputs import draw_for, prepare_inputs, read_captured
from kernelscope.engine.contract import Contract, Outcome
from kernelscope.engine.explain import explain
from kernelscope.engine.inputs import Inputs, cast_inputs, copy_inputs, main_dtype, same_bits
from kernelscope.engine.loading import load
from kernelscope.engine.nested import comparable, leaves
from kernelscope.engine.no_gpu import pretending
from kernelscope.engine.poison import PoisonedMemory
from kernelscope.engine.progress import Monitor
from kernelscope.engine.run import Run
from kernelscope.engine.sources import user_files
from kernelscope.engine.sources.loaded import Loaded
from kernelscope.engine.switches import Switches
from kernelscope.model import targets
from kernelscope.model.case import Case, resolve
from kernelscope.model.dtypes import short_name
from kernelscope.model.faults import Fault, FaultError
from kernelscope.model.machine import CPU
from kernelscope.model.report import Environment, RunInfo, Side
from kernelscope.model.rules import REFERENCE, TRUTH, results_needed
from kernelscope.model.sizes import Value
from kernelscope.model.variants import AS_GIVEN


def run_case(
    case: Case,
    monitor: Monitor,
    known_faults: Mapping[str, Fault] | None = None,
    make_room: Callable[[Mapping[str, int]], None] = lambda _: None,
) -> Run:
    """`known_faults` names candidates that have already killed an engine on this case: they are not run again."""
    machine.prepare()
    monitor.note(f"Loading {targets.short(case.target)}")
    runner = Runner(load(case), case, monitor)
    needs = memory.needed(runner.loaded, runner.case, len(runner.order))
    make_room(needs)
    memory.refuse_if_short(needs)
    return runner.run(known_faults or {})


class Runner:
    def __init__(self, loaded: Loaded, case: Case, monitor: Monitor, timed: bool = True) -> None:
        self.loaded, self.op, self.monitor = loaded, loaded.op, monitor
        self.machine = machine.prepare()
        self.captured = read_captured(case)
        if case.dtype is None and AS_GIVEN not in loaded.info.dtypes and self.captured is not None:
            captured_in = short_name(main_dtype(self.captured))
            case = replace_fields(case, dtype=captured_in if captured_in in loaded.info.dtypes else None)
        self.case = resolve(case, loaded.info, self.machine)
        self.further = tuple(loaded.info.presets)[1:] if loaded.info.every_preset and not case.preset else ()
        self.sizes = cast(dict[str, Value], self.case.sizes)
        self.seed = self.case.seed or 0
        self.device = torch.device(self.case.device)
        self.home = None if loaded.in_place else self.device  # where the sides get their inputs
        self.on_gpu = self.case.device != CPU
        self.timed = timed and self.on_gpu and not loaded.saved
        self.rules = {dtype: loaded.rule(str(self.case.preset), dtype, self.sizes) for dtype in loaded.info.dtypes}
        self.rule = self.rules[str(self.case.dtype)]
        wanted = {*results_needed(self.rule), *self.case.candidates, self.op.baseline}
        self.order = [name for name in (REFERENCE, TRUTH, *self.op.candidates) if name in wanted]
        self.caller = Caller(self.op, self.sizes, self.device, monitor)
        self.upstream = gradients.Upstream(self.seed)
        self.contract: Contract | None = None
        self.tensors: dict[tuple[str, str], torch.Tensor] = {}
        self.errors: dict[str, BaseException] = {}  # for a caller in this process, whose debugger wants them

    def run(self, known_faults: Mapping[str, Fault]) -> Run:
        self.monitor.stages = len(self.order) + 2
        with contextlib.ExitStack() as stack:
            stack.callback(progress.current.reset, progress.current.set(self.monitor))
            stack.callback(Switches().apply)
            if self.on_gpu:
                stack.enter_context(torch.cuda.device(self.device))
                torch.cuda.init()
            self.monitor.begin("Making inputs")
            self._switches(REFERENCE).apply(self.seed)
            with pretending():
                self.inputs, self.dtype, self.warnings = prepare_inputs(
                    self.loaded, self.case, self.device, self.captured
                )
            sides = [self._try_side(name, known_faults) for name in self.order]
        self.monitor.begin("Comparing")
        return Run(self._describe(sides), self.tensors)

    def _describe(self, sides: list[Side]) -> RunInfo:
        assert self.contract
        device = next(each for each in self.machine.devices if each.id == self.case.device)
        switches = self._switches(REFERENCE).record()
        environment = Environment(
            device.name, not self.on_gpu and self.monitor.launches > 0, self.machine.versions, switches
        )
        files = () if self.loaded.in_place else (*self.loaded.info.files, *user_files.files_read())
        return RunInfo(
            id=uuid.uuid4().hex,
            name=self.op.name,
            case=self.case,
            rule=self.rule,
            rules_by_dtype=self.rules,
            baseline=self.op.baseline,
            outputs=tuple(self.contract.outputs.values()),
            sides={side.name: side for side in sides},
            environment=environment,
            candidates=tuple(map(self.loaded.label, self.case.candidates)),
            files=tuple(dict.fromkeys(files)),
            further=self.further,
            narrowest=short_name(dtype) if (dtype := main_dtype(self.inputs)) else None,
        )

    def _switches(self, name: str) -> Switches:
        """A file or a caller may ask for TF32, but the reference is never run with it."""
        switches = replace(self.loaded.switches, grad=self.case.backward)
        return switches.exact() if name in (REFERENCE, TRUTH) else switches

    def _try_side(self, name: str, known_faults: Mapping[str, Fault]) -> Side:
        label = self.loaded.label(name)
        self.monitor.begin(f"{'Reading' if self.loaded.saved else 'Running'} {label}", side=label)
        if reason := self.machine.why_not(self.loaded.info.candidates.get(name, ()), self.case.device):
            return Side(label, fault=Fault("usage", f"{label} cannot run here: {reason}.", side=label))
        if label in known_faults:
            return Side(label, fault=known_faults[label])
        try:
            return self._run_side(name, label)
        except (Exception, SystemExit) as error:
            self.errors[label] = error
            fault = explain(error, label, self.monitor.last_launch)
        if fault.fatal or name in (REFERENCE, TRUTH):
            raise FaultError(fault)
        return Side(label, fault=fault)

    def _run_side(self, name: str, label: str) -> Side:
        inputs, dtype = self._truth_inputs() if name == TRUTH else (self.inputs, self.dtype)
        self._switches(name).apply(self.seed)
        with pretending():
            side = weights.ready(self.loaded.code(name), self.home, dtype)
            outcome = self._observe(name, side, inputs)
        self.contract = self.contract or Contract(self.loaded, self.sizes, outcome, self.case.backward)
        delivery = self.contract.receive(outcome)
        self.tensors |= {(label, key): comparable(each, self.device) for key, each in delivery.tensors.items()}
        doubt = weights.doubt(self.contract.weights, outcome.weights)
        findings, kept = () if name == TRUTH else tuple(delivery.findings), tuple(delivery.tensors)
        warnings = (*self.warnings, *delivery.warnings, *self.monitor.warnings)
        del outcome, delivery
        timed = self.timed and name != TRUTH
        time_ms = self.caller.time_ms(partial(self._call, side), partial(copy_inputs, inputs)) if timed else None
        return Side(
            label, time_ms, findings=findings, outputs=kept, warnings=warnings, doubts=(doubt,) if doubt else ()
        )

    def _truth_inputs(self) -> tuple[Inputs, torch.dtype]:
        if not self.op.truth:
            return cast_inputs(self.inputs, torch.float64), torch.float64
        self._switches(TRUTH).apply(self.seed)
        made = self.op.truth(copy_inputs(self.inputs), draw_for(self.case, self.device), **self.sizes)
        return copy_inputs(dict(made), self.home), main_dtype(made) or torch.float64

    def _observe(self, name: str, side: Any, inputs: Inputs) -> Outcome:
        own, held = copy_inputs(inputs), weights.snapshot(side)
        self._switches(name).apply(self.seed)  # again, since constructors draw different amounts
        with PoisonedMemory(), stages.collected() as handed:
            outputs, found = self._call(side, own)
        self.caller.wait()
        before, after = ({key: leaf for key, leaf in leaves(each) if torch.is_tensor(leaf)} for each in (inputs, own))
        changed = [key for key in before if key in after and not same_bits(before[key], after[key])]
        return Outcome(outputs, after, changed, handed, found, held)

    def _call(self, side: Any, own: Inputs) -> tuple[Outputs, Outputs]:
        """Its outputs under the reference's names, and its gradients."""
        arguments, sources = gradients.track(own) if self.case.backward else (own, {})
        outputs = self.caller.call(side, arguments)
        outputs = self.contract.renamed(outputs) if self.contract else outputs
        if not self.case.backward:
            return outputs, {}
        return outputs, gradients.backward(outputs, sources | weights.parameters(side), self.upstream)
