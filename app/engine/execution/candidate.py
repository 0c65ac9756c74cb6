"""Takes one candidate through the guards, and keeps the tensors that result."""

from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from pathlib import Path

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.common import failed_launches, time_budget, weights
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.tensors import same_bits
from kernelscope.engine.compare.blocks import index_in, whole
from kernelscope.engine.execution import better_inputs, determinism, later_calls
from kernelscope.engine.execution.agreement import Agreement
from kernelscope.engine.execution.contract import Outputs, changed_input, unnamed_axis
from kernelscope.engine.execution.determinism import FIRST, SECOND
from kernelscope.engine.execution.guards import padding
from kernelscope.engine.execution.harness import Conditions, Harness
from kernelscope.engine.execution.oversize import GUARDED_CALLS
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.execution.trial import Trial
from kernelscope.engine.isolation import leftovers
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.case import UNWRITTEN
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.findings import Finding
from kernelscope.schema.report import Implementation, OutputInfo
from kernelscope.schema.rules import REFERENCE
from kernelscope.schema.saved import Role, TensorKey

TF32_ADVICE = 'Give tl.dot input_precision="ieee", or declare it with --precision tf32.'
_TF32 = Finding(
    "precision", f"It multiplies fp32 matrices in TF32, which keeps 11 bits. {TF32_ADVICE}", source="launch"
)


@dataclass
class Candidate:
    observed: Implementation
    outputs: Tensors = field(default_factory=dict)
    tensors: dict[TensorKey, torch.Tensor] = field(default_factory=dict)  # all that the run keeps of it
    changed_inputs: list[OutputInfo] = field(default_factory=list)  # each is shown as a further output
    call: Call | None = None
    compiled: bool = False  # It runs code of torch.compile's.
    foreign: bool = False  # It runs code outside Python that allocates.


