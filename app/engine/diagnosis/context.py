"""One failing candidate, and the ways in which an experiment can run it or its reference under changes."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.common import weights
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import map_tensors, tensors_by_name
from kernelscope.engine.common.tensors import Inputs, cast_inputs
from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.mismatches import MismatchSample, relative_error, worst_sample
from kernelscope.engine.loading import memory_budget, resizing
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.plan import Plan, plan_case
from kernelscope.engine.pipeline import Execution, execute, running
from kernelscope.engine.verdict.judge import judge_candidate
from kernelscope.schema.errors import RunError
from kernelscope.schema.launches import chosen_configs
from kernelscope.schema.rules import REFERENCE

Changes = Mapping[str, Any]  # new values for inputs and weights, by name


class NotRunnable(Exception):
    """The code does not run under an experiment's change, which proves nothing."""


class ExperimentContext:
    def __init__(self, execution: Execution, candidate: str) -> None:
        self.run, self.harness, self.operands = execution.run, execution.harness, execution.operands
        self.implementation = self.run.info.implementations[candidate]
        self.judgement = judge_candidate(self.run, None, candidate)
        self.sample = worst_sample(self.run, self.judgement) if self.judgement.verdict == "fail" else None
        self.inputs = execution.calls.arguments.inputs
        self.numbers = {name: each for name, each in self.inputs.items() if type(each) in (int, float)}
        self.plan, self.case = self.harness.plan, execution.case_of(candidate)
        # Otherwise the autotuner could choose anew, and take the error away for a reason of its own.
        self._configs = chosen_configs(self.implementation.launches) or self.plan.configs
        self._builder = execution.calls
        self._calls: dict[str, Call] = {}

    @property
    def mismatches(self) -> MismatchSample:
        """Returns the wrong values, for experiments that apply only where there are any."""
        assert self.sample
        return self.sample

    @property
    def lengths(self) -> resizing.Lengths:
        return resizing.lengths_of(self.plan, self.run.info.input_shapes)

    def trial(self, inputs: Inputs | None = None, full_precision: bool = False) -> "ExperimentContext":
        """Makes a whole run, truth and guards included, with these inputs or else the same."""
        arguments = self._builder.arguments._replace(inputs=self.inputs if inputs is None else inputs)
        with _not_runnable_if_raising():
            return self._trial(replace(self._trial_plan(full_precision), arguments=arguments))

    def trial_at(self, lengths: resizing.Lengths) -> "ExperimentContext":
        with _not_runnable_if_raising():
            return self._trial(resizing.resized(self._trial_plan(), self._builder.arguments, self.lengths, lengths))

    def trial_in_fp32(self) -> "ExperimentContext":
        """Makes a whole run in fp32, with TF32 off. Inputs that cannot be drawn again are cast."""
        with _not_runnable_if_raising():
            plan = self._trial_plan(full_precision=True, dtype="fp32")
            if plan.loaded.callers_own or self.case.inputs:
                inputs = cast_inputs(self.inputs, torch.float32)
                plan = replace(plan, arguments=self._builder.arguments._replace(inputs=inputs))
            return self._trial(plan)

    def is_fixed_in(self, trial: "ExperimentContext") -> bool:
        if trial.judgement.verdict != "fail":
            return trial.judgement.verdict == "pass"
        if any(each.source != "launch" for each in trial.implementation.findings):
            return False
        left = max(relative_error(check) for check in trial.judgement.checks if check.failed)
        return self.sample is not None and left < min(thresholds.GONE_BELOW, self.sample.size / thresholds.GONE_BY)

    def changed_inputs(self, changes: Changes) -> Inputs:
        known = tensors_by_name(self.inputs)
        new = {id(known[name]): value for name, value in changes.items() if name in known}
        inputs = map_tensors(self.inputs, lambda each: new.get(id(each), each))
        return inputs | {name: value for name, value in changes.items() if name in self.numbers}

    def reference(self, changes: Changes, *within: AbstractContextManager[Any]) -> torch.Tensor:
        return self._call(REFERENCE, changes, *within)

    def candidate(self, changes: Changes, *within: AbstractContextManager[Any]) -> torch.Tensor:
        recorder = LaunchRecorder(full_precision=self.plan.full_precision)
        return self._call(self.case.candidates[0], changes, recording(recorder), *within)

    def _trial_plan(self, full_precision: bool = False, **case: Any) -> Plan:
        plan = plan_case(self.plan.loaded, self.case.changed(**case), "verdict")
        return replace(plan, configs=self._configs, full_precision=full_precision or self.plan.full_precision)

    def _trial(self, plan: Plan) -> "ExperimentContext":
        if not plan.arguments:
            memory_budget.refuse_if_short(memory_budget.needed(plan))
        execution = execute(plan, self.harness.monitor)
        if error := execution.run.info.implementations[self.implementation.name].error:
            raise RunError(error)
        return ExperimentContext(execution, self.implementation.name)

    def _call(self, name: str, changes: Changes, *within: AbstractContextManager[Any]) -> torch.Tensor:
        """Returns the failing output from one call without guards."""
        harness, reference_weights = self.harness, self.harness.contract.weights
        with _not_runnable_if_raising(), running(self.plan, harness.monitor):
            if name not in self._calls:
                call = self._builder.build(name)
                self._calls[name] = replace(call, state=replace(call.state, configs=self._configs))
            call = self._calls[name].with_inputs(self.changed_inputs(changes))
            held = {key: value for key, value in changes.items() if key in reference_weights}
            found = harness.run(call, _weights_set(call, reference_weights, held), *within)
            result = comparable(found[self.mismatches.name], harness.device)
        if result.shape != self.mismatches.shape:
            raise NotRunnable("its shape changes")
        return result


@contextmanager
def _not_runnable_if_raising() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        exceptions.raise_if_fatal(error)
        raise NotRunnable(exceptions.in_brief(error)) from None


@contextmanager
def _weights_set(call: Call, reference: Tensors, changes: Changes) -> Iterator[None]:
    own = call.weights() if changes else {}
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
