"""Runs a case: inputs, the reference, its truth and noise, and then each candidate."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar, cast

import torch
from msgspec.structs import replace

from kernelscope.engine import machine, memory, progress
from kernelscope.engine.bench import Bench, Setup
from kernelscope.engine.case_inputs import read_captured
from kernelscope.engine.explain import explain
from kernelscope.engine.inputs import main_dtype
from kernelscope.engine.loading import load
from kernelscope.engine.progress import Monitor
from kernelscope.engine.run import Run
from kernelscope.engine.sources import texts, user_files
from kernelscope.engine.sources.loaded import Loaded
from kernelscope.engine.switches import Switches
from kernelscope.engine.trials import Trials
from kernelscope.engine.why.evidence import with_causes
from kernelscope.model import targets
from kernelscope.model.case import Case, resolve
from kernelscope.model.dtypes import short_name
from kernelscope.model.faults import Fault, FaultError
from kernelscope.model.machine import CPU
from kernelscope.model.report import Environment, RunInfo, Side
from kernelscope.model.rules import OWN_TRUTH, REFERENCE, TRUTH, results_needed
from kernelscope.model.sizes import Value
from kernelscope.model.variants import AS_GIVEN

T = TypeVar("T")


def run_case(case: Case, monitor: Monitor, thorough: bool = True) -> Run:
    return prepare_case(case, monitor, thorough=thorough).run({})


def prepare_case(
    case: Case,
    monitor: Monitor,
    make_room: Callable[[Mapping[str, int]], None] = lambda _: None,
    thorough: bool = True,
    light: bool = False,
) -> "Runner":
    machine.prepare()
    monitor.note(f"Loading {targets.short(case.target)}")
    runner = Runner(load(case), case, monitor, thorough, light)
    needs = memory.needed(runner.loaded, runner.case, 1 + len(runner.candidates))
    make_room(needs)
    memory.refuse_if_short(needs)
    return runner


class Runner:
    def __init__(
        self, loaded: Loaded, case: Case, monitor: Monitor, thorough: bool = True, light: bool = False
    ) -> None:
        """Unless `thorough`, each side runs once, with no truth. A `light` run does only what its verdict needs."""
        self.loaded, self.op, self.monitor, self.light = loaded, loaded.op, monitor, light
        self.thorough = thorough and not loaded.saved
        self.machine = machine.prepare()
        self.captured = read_captured(case)
        if case.dtype is None and AS_GIVEN not in loaded.info.dtypes and self.captured is not None:
            captured_in = short_name(main_dtype(self.captured))
            case = case.changed(dtype=captured_in if captured_in in loaded.info.dtypes else None)
        self.case = resolve(case, loaded.info, self.machine)
        self.further = tuple(loaded.info.presets)[1:] if loaded.info.every_preset and not case.preset else ()
        preset, sizes = str(self.case.preset), cast(dict[str, Value], self.case.sizes)
        self.rule = loaded.rule(self.op.rule, str(self.case.dtype), sizes)
        published = self.op.presets[preset].published or self.op.published
        self.published = {dtype: rule for dtype in loaded.info.dtypes if (rule := loaded.rule(published, dtype, sizes))}
        rules = filter(None, (self.rule, self.published.get(str(self.case.dtype))))
        self.wanted = {name for rule in rules for name in results_needed(rule)} if self.thorough else set()
        wanted = {*self.wanted, *self.case.candidates, self.op.baseline if self.thorough else None}
        self.candidates = [name for name in self.op.candidates if name in wanted]
        self.errors: dict[str, BaseException] = {}  # for a caller in this process, whose debugger wants them

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(progress.current.reset, progress.current.set(self.monitor))
            stack.callback(Switches().apply)
            if self.case.device != CPU:
                stack.enter_context(torch.cuda.device(self.case.device))
                torch.cuda.init()
            yield

    def run(self, known_faults: Mapping[str, Fault], setup: Setup | None = None) -> Run:
        """`known_faults` names candidates that have already killed an engine on this case: they are not run again."""
        self.monitor.stages = len(self.candidates) + 4
        with self.running():
            self.monitor.begin("Making inputs")
            bench = self.bench = Bench(self.loaded, self.case, self.monitor, self.captured, setup or Setup())
            trials = Trials(bench, self.thorough, self.light, skipped=set(known_faults))
            sides = [self._needed(REFERENCE, trials.reference)]
            self.monitor.begin("Working out the truth and its noise", timed=False)
            sides += trials.truth()
            if self.op.truth and TRUTH in self.wanted:
                sides.append(self._needed(OWN_TRUTH, trials.own_truth))
            sides += [self._candidate(name, trials, known_faults) for name in self.candidates]
        self.monitor.begin("Comparing")
        return with_causes(Run(self._describe(bench, trials, sides), trials.finished()), bench.operands())

    def _needed(self, name: str, work: Callable[[], Side]) -> Side:
        side = self._try(name, work)
        if side.fault:
            raise FaultError(replace(side.fault, side=name))
        return side

    def _candidate(self, name: str, trials: Trials, known_faults: Mapping[str, Fault]) -> Side:
        label = self.loaded.label(name)
        if reason := self.machine.why_not(self.loaded.info.candidates[name], self.case.device):
            return Side(label, fault=Fault("usage", f"{label} cannot run here: {reason}.", side=label))
        if label in known_faults:
            return Side(label, fault=known_faults[label])
        return self._try(label, lambda: trials.candidate(name, label))

    def _try(self, label: str, work: Callable[[], Side]) -> Side:
        self.monitor.begin(f"{'Reading' if self.loaded.saved else 'Running'} {label}", side=label)
        try:
            return work()
        except (Exception, SystemExit) as error:
            self.errors[label] = error
            fault = explain(error, self.monitor.side, self.monitor.last_launch)
        if fault.fatal:
            raise FaultError(fault)
        return Side(label, fault=fault)

    def _describe(self, bench: Bench, trials: Trials, sides: list[Side]) -> RunInfo:
        device = next(each for each in self.machine.devices if each.id == self.case.device)
        switches = bench.switches(REFERENCE).record()
        files = () if self.loaded.in_place else (*self.loaded.info.files, *user_files.files_read())
        return RunInfo(
            id=uuid.uuid4().hex,
            name=self.op.name,
            case=self.case,
            rule=self.rule,
            published=self.published,
            baseline=self.op.baseline if self.thorough else None,
            outputs=tuple(trials.outputs.values()),
            sides={side.name: side for side in sides},
            environment=Environment(device.name, self.monitor.interpreted, self.machine.versions, switches),
            candidates=tuple(map(self.loaded.label, self.case.candidates)),
            files=tuple(dict.fromkeys(files)),
            further=self.further,
            scripted=self.loaded.scripted,
            input_shapes={name: tuple(each.shape) for name, each in bench.operands().items()},
            sources={} if self.light else texts.of(self.loaded, self.case, sides),
            narrowest=short_name(dtype) if (dtype := main_dtype(bench.inputs)) else None,
            noise=trials.noise_info,
            no_truth=trials.no_truth,
        )