def run_candidate(harness: Harness, calls: Calls, reference: Reference, expected: Tensors, name: str) -> Candidate:
    """Runs a candidate. `expected` are the best answers known: the truth, or else the reference's outputs."""
    plan, contract, label = harness.plan, harness.contract, harness.plan.loaded.label(name)
    candidate = Candidate(Implementation(label))

    def keep(role: Role, tensors: Tensors) -> None:
        candidate.tensors |= {TensorKey(role, label, key): each for key, each in tensors.items()}

    def again(conditions: Conditions) -> Outputs:
        repeated = harness.observe(
            calls.build(name) if reference.stateful else call, conditions._replace(in_cpp=in_cpp)
        )
        footprints.append(repeated.footprint)
        return contract.check(repeated)

    distrust = [*reference.observed.unchecked, *filter(None, [leftovers.overridden_ops()])]
    repeatable = plan.depth != "once" and (not reference.stateful or plan.loaded.can_rebuild(name))
    budget = time_budget.Budget(harness.monitor.time_limit, GUARDED_CALLS if repeatable else 1)
    with failed_launches.noted() as failed, time_budget.within(budget):
        call = calls.build(name)
        result = harness.observe(call, FIRST._replace(traced=plan.depth != "verdict"))
    fallbacks = [_fell_back(kernel, error) for kernel, error in failed.errors.items()]
    unchecked = fallbacks if failed.last_raised else []
    del failed
    first, recorder, states = contract.check(result), result.recorder, result.returned.states
    if recorder.trace and recorder.launches:
        keep("store marks", recorder.trace.marks_of(contract.gather(result)))
        candidate.tensors[TensorKey("store table", label, None)] = recorder.trace.table(recorder.launches)
    footprints, compiled, in_cpp = [result.footprint], result.compiled, result.foreign and not result.compiled
    unmatched = weights.unmatched(contract.weights, result.weights)
    _keep_changed_inputs(candidate, call, {key: result.arguments[key] for key in first.mutated}, harness.device)
    del result

    second = again(SECOND) if repeatable else Outputs()
    if repeatable and in_cpp:  # Only the first call has shown that its allocations were out of sight.
        first = _with_fills(first, again(FIRST), second)
    unwritten, ignored = _split_padding(
        determinism.unwritten(first.tensors, second.tensors), reference, plan.case.padding
    )
    keep("unwritten", unwritten)
    findings = [_never_written(key, mask, reference) for key, mask in unwritten.items()]
    findings += first.findings or second.findings
    if second.tensors and not findings:
        spoilt = determinism.spoilt_by_tuning(
            lambda each: again(each).tensors, first.tensors, recorder.spoilt_by_tuning
        )
        findings += filter(None, [spoilt])
    violated, on_gpu = bool(findings), harness.device.type == "cuda"
    if second.tensors and not violated:
        varying = determinism.explain_variation(
            lambda each: again(each).tensors, first.tensors, second.tensors, ignored, on_gpu
        )
        if (
            varying
            and varying.cause == "race"
            and footprints[0].shows_state(footprints[1], _harmless(harness, reference, call))
        ):
            varying = determinism.despite_state(varying, on_gpu)
        findings += filter(None, [varying])
    steady = bool(second.tensors) and not findings
    if tf32 := recorder.tf32 and not plan.case.precision:
        findings.append(_TF32)

    candidate.outputs = _settle(harness, reference, expected, [first.tensors, second.tensors], ignored)
    keep("values", candidate.outputs)
    first.tensors, second.tensors = {}, {}  # The better of the two would only take memory.
    if states and plan.depth == "full":
        true_states = {key: expected[key] for key in states if key in candidate.outputs}
        keep("restarted", _restarted(harness, call, true_states, candidate.outputs, reference.padding))
    notes = [f"{int(mask.sum()):,} elements of {key} are padding, and count as equal." for key, mask in ignored.items()]
    time_ms = harness.time_ms(call) if plan.depth == "full" and on_gpu and not violated else None
    if not unchecked:
        notes += fallbacks
    doubts = [*first.unchecked, *second.unchecked]
    # An experiment has changed the inputs itself, and asks only about those.
    if steady and not plan.arguments and (agreement := Agreement(harness, reference, candidate.outputs, ignored)):
        keeps_state = footprints[0].shows_state(footprints[1], _harmless(harness, reference, call))
        trial = Trial(harness, calls, reference, name, call, candidate.outputs, agreement, keeps_state, footprints[0])
        padded = bool(ignored or plan.case.padding or plan.loaded.op.padding)
        later_calls.check(trial, padded, interpreted=bool(recorder.launches) and not on_gpu)
        better_inputs.check(trial)
        findings, notes, doubts = findings + trial.findings, notes + trial.warnings, doubts + trial.unchecked
    candidate.call, candidate.compiled, candidate.foreign = call, compiled, in_cpp
    distrust += sorted(call.state.sandbox.unsupported)
    candidate.observed = Implementation(
        label,
        time_ms=time_ms,
        findings=tuple(findings),
        outputs=(*candidate.outputs, *(each.name for each in candidate.changed_inputs)),
        warnings=(*calls.warnings(name), *first.warnings, *notes),
        warnings_if_failing=(*filter(None, [unmatched]), *distrust, *unchecked),
        unchecked=tuple(dict.fromkeys([*unchecked, *doubts, *distrust])),
        launches=recorder.distinct_launches(),
        sites=recorder.trace.locations() if recorder.trace else (),
        tf32=tf32,
    )
    return candidate


def _with_fills(first: Outputs, filled: Outputs, second: Outputs) -> Outputs:
    """Takes the results of a call whose fresh memory was all filled, if that shows elements that were never written."""
    shows = determinism.unwritten(filled.tensors, second.tensors)
    return replace_fields(first, tensors=first.tensors | {key: filled.tensors[key] for key in shows})


def _harmless(harness: Harness, reference: Reference, call: Call) -> list[torch.Tensor]:
    """Returns what every call uses, and is no state: weights that the reference has too, and our upstream gradients."""
    shared = [each for name, each in call.buffers(persistent=True).items() if name in harness.contract.weights]
    return [*call.parameters().values(), *shared, *reference.call.weights().values(), *harness.upstream.values()]


