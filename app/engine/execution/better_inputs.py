"""Tries other values where the case's own would hide a fault: constant weights, and data of one sign."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kernelscope.engine.common import weights
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import is_castable, is_plain
from kernelscope.engine.execution.agreement import Mismatch
from kernelscope.engine.execution.guards.signs import has_one_sign
from kernelscope.engine.execution.trial import Trial
from kernelscope.engine.loading import constant_weights
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.case import RANDOM, Case
from kernelscope.schema.formatting import some
from kernelscope.schema.rules import REFERENCE
from kernelscope.schema.variants import AS_GIVEN

WEAK_INPUTS = "weak-inputs"  # the cause of a failure that only better inputs show


class _Outcome(NamedTuple):
    gross: Mismatch | None
    slight: Mismatch | None  # rounding might explain it
    compared: bool


def check(trial: Trial) -> None:
    """Runs each better case, which one option turns into the user's. An op with declared outputs chose its inputs."""
    plan = trial.harness.plan
    if plan.loaded.op.outputs or (trial.reference.stateful and not plan.loaded.can_rebuild(REFERENCE)):
        return
    steps: tuple[Callable[[Trial], None], ...] = _other_signs, _random_weights
    for step in steps:
        if not trial.findings:
            step(trial)


def _other_signs(trial: Trial) -> None:
    case, signs = trial.harness.plan.case, trial.reference.signs
    floats = (each for each in tensors_in(trial.call.inputs) if is_castable(each) and is_plain(each))
    data = next((each for each in floats if each.numel() > 1), None)
    if not signs.one_sided or case.values != AS_GIVEN or data is None or not has_one_sign(data):
        return
    weak = f"These inputs prove little: the reference's {signs.one_sided} meets values of one sign only"
    if signs.needs_range:
        trial.warnings.append(f"{weak}.")
        return
    with trial.attempt(f"{weak}, and others could not be tried"):
        outcome = _compare(trial, *_calls(trial, case.changed(values="normal")))
        seen = f"With normal values, {outcome.gross or outcome.slight}. To see that, add --values normal."
        if outcome.gross:
            trial.fail(WEAK_INPUTS, f"It matches only since {signs.one_sided} meets values of one sign. {seen}")
        elif outcome.slight or not outcome.compared:
            trial.warnings.append(f"{weak}. {seen}" if outcome.slight else f"{weak}.")


def _random_weights(trial: Trial) -> None:
    plan, contract = trial.harness.plan, trial.harness.contract
    held = constant_weights.of_module(trial.reference.call.function)
    given = constant_weights.among(trial.call.inputs, (*plan.case.in_place, *plan.loaded.op.in_place))
    # What the reference updates does not stay constant, and a later call has seen it so.
    names = [name for name in (*held, *given) if name not in (*contract.running.values(), *contract.changed)]
    if not names or plan.case.weights != AS_GIVEN:
        return
    weak = f"These inputs prove little, since all elements are equal in {some(names)}"
    with trial.attempt(f"{weak}, and others could not be tried"):
        if held and not trial.call.weights():
            _shared_weights(trial, {name: each for name, each in held.items() if name in names}, weak)
            return
        reference, candidate = _calls(trial, plan.case.changed(weights=RANDOM))
        # A copy that a constructor has packed or folded is out of our reach, and keeps the old values.
        reached = not held or weights.hold_the_same(reference.function, candidate.function)
        outcome = _compare(trial, reference, candidate)
        seen = f"With random values there, {outcome.gross or outcome.slight}. To see that, add --weights {RANDOM}."
        # An input may be a mask, a number may have been read out already, and a pairing by order is a guess.
        paired = weights.certain_counterparts(held, constant_weights.of_module(trial.call.function))
        certain = not given.keys() & names and all(name in paired and each.numel() > 1 for name, each in held.items())
        if outcome.gross and reached and certain:
            trial.fail(WEAK_INPUTS, f"It matches only since all elements are equal in {some(names)}. {seen}")
        elif outcome.gross and reached:
            trial.unchecked.append(f"{weak}. {seen}")
        elif outcome.slight and reached:
            trial.warnings.append(f"{weak}. {seen}")
        elif outcome.slight or not outcome.compared:
            why = "Others could not be tried" if reached else "The two hold them in different forms, so others fail"
            trial.warnings.append(f"{weak}. {why}: give them random values in both constructors.")


def _shared_weights(trial: Trial, constants: Tensors, weak: str) -> None:
    """Changes the reference's own weights for a while, for a function that has closed over them."""
    if trial.keeps_state or not any(map(trial.footprint.touches, trial.reference.call.weights().values())):
        trial.warnings.append(f"{weak}. The candidate has no such weights, so others could not be tried.")
        return
    trial.require_memory()
    with constant_weights.redrawn(constants, trial.harness.plan.case.seed or 0):
        outcome = _compare(trial, trial.reference.call, trial.call)
    seen = f"With random values there, {outcome.gross or outcome.slight}. To see that, give the module such values."
    if outcome.gross and all(each.numel() > 1 for each in constants.values()):
        trial.fail(WEAK_INPUTS, f"It matches only since all elements are equal in {some(list(constants))}. {seen}")
    elif outcome.slight:
        trial.warnings.append(f"{weak}. {seen}")


def _calls(trial: Trial, case: Case) -> tuple[Call, Call]:
    trial.require_memory()
    calls = Calls(replace(trial.harness.plan, case=case))
    return calls.build(REFERENCE), calls.build(trial.name)


def _compare(trial: Trial, reference: Call, candidate: Call) -> _Outcome:
    reference_on, agreement = partial(trial.results, reference), trial.agreement
    expected, actual = reference_on(reference.inputs), trial.results(candidate, candidate.inputs)
    mismatches = agreement.mismatches(expected, actual)
    gross = agreement.gross(mismatches, expected, reference_on, reference.inputs)
    return _Outcome(gross, next(iter(mismatches), None), bool(agreement.comparable(expected, actual)))
