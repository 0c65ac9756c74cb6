"""Checks an assertion's operands as any reference and candidate are checked."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch
from msgspec.structs import replace

from kernelscope.engine import checking
from kernelscope.engine.assertions.graph import Recording, Step
from kernelscope.engine.assertions.operands import Operand, Operands
from kernelscope.engine.assertions.sides import FORMS, Side, Sides, sides_of
from kernelscope.engine.assertions.tolerances import with_tolerances
from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import OUT
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.tensors import main_dtype, same_bits
from kernelscope.engine.common.torch_internals import without_modes
from kernelscope.engine.diagnosis.scheduler import run_experiments
from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.captured import captured_plan
from kernelscope.engine.pipeline import Execution
from kernelscope.engine.run import Run
from kernelscope.engine.verdict.judge import judge
from kernelscope.schema.assertions import Assertion
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.report import Report

_NOT_REPEATED = "the test's result cannot be computed again, as happens if the test itself calls a C++ extension"
_ROUNDED_NUMBER = "the test takes a rounded number out of a tensor, and computes on with it"
_GIVEN = "The expected values were not computed by PyTorch from the inputs, so they are taken as they are."


class _Checked(NamedTuple):
    sides: Sides
    report: Report
    execution: Execution

    @property
    def logic(self) -> str:
        logic = self.report.run.implementations[self.report.run.candidates[0]].logic
        return logic.state if logic else "unknown"


def check_operands(assertion: Assertion, operands: Operands, recording: Recording, budget: float) -> tuple[Report, Run]:
    """`budget` is the time for suspects and a fix."""
    flags = TorchFlags.current()
    with checking.engine_scope(callers_own=True):
        with flags.applied():
            sides = sides_of(recording, operands)
        found = _check(assertion, operands, sides, flags)
        if found.logic == "unknown" and any(each.parts for each in (*sides.candidate.steps, *sides.reference.steps)):
            # A module's weights were rounded before it was called, and only the plain ops go back beyond that.
            with flags.applied():
                plain = sides_of(recording, operands, FORMS[-1:])
            if plain.candidate.replay and (again := _check(assertion, operands, plain, flags)).logic == "same":
                found = again
        worst = found.report.judgements[0].worst_check()
        if worst and worst.actual and _uses_rounded_number(operands, sides):
            found = _check(assertion, operands, sides, flags, _ROUNDED_NUMBER)
        report = found.report
        for name in report.awaiting_experiments() if budget else ():
            # The other experiments launch a faulty kernel at other sizes, which could end the suite's GPU context.
            diagnosis = run_experiments(found.execution, name, report.diagnoses[name], budget, tests_causes=False)
            report = report.with_diagnoses({name: diagnosis})
        return _published(found._replace(report=report), assertion, operands)


def compare_operands(assertion: Assertion, operands: Operands, reason: str) -> tuple[Report, Run]:
    """Only sets the two side by side, for an assertion of which there is no recording."""
    with checking.engine_scope(callers_own=True):
        return _published(
            _check(assertion, operands, Sides(Side(), Side()), TorchFlags.neutral(), reason), assertion, operands
        )


def _check(
    assertion: Assertion, operands: Operands, sides: Sides, flags: TorchFlags, no_float64: str | None = None
) -> _Checked:
    candidate, reference = operands.ordered()
    no_float64 = no_float64 or (None if sides.candidate.replay else _NOT_REPEATED)
    output = candidate.names[0] if len(candidate.names) > 1 else OUT
    output += ".grad" if sides.are_gradients and "grad" not in output else ""
    shapes = _broadcast(candidate.values, reference.values)

    def function(side: Side, operand: Operand, no_float64: str | None) -> Callable[..., Tensors]:
        def call(*given: torch.Tensor) -> Tensors:
            if no_float64 and (seen := recorder.current()) and seen.shadows:
                raise NoFloat64(no_float64)
            found = side.replay(*given) if side.replay else _known_values(operand, given, sides.inputs)
            found |= {name: found[name].expand(shape) for name, shape in shapes.items()}
            return {output if name == OUT else name: each for name, each in found.items()}

        return call

    label = next((each.name for each in sides.candidate.steps if _launches(each)), "actual")
    saved = not (sides.candidate.replay or sides.reference.replay)
    plan = captured_plan(
        assertion.test.partition("::")[2] or assertion.test.rpartition("/")[2],
        function(sides.reference, reference, None),
        {label: function(sides.candidate, candidate, no_float64)},
        Arguments(sides.inputs),
        flags,
        [*sides.inputs.values(), *candidate.values.values(), *reference.values.values()],
        saved=saved,
        precision=_precision(sides, candidate),
    )
    plan = dataclasses.replace(plan, loaded=dataclasses.replace(plan.loaded, takes_expected_values=True))
    report, execution = checking.check(plan, Monitor())
    if saved:
        execution.run.info = replace(execution.run.info, no_truth=no_float64)
    return _Checked(sides, report, execution)


def _known_values(operand: Operand, given: tuple[torch.Tensor, ...], inputs: Tensors) -> Tensors:
    with without_modes():
        if not all(map(same_bits, given, inputs.values())):
            raise ValueError("its values are known only for the test's own inputs")
    return dict(operand.values)


def _launches(step: Step) -> bool:
    return step.kind == "launch" or any(map(_launches, step.parts))


def _broadcast(first: Tensors, second: Tensors) -> dict[str, torch.Size]:
    """Returns the shapes to which `allclose` stretches operands that differ in theirs."""
    shapes = {}
    for name in first.keys() & second.keys():
        if (one := first[name].shape) != (other := second[name].shape):
            with suppress(RuntimeError):
                shapes[name] = torch.broadcast_shapes(one, other)
    return shapes


def _precision(sides: Sides, candidate: Operand) -> str | None:
    """A test that casts its inputs for the kernel means them to be in that dtype."""
    if (given := main_dtype(sides.inputs)) and given.itemsize == 2:
        return None
    dtypes = {main_dtype(candidate.values), *(slot.dtype for step in sides.candidate.steps for slot in step.needs)}
    return next((short_name(each) for each in (torch.bfloat16, torch.float16) if each in dtypes), None)


def _uses_rounded_number(operands: Operands, sides: Sides) -> bool:
    steps = (*sides.candidate.steps, *sides.reference.steps)
    taken = [
        each.position
        for each in operands.exports
        if each.as_numbers
        and each.slot.dtype.is_floating_point
        and not any(step.start < each.position <= (step.end or 0) for step in steps)
    ]
    return any(step.start >= min(taken, default=math.inf) and float in map(type, step.numbers) for step in steps)


def _published(found: _Checked, assertion: Assertion, operands: Operands) -> tuple[Report, Run]:
    sides, run, notes = found.sides, found.execution.run, list(assertion.notes)
    if sides.candidate.replay and not sides.reference.replay:
        notes.append(_GIVEN)
    if sides.changed_by:
        notes.append(f"The expected values are computed from a tensor that {sides.changed_by} has changed before.")
    assertion = with_tolerances(replace(assertion, notes=tuple(notes)), run, *operands.ordered())
    published = Run(replace(run.info, assertion=assertion), run.tensors)
    return judge(published).with_diagnoses(found.report.diagnoses), published