def _fell_back(kernel: str, error: Exception) -> str:
    where = exceptions.describe(error).location
    at = f" at {Path(where.file).name}, line {where.line}" if where else ""
    return (
        f"The kernel {kernel} did not run, so it was not checked: its launch raised{at}, and the exception was caught "
        f"({exceptions.in_brief(error)})."
    )


def _split_padding(masks: Tensors, reference: Reference, declared: tuple[str, ...]) -> tuple[Tensors, Tensors]:
    """Returns the unwritten elements that are a fault, and all the elements that do not count for this candidate."""
    unwritten, ignored = {}, dict(reference.padding)
    for key, mask in masks.items():
        mask = mask & ~ignored[key] if key in ignored else mask
        if not mask.any():
            continue
        if UNWRITTEN in declared and padding.is_constant(reference.outputs[key], mask):
            ignored[key] = ignored.get(key, mask) | mask
        else:
            unwritten[key] = mask
    return unwritten, ignored


def _never_written(key: str, mask: torch.Tensor, reference: Reference) -> Finding:
    summary = f"{int(mask.sum()):,} of {mask.numel():,} elements of {key} were never written"
    summary += (
        f", the first at {list(index_in(whole(mask), int(mask.view(torch.uint8).argmax())))}." if mask.dim() else "."
    )
    if padding.is_constant(reference.outputs[key], mask):
        summary += f" If they are padding, declare it with --padding {UNWRITTEN}."
    return Finding("unwritten", summary, confirmed=True, output=key, source="guard")


def _settle(
    harness: Harness, reference: Reference, expected: Tensors, results: list[Tensors], ignored: Tensors
) -> Tensors:
    """Returns the worse of a candidate's results, with the reference's values wherever the contract leaves it free."""
    op, settled = harness.plan.loaded.op, {}
    for key in results[0]:
        baseline, both = reference.outputs[key], [each[key] for each in results if key in each]
        if key in ignored:
            both = [padding.with_values(each, ignored[key], baseline) for each in both]
        score = op.tie_score(key, not baseline.is_floating_point())
        if score and not all(same_bits(each, baseline) for each in both):
            ties = [padding.tied(score, reference.call, baseline, each) for each in both]
            both = [padding.with_values(each, mask, baseline) for each, mask in zip(both, ties, strict=True)]
        settled[key] = determinism.worse(both[0], both[-1], expected[key] if baseline.is_floating_point() else baseline)
    return settled


def _restarted(harness: Harness, call: Call, true_states: Tensors, free: Tensors, ignored: Tensors) -> Tensors:
    """Returns the results when each step starts from the true state, so that no step inherits another's error."""
    if not true_states:
        return {}
    try:
        found = harness.contract.check(harness.observe(call, FIRST, true_states)).tensors
    except RuntimeError as error:  # It ran a moment ago, so its state cannot be written to, or there is no room.
        exceptions.raise_if_fatal(error)
        return {}
    found = {key: each for key, each in found.items() if harness.contract.outputs[key].step_axis is not None}
    return found | {
        key: padding.with_values(found[key], ignored[key], free[key]) for key in ignored.keys() & found.keys()
    }


def _keep_changed_inputs(candidate: Candidate, call: Call, changed: Tensors, device: torch.device) -> None:
    """Gives each a heatmap of its own: the input as it was, against what the candidate left."""
    before = tensors_by_name(call.inputs) if changed else {}
    for key, after in changed.items():
        if after.shape == before[key].shape:
            name, (old, new) = changed_input(key), (comparable(each, device) for each in (before[key], after))
            axes = tuple(map(unnamed_axis, range(old.dim())))
            candidate.changed_inputs.append(
                OutputInfo(name, tuple(old.shape), short_name(old.dtype), axes, kind="input")
            )
            candidate.tensors[TensorKey("values", REFERENCE, name)] = old
            candidate.tensors[TensorKey("values", candidate.observed.name, name)] = new
