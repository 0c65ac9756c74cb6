"""The apparatus of experiments: one failing candidate, and ways to run it or its reference under changes."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from kernelscope.engine import memory, weights
from kernelscope.engine.bench import Setup
from kernelscope.engine.calling import Outputs
from kernelscope.engine.explain import explain
from kernelscope.engine.guards.watch import Watch, watching
from kernelscope.engine.inputs import Inputs, copy_inputs, map_tensors
from kernelscope.engine.judging import judge_side
from kernelscope.engine.loading import load
from kernelscope.engine.nested import comparable, named_tensors
from kernelscope.engine.run import Run
from kernelscope.engine.runner import Runner
from kernelscope.engine.why import resizing
from kernelscope.engine.why.clue import Clue, relative_error
from kernelscope.engine.why.evidence import lead_clue
from kernelscope.model import targets
from kernelscope.model.faults import FaultError
from kernelscope.model.launches import chosen_configs
from kernelscope.model.report import Judgement
from kernelscope.model.rules import REFERENCE

Changes = Mapping[str, Any]  # new values for inputs and weights, by name
_VANISHED = 50  # times smaller. What is left may be a second, lesser fault, such as TF32


class Refused(Exception):
    """The code does not run under an experiment's change, which proves nothing."""


class Lab:
    def __init__(self, runner: Runner, run: Run, candidate: str) -> None:
        self.runner, self.run, self.bench = runner, run, runner.bench
        self.side, self.case = run.info.sides[candidate], run.info.case_of(candidate)
        self.name = self.case.candidates[0]
        self.judgement: Judgement = judge_side(run, None, self.side)
        self.clue = lead_clue(run, self.judgement) if self.judgement.verdict == "fail" else None
        self.operands = self.bench.operands()
        self.numbers = {name: each for name, each in self.bench.inputs.items() if type(each) in (int, float)}
        # Or the autotuner could choose anew, and take the error away for a reason of its own.
        self.bench.setup = self.bench.setup._replace(pins=chosen_configs(self.side.launches) or self.bench.setup.pins)
        self._sides: dict[str, Any] = {}

    def trial(self, inputs: Inputs | None = None, exact: bool = False, **case: Any) -> "Lab":
        """A whole run, truth and guards included, with these inputs or these fields of the case."""
        changed, loaded = self.case.changed(**case), self.runner.loaded
        with _refusing():
            if "sizes" in case and targets.is_code(changed.target):  # a file's constants are part of its code
                loaded = load(changed)
            runner = Runner(loaded, changed, self.runner.monitor, light=True)
            memory.refuse_if_short(memory.needed(loaded, runner.case, 2) if inputs is None else {})
            if inputs is None and not case.keys() & {"sizes", "dtype"}:
                inputs = self.bench.inputs
            run = runner.run({}, Setup(inputs, self.bench.setup.pins, exact or self.bench.setup.exact))
            if fault := run.info.sides[self.side.name].fault:
                raise FaultError(fault)
            return Lab(runner, run, self.side.name)

    @property
    def failure(self) -> Clue:
        """For experiments on wrong values, which a guard's finding alone does not bring."""
        assert self.clue
        return self.clue

    @property
    def lengths(self) -> resizing.Lengths:
        own = not self.case.inputs and resizing.own_sizes(self.run.info)
        return own or resizing.input_lengths(self.run.info)

    def trial_at(self, lengths: resizing.Lengths) -> "Lab":
        if lengths.keys() <= self.case.sizes.keys():
            return self.trial(sizes=self.case.sizes | lengths)
        return self.trial(resizing.resized(self.bench.inputs, {self.lengths[name]: lengths[name] for name in lengths}))

    def is_cured_in(self, trial: "Lab") -> bool:
        if trial.judgement.verdict != "fail":
            return trial.judgement.verdict == "pass"
        if trial.side.findings or any(each.confirmed for each in trial.side.suspicions):
            return False
        left = max(relative_error(check) for check in trial.judgement.checks if check.failed)
        return self.clue is not None and left < min(0.01, self.clue.size / _VANISHED)

    def changed_inputs(self, changes: Changes) -> Inputs:
        known = named_tensors(self.bench.inputs)
        new = {id(known[name]): value for name, value in changes.items() if name in known and name not in self.numbers}
        inputs = map_tensors(self.bench.inputs, lambda each: new.get(id(each), each))
        return inputs | {name: value for name, value in changes.items() if name in self.numbers}

    def reference(self, changes: Changes, within: AbstractContextManager[Any] | None = None) -> torch.Tensor:
        return self._call(REFERENCE, changes, within or nullcontext())

    def candidate(self, changes: Changes) -> torch.Tensor:
        return self._call(self.name, changes, watching(Watch(probing=self.bench.setup.exact)))

    def _call(self, name: str, changes: Changes, within: AbstractContextManager[Any]) -> torch.Tensor:
        """The clue's output from one plain call."""
        assert self.clue
        bench = self.bench
        with _refusing(), self.runner.running():
            if name not in self._sides:
                self._sides[name] = bench.ready(name)
            side, inputs = self._sides[name], copy_inputs(self.changed_inputs(changes))
            held = {key: value for key, value in changes.items() if key in bench.contract.weights}
            with bench.setting(name, side), _weights_set(side, bench.contract.weights, held), within:
                found: Outputs = bench.contract.gather(bench.call(side, inputs))
            bench.caller.wait()
            result = comparable(found[self.clue.name], bench.device)
        if result.shape != self.clue.shape:
            raise Refused("its shape changes")
        return result


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if (fault := explain(error)).fatal:
            raise FaultError(fault) from None
        raise Refused(fault.message) from None


@contextmanager
def _weights_set(side: Any, reference: weights.Weights, changes: Changes) -> Iterator[None]:
    own = weights.held(side) if changes else {}
    matched = weights.counterparts(reference, own)
    tensors = {name: own[matched[name]] for name in changes}
    before = {name: each.data for name, each in tensors.items()}
    try:
        for name, each in tensors.items():
            each.data = changes[name].to(each).contiguous()
        yield
    finally:
        for name, each in tensors.items():
            each.data = before[name]
