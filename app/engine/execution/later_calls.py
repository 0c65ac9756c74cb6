"""Calls one instance again with other inputs, to find cached answers, stale workspaces and wrong running statistics."""

from functools import partial

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import map_tensors, tensors_in
from kernelscope.engine.common.tensors import Inputs, copy_inputs, is_castable, is_plain, same_bits
from kernelscope.engine.compare import compare
from kernelscope.engine.execution.agreement import GROSS_SHARE, Mismatch
from kernelscope.engine.execution.contract import STATE
from kernelscope.engine.execution.trial import NO_LATER_CALL, Trial
from kernelscope.engine.loading import other_inputs
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.variants import stored
from kernelscope.schema.rules import REFERENCE, Limit

# A right cache may know a weight by its address, and a copy of ours may get the address of one that was freed. Each of
# the two guarded calls has freed one, so it takes three tries to be sure of a new address.
_TRIES = 3
_KEPT_SHARE = 0.5  # An answer is the old one if it changes in under this share of the elements in which it should.


def check(trial: Trial, padded: bool, interpreted: bool) -> None:
    """Makes the later calls. In the interpreter, which is slow, it takes a sign of state to get any."""
    reference, inputs = trial.reference, trial.call.inputs
    has_state = reference.stateful or reference.updates_buffers
    suspect = has_state or trial.keeps_state
    if interpreted and not suspect:
        return
    with trial.attempt(NO_LATER_CALL if suspect else None):
        trial.require_memory()
        # Padding may follow from lengths, which another seed would change.
        drawn = other_inputs.drawn(trial.harness.plan, inputs) if suspect and not padded else None
        other = drawn or other_inputs.perturbed(inputs)
        if has_state:
            _follow_reference(trial, other or inputs, resettable=not reference.stateful)
        elif other:
            _compare_later_calls(trial, other, surely_valid=bool(drawn))


def _follow_reference(trial: Trial, other: Inputs, resettable: bool) -> None:
    """Takes both through the same two calls, for a reference that carries something from one to the next."""
    if not (resettable or all(map(trial.harness.plan.loaded.can_rebuild, (REFERENCE, trial.name)))):
        return

    def second_call(name: str, call: Call, inputs: Inputs) -> Tensors:
        with (call if resettable else trial.calls.build(name)).continued() as used:
            trial.results(used, trial.call.inputs)
            return trial.results(used, inputs)

    reference_on = partial(second_call, REFERENCE, trial.reference.call)
    expected = reference_on(other)
    mismatches = trial.agreement.mismatches(expected, second_call(trial.name, trial.call, other))
    if gross := trial.agreement.gross(mismatches, expected, reference_on, other):
        trial.fail(STATE, f"Its state goes wrong from one call to the next. After a second call, {gross}.")
    elif mismatches:
        trial.warnings.append(f"After a second call, {mismatches[0]}. Rounding may explain that, or wrong state.")


def _compare_later_calls(trial: Trial, other: Inputs, surely_valid: bool) -> None:
    """Checks that no call leaves a trace in the next, unless one of the reference's does."""
    reference, inputs, agreement = trial.reference.call, trial.call.inputs, trial.agreement
    if trial.keeps_state and trial.harness.plan.loaded.can_rebuild(REFERENCE):
        reference = trial.calls.build(REFERENCE)  # Other candidates need the first instance as it is.
        trial.results(reference, inputs)
    expected = trial.results(reference, other)
    # Some state shows only after other inputs, as a running maximum does.
    if trial.keeps_state and agreement.mismatches(trial.reference.outputs, trial.results(reference, inputs)):
        _follow_reference(trial, other, resettable=False)
        return
    with trial.call.continued() as used:
        if trial.keeps_state and used.buffers():  # They were put back after the guarded calls.
            trial.results(used, inputs)
        held = []
        for _ in range(_TRIES):
            held.append(copy_inputs(other))
            actual = trial.results_in_place(used, held[-1])
            if not (agreement.mismatches(expected, actual) or _old_answer(trial, expected, actual)):
                break
        else:
            _explain(trial, reference, other, expected, actual, "with other inputs", surely_valid)
        if not trial.findings and (trial.keeps_state or len(held) > 1):
            _go_back(trial, reference, used, other)


