"""Makes a failing run into a trace, through a smaller case that fails the same way if it is too large."""

from collections.abc import Iterator
from dataclasses import replace

from kernelscope.engine import exceptions
from kernelscope.engine.backends.shadow_launch import NoFloat64, Roundings
from kernelscope.engine.common.progress import Stopped
from kernelscope.engine.execution.contract import changed_input
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.loading.shrinking import MOST_BYTES, current_lengths, shrunk
from kernelscope.engine.localisation.trace import Trace
from kernelscope.engine.pipeline import Execution, execute
from kernelscope.engine.tracing.recording import TooLarge
from kernelscope.engine.tracing.subject import Subject
from kernelscope.engine.verdict.judge import judge_candidate
from kernelscope.schema.errors import RunError
from kernelscope.schema.launches import chosen_configs
from kernelscope.schema.report import Implementation

_MOST_SECONDS = 0.75  # that all of a case's programs may take, since each edit that looks right runs them all
_OTHER_WAYS = 3  # of shrinking, each of which spares one of the largest sizes


class NotTraceable(Exception):
    """Says why a candidate's kernels cannot be looked into."""


def traced(execution: Execution, candidate: str) -> tuple[Trace, str]:
    """Returns the trace, and the sizes at which it was made if they are not the case's."""
    run, implementation = execution.run, execution.run.info.implementations[candidate]
    judgement = judge_candidate(run, None, candidate)
    failing = [each.output for each in judgement.worst_first() if each.failed]
    is_rounding = bool(implementation.logic and implementation.logic.state == "same" and not implementation.violations)
    for subject in subjects(execution, candidate):
        trace = Trace(subject, failing, Roundings(everything=is_rounding))
        if not (
            is_rounding or trace.output or trace.tape.strays or implementation.violations or _is_logic(implementation)
        ):
            trace, is_rounding = Trace(subject, failing, Roundings(everything=True)), True
        if not (sizes := changed_sizes(execution.harness.plan, subject.plan)):
            return trace, ""
        if _fails_likewise(trace, failing):
            return trace, sizes
    raise NotTraceable(
        "the case is too large for the interpreter, and no smaller one that was tried fails the same way"
    )


def subjects(execution: Execution, candidate: str) -> Iterator[Subject]:
    """Yields the case itself if the interpreter can run it in time, and otherwise smaller ones."""
    info, whole = execution.run.info, execution.harness.plan
    implementation, case = info.implementations[candidate], info.case_of(candidate)
    if not implementation.launches:
        raise NotTraceable("it launches no Triton kernel")
    plan = replace(whole, case=case, depth="verdict", configs=chosen_configs(implementation.launches) or whole.configs)
    plan = replace(
        plan,
        candidates=tuple(
            each for each in plan.candidates if each not in whole.case.candidates or each in case.candidates
        ),
    )
    kept = [name for name in execution.operands if changed_input(name) in implementation.outputs]
    excess = sum(memory_budget.needed(plan).values()) / MOST_BYTES
    excess = max(excess, 4 * sum(each.nbytes for each in execution.operands.values()) / MOST_BYTES)
    lengths, first_error = current_lengths(plan)[0], None
    for spared in ([], *([name] for name in sorted(lengths, key=lambda name: -lengths[name])[:_OTHER_WAYS])):
        try:
            subject = _small_enough(execution, plan, excess, spared, kept)
        except Stopped:
            raise
        except NoFloat64 as reason:
            raise NotTraceable(str(reason)) from None
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            first_error = first_error or error
            continue
        first_error = None
        yield subject
        if subject.plan is plan:
            return
    if first_error:
        why = str(first_error).rstrip(".") if isinstance(first_error, RunError) else exceptions.in_brief(first_error)
        raise NotTraceable(f"it does not run in the interpreter ({why})")


def changed_sizes(plan: Plan, smaller: Plan) -> str:
    if smaller.arguments is not plan.arguments:
        return "inputs that were cut down"
    return ", ".join(f"{name}={value}" for name, value in smaller.sizes.items() if plan.sizes[name] != value)


def _small_enough(execution: Execution, plan: Plan, excess: float, spared: list[str], kept: list[str]) -> Subject:
    while True:
        plan = shrunk(plan, excess, spared) if excess > 1 else plan
        try:
            subject = Subject(plan, execution.harness.monitor, kept)
            subject.survey(_MOST_SECONDS)
        except TooLarge as error:
            excess = max(2.0, error.excess)
        else:
            return subject


def _is_logic(implementation: Implementation) -> bool:
    return bool(implementation.logic and implementation.logic.state == "differs")


def _fails_likewise(trace: Trace, failing: list[str]) -> bool:
    if not trace.roundings.by_line:
        return bool(trace.tape.strays or (failing and trace.output == failing[0]))
    run = execute(trace.subject.plan, trace.subject.monitor).run
    return any(
        each.failed and each.output in failing for each in judge_candidate(run, None, run.info.candidates[0]).checks
    )
