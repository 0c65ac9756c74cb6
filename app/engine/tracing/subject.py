"""One candidate and its reference on one case, in a form that is quick to run again in float64."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from types import FunctionType

import torch

from kernelscope.engine.backends.definitions import Replacements, key_of
from kernelscope.engine.backends.interpretation import Interpretation
from kernelscope.engine.backends.program_tape import ProgramId
from kernelscope.engine.backends.recorder import LaunchRecorder
from kernelscope.engine.backends.shadow_launch import Roundings
from kernelscope.engine.backends.virtual_memory import VirtualMemory
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.execution.contract import changed_input
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import run_reference
from kernelscope.engine.float64.calling import call_under
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.pipeline import running
from kernelscope.engine.tracing import host_code
from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.recording import TapedShadows, TooLarge
from kernelscope.engine.tracing.source import Sources
from kernelscope.engine.tracing.tape import LaunchStep, Memory, Tape
from kernelscope.tracebacks import is_users

Interpret = Callable[[LaunchStep, Interpretation], None]
_SHORTEST_SAMPLE = 0.3  # seconds, from which the time of a whole launch is foretold


class Subject:
    def __init__(self, plan: Plan, monitor: Monitor, kept_inputs: Collection[str] = ()) -> None:
        """`kept_inputs` count as outputs, since the candidate was seen to change them."""
        self.plan, self.monitor, self.kept_inputs = plan, monitor, kept_inputs
        self._harness = Harness(replace(plan, depth="once"), monitor)
        with running(plan, monitor):
            self.calls = Calls(self._harness.plan)
            self.reference = run_reference(self._harness, self.calls)
            self.call = self.calls.build(plan.case.candidates[0])
        self.sources, self.reference_sources = Sources(), Sources()
        self.seconds = 0.0  # that all its programs take
        self.truth = self.baseline = Tape()

    def survey(self, most_seconds: float) -> None:
        """Runs both once, to find their functions and their results. Raises TooLarge if the kernels take too long."""
        theirs, own, how = host_code.Called(), host_code.Called(), Interpretation()

        def interpret(step: LaunchStep, how: Interpretation) -> None:
            run_programs(step, step.before, self._in_time(step.launch.grid, how, most_seconds), how)

        self.truth = self.record(self.reference.call, Interpretation(), interpret, host_code.noting_calls(theirs))
        self.seconds = 0.0
        self.baseline = self.record(self.call, how, interpret, host_code.noting_calls(own))
        kernels: list[FunctionType] = list(how.functions)
        packages = {each.__module__.partition(".")[0] for each in kernels} - {"kernelscope"}
        for kernel in kernels:
            self.sources.add(kernel.__code__, is_kernel=True)
        for code, module in own.items():  # What both run cannot be what makes them differ.
            if code not in theirs and (is_users(code.co_filename) or module.partition(".")[0] in packages):
                self.sources.add(code, is_kernel=False)
        for code in (each for each in theirs if is_users(each.co_filename)):
            self.reference_sources.add(code, is_kernel=False)

    def traced(self, probes: Probes, roundings: Roundings | None = None) -> Tape:
        """Runs the candidate with each of its programs on a tape."""
        how = Interpretation(probes.replacements, roundings or Roundings(), probes, self.monitor.tick)
        return self.record(self.call, how, probes=probes)

    def traced_reference(self) -> Tape:
        probes = Probes(self.reference_sources)
        how = Interpretation(probes.replacements, observer=probes, tick=self.monitor.tick)
        return self.record(self.reference.call, how, probes=probes)

    def record(
        self,
        call: Call,
        how: Interpretation,
        interpret: Interpret | None = None,
        within: AbstractContextManager[object] | None = None,
        probes: Probes | None = None,
    ) -> Tape:
        """Makes a call, in which `how` may replace host functions as well as kernels."""

        def launch(step: LaunchStep) -> None:
            known, how.functions = how.functions, {}
            (interpret or run_whole)(step, how)
            step.functions, how.functions = {key_of(each.__code__) for each in how.functions}, known | how.functions
            if probes:
                step.programs, probes.programs = probes.programs, []
                probes.end()

        edited = bool(how.replacements) and not probes
        how.roundings = how.roundings._replace(tf32=not self.plan.full_precision)
        shadows = TapedShadows(
            self.monitor.tick, how.roundings, launch, probes.site if probes else lambda: None, edited
        )
        call = call.with_inputs(copy_inputs(call.inputs))
        inputs, parameters = tensors_by_name(call.inputs), call.parameters()
        upstream = {f"the gradient of {name}": each for name, each in self._harness.upstream.items()}
        for name, tensor in (inputs | call.weights() | upstream).items():
            shadows.name(name, tensor.detach(), outlives=name in parameters)
        recorder = LaunchRecorder(shadows=shadows, catch=shadows.catch)
        # On a GPU the backward pass would run on another thread, whose calls would go unseen.
        with running(self.plan, self.monitor), torch.autograd.set_multithreading_enabled(False):
            found = call_under(shadows, recorder, self._harness, call, self.replaced(how.replacements, within))
        found |= {changed_input(name): inputs[name] for name in self.kept_inputs if name in inputs}
        shadows.tape.outputs = {name: shadows.view(each.detach()) for name, each in found.items()}
        shadows.memory.release()
        return shadows.tape

    @contextmanager
    def replaced(
        self, replacements: Replacements, within: AbstractContextManager[object] | None = None
    ) -> Iterator[None]:
        """Puts other definitions in the place of host functions."""
        in_host = replacements.keys() - {each.key for each in self.sources if each.is_kernel}
        with self._host_code.replaced(replacements) if in_host else nullcontext(), within or nullcontext():
            yield

    @cached_property
    def _host_code(self) -> host_code.HostCode:
        return host_code.HostCode(
            [each.code for each in (*self.sources, *self.reference_sources) if not each.is_kernel]
        )

    def _in_time(self, grid: ProgramId, how: Interpretation, most_seconds: float) -> Iterator[ProgramId]:
        """Yields a grid's programs, and gives up as soon as the first show that all would take too long."""
        earlier, began, total = self.seconds, None, grid[0] * grid[1] * grid[2]

        def tick() -> None:
            self.monitor.tick()
            if began is not None and time.thread_time() - began > 2 * most_seconds:
                raise TooLarge(min(total, 16) * 4)  # One long program gives no earlier sign.

        how.tick = tick
        for done, program in enumerate(programs_of(grid), 1):
            began = time.thread_time() if began is None else began
            yield program
            spent = time.thread_time() - began
            self.seconds = earlier + spent
            if self.seconds > _SHORTEST_SAMPLE and done > 1 and earlier + spent * total / done > 2 * most_seconds:
                raise TooLarge((earlier + spent * total / done) / most_seconds)
        began = None


def programs_of(grid: ProgramId) -> Iterator[ProgramId]:
    return itertools.product(range(grid[0]), range(grid[1]), range(grid[2]))


def run_whole(step: LaunchStep, how: Interpretation, strict: bool = False) -> None:
    run_programs(step, step.before, programs_of(step.launch.grid), how, strict)


def run_programs(
    step: LaunchStep, start: Memory, programs: Iterator[ProgramId], how: Interpretation, strict: bool = False
) -> None:
    """Fills in what a launch leaves behind, if these programs run on that memory."""
    memory = VirtualMemory([start[each] for each in step.buffers], strict)
    step.launch.run(step.addresses, memory, programs, how)
    pairs = zip(step.buffers, memory.arrays, strict=True)
    step.after = {buffer: values for buffer, values in pairs if values is not step.before[buffer]}
    step.strays = memory.strays