def _go_back(trial: Trial, reference: Call, used: Call, other: Inputs) -> None:
    """Returns to the case's inputs, and then changes the first of them in place."""
    own, agreement = copy_inputs(trial.call.inputs), trial.agreement
    again = trial.results_in_place(used, own)
    wrong = {each.output.name for each in agreement.mismatches(trial.reference.outputs, again)}
    if changed := _first_of(agreement.mismatches(trial.outputs, again), wrong):
        summary = f"Its result depends on earlier calls. On the same inputs, after a call with others, {changed}."
        trial.fail(STATE, summary)
    elif refilled := _refilled(own, trial.call.inputs, other):
        inputs = copy_inputs(refilled)
        expected, actual = trial.results(reference, inputs), trial.results_in_place(used, refilled)
        _explain(trial, reference, inputs, expected, actual, "with new values in the same tensor", surely_valid=True)


def _refilled(used: Inputs, before: Inputs, other: Inputs) -> Inputs | None:
    """Gives the first input other values in place, as a loop does with its batch. Weights stay as they are."""
    tensors, old, new = map(tensors_in, (used, before, other))
    if not (is_castable(tensors[0]) and is_plain(tensors[0])) or same_bits(old[0], new[0]):
        return None
    if tensors[0].shape != new[0].shape or tensors[0].is_inference():
        return None
    overwritten = {id(now): then for now, then in zip(tensors[1:], old[1:], strict=True) if not same_bits(now, then)}
    stored(tensors[0]).copy_(stored(new[0]))
    return map_tensors(used, lambda each: copy_inputs(overwritten[id(each)]) if id(each) in overwritten else each)


def _explain(
    trial: Trial, reference: Call, inputs: Inputs, expected: Tensors, actual: Tensors, how: str, surely_valid: bool
) -> None:
    """Fails a later result that is wrong because of an earlier call. The inputs alone may also be to blame."""
    agreement, called = trial.agreement, f"Called again {how}"
    if name := _old_answer(trial, expected, actual):
        summary = f"{called}, it gives its earlier answer for {name}, while the reference's changes."
        trial.fail(STATE, summary, confirmed=trial.keeps_state)  # It may also ignore its inputs.
        return
    if not (mismatches := agreement.mismatches(expected, actual)):
        return
    if trial.harness.plan.loaded.can_rebuild(trial.name):
        fresh = trial.results(trial.calls.build(trial.name), inputs)
        differs = {each.output.name for each in agreement.mismatches(fresh, actual)}
        differs -= {each.output.name for each in agreement.mismatches(expected, fresh)}
        if stale := _first_of(mismatches, differs):
            trial.fail(STATE, f"{called}, {stale}. A new instance is right on those inputs.")
            return
    if gross := agreement.gross(mismatches, expected, partial(trial.results, reference), inputs):
        if trial.keeps_state and surely_valid:
            trial.fail(STATE, f"{called}, {gross}. It keeps something from one call to the next.", confirmed=False)
        else:
            trial.warnings.append(f"{called}, {gross}. It may assume something of its inputs that those do not meet.")


def _old_answer(trial: Trial, expected: Tensors, actual: Tensors) -> str | None:
    """Returns an output that has mostly stayed as it was, bit for bit, where the reference's has moved far."""
    for moved in trial.agreement.mismatches(expected, trial.outputs):
        name = moved.output.name
        if moved.metrics.share >= GROSS_SHARE and name in actual and actual[name].shape == trial.outputs[name].shape:
            changed = compare(trial.outputs[name], actual[name], Limit()).metrics.mismatched
            if changed < _KEPT_SHARE * moved.metrics.mismatched:
                return name
    resized = (name for name, each in trial.outputs.items() if name in expected and expected[name].shape != each.shape)
    return next((name for name in resized if name in actual and same_bits(trial.outputs[name], actual[name])), None)


def _first_of(mismatches: list[Mismatch], names: set[str]) -> Mismatch | None:
    return next((each for each in mismatches if each.output.name in names), None)
