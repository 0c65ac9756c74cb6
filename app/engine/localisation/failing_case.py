"""Makes a failing run into a trace, through a smaller case that fails the same way if it is too large."""

from collections.abc import Iterator
from dataclasses import replace

from kernelscope.engine.backends.shadow_launch import Roundings
from kernelscope.engine.execution.contract import changed_input
from kernelscope.engine.localisation.trace import Trace
from kernelscope.engine.pipeline import Execution, execute
from kernelscope.engine.tracing.small_cases import NotTraceable, changed_sizes, small_subjects
from kernelscope.engine.tracing.subject import Subject
from kernelscope.engine.verdict.judge import judge_candidate
from kernelscope.schema.launches import chosen_configs
from kernelscope.schema.report import Implementation


def traced(execution: Execution, candidate: str) -> tuple[Trace, str]:
    """Returns the trace, and the sizes at which it was made if they are not the case's."""
    run, implementation = execution.run, execution.run.info.implementations[candidate]
    judgement = judge_candidate(run, None, candidate)
    failing = {each.output: each.metrics.worst_index for each in judgement.worst_first() if each.failed}
    if any(each.cause == "race" for each in implementation.findings):  # The real result may be right by chance.
        failing |= {each.output: None for each in judgement.checks if each.output not in failing}
    # One run in float64 may miss what varies from call to call, and that is no matter of rounding.
    is_guarded = any(each.is_violation or each.source == "repetition" for each in implementation.findings)
    # Nor is an error that no rounding has explained, since a race may strike in every call.
    logic = implementation.logic
    is_rounding = bool(logic and logic.state == "same" and logic.losses and not is_guarded)
    for subject in _subjects(execution, candidate):
        trace = Trace(subject, failing, Roundings(everything=is_rounding))
        if not (is_rounding or trace.output or trace.tape.strays or is_guarded or _is_logic(implementation)):
            trace, is_rounding = Trace(subject, failing, Roundings(everything=True)), True
        if not (sizes := changed_sizes(execution.harness.plan, subject.plan)):
            return trace, ""
        if _fails_likewise(trace, list(failing)):
            return trace, sizes
    raise NotTraceable(
        "the case is too large for the interpreter, and no smaller one that was tried fails the same way"
    )


def _subjects(execution: Execution, candidate: str) -> Iterator[Subject]:
    info, whole = execution.run.info, execution.harness.plan
    implementation, case = info.implementations[candidate], execution.case_of(candidate)
    needed = tuple(each for each in whole.candidates if each in case.candidates or each not in whole.case.candidates)
    configs = chosen_configs(implementation.launches) or whole.configs
    plan = replace(whole, case=case, depth="verdict", configs=configs, candidates=needed)
    kept = [name for name in execution.operands if changed_input(name) in implementation.outputs]
    return small_subjects(plan, execution.harness.monitor, kept)


def _is_logic(implementation: Implementation) -> bool:
    return bool(implementation.logic and implementation.logic.state == "differs")


def _fails_likewise(trace: Trace, failing: list[str]) -> bool:
    if not trace.roundings.by_line:
        return bool(trace.tape.strays or (failing and trace.output == failing[0]))
    run = execute(trace.subject.plan, trace.subject.monitor).run
    return any(
        each.failed and each.output in failing for each in judge_candidate(run, None, run.info.candidates[0]).checks
    )
