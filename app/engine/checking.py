"""The engine's entry points, which the server and the Python API share."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace as replace_fields

import torch

from kernelscope.engine.backends import machine
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.diagnosis.sanitizing import with_faulting_line
from kernelscope.engine.diagnosis.scheduler import preliminary_diagnoses
from kernelscope.engine.execution import oversize
from kernelscope.engine.execution.axis_names import with_axis_names
from kernelscope.engine.isolation import monkeypatches
from kernelscope.engine.isolation.torch_flags import TorchFlags, generators_restored, neutral_flags
from kernelscope.engine.loading import memory_budget, user_files
from kernelscope.engine.loading.plan import Depth, Plan, plan_case
from kernelscope.engine.loading.targets import load
from kernelscope.engine.models.whole_model import execute_model, one_call
from kernelscope.engine.pipeline import Execution, execute, running
from kernelscope.engine.verdict.judge import judge
from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.machine import CPU
from kernelscope.schema.report import Report
from kernelscope.schema.resolution import resolve_device
from kernelscope.schema.rules import Choice

_one_at_a_time = threading.RLock()  # Hooks and flags belong to the whole process.


@contextmanager
def engine_scope(case: Case | None = None, callers_own: bool = False) -> Iterator[None]:
    """Readies the process for the user's code, and afterwards leaves it as it was. All else here runs inside it."""
    runs_files = bool(case and any(map(targets.is_code, case.files())))
    with (
        _one_at_a_time,
        generators_restored(),
        TorchFlags.neutral().applied(),
        machine.hooks_installed(runs_files, callers_own),
    ):
        memory_budget.collect_after_exceptions()
        monkeypatches.accept_current_state()
        try:
            yield
        finally:
            monkeypatches.undo()


@contextmanager
def own_code_scope(has_products: bool = True) -> Iterator[None]:
    """Does as much of `engine_scope` as work needs that runs none of the user's code."""
    with _one_at_a_time, neutral_flags(has_products):
        yield


def prepare(
    case: Case, monitor: Monitor, depth: Depth = "full", make_room: Callable[[Mapping[str, int]], None] = lambda _: None
) -> Plan:
    """Loads a case, and refuses it if it cannot fit in memory."""
    start_device(case.device, monitor)
    monitor.note(f"Loading {targets.short(case.target)}")
    plan = plan_case(load(case), case, depth)
    needs = memory_budget.needed(plan)
    make_room(needs)
    memory_budget.refuse_if_short(needs)
    return plan


def refuse_if_too_slow(plan: Plan, monitor: Monitor, known_errors: Mapping[str, ErrorInfo]) -> Plan:
    """Tries the candidates of a large case in the interpreter, before the reference and its truth take their time.

    Returns a plan that the try has left no trace in. If any candidate can finish, the others are refused in their turn.
    """
    if known_errors or not oversize.is_worth_rehearsing(plan, monitor):
        return plan
    with running(plan, monitor):
        for name in plan.case.candidates:
            monitor.note(f"Timing {(label := plan.loaded.label(name))}", implementation=label)
            if not (slow := oversize.rehearse(plan, monitor, name, monitor.time_limit)):
                break
            if name == plan.case.candidates[-1]:
                raise RunError(oversize.refusal(plan, monitor, name, label, slow))
    monitor.note(f"Loading {targets.short(plan.case.target)}")
    monitor.still_working()
    user_files.forget()
    return replace_fields(plan, loaded=load(plan.case))


def plan_of_call(case: Case, monitor: Monitor, depth: Depth) -> Plan:
    """Loads a case for a job that looks at one call. Of a whole model that is the call which its run shows."""
    plan = plan_case(load(case), case, depth)
    return one_call(plan, monitor).plan if case.is_of_model else plan


def start_device(device: str, monitor: Monitor) -> None:
    """Makes a GPU's context, which on a busy host takes seconds that are not the user's code's."""
    if machine.describe().has_gpu and (device := resolve_device(device, machine.describe())) != CPU:
        monitor.note("Starting the GPU", timed=False)
        torch.cuda.synchronize(device)


def check(
    plan: Plan, monitor: Monitor, choice: Choice = None, known_errors: Mapping[str, ErrorInfo] | None = None
) -> tuple[Report, Execution]:
    """Runs and judges a plan. The report has what the wrong values show, and experiments may follow."""
    try:
        execution = (execute_model if plan.case.is_of_model else execute)(plan, monitor, known_errors or {})
    except RunError as error:
        error.info = with_faulting_line(error.info, plan, monitor)
        raise
    run = execution.run
    report = None if plan.depth == "full" else judge(run, choice)
    if report is None or report.verdict != "pass":  # Nobody reads the axes of a sweep's passing cases.
        run.info = with_axis_names(run.info, execution.harness)
        report = report if report and report.run == run.info else judge(run, choice)
    return report.with_diagnoses(preliminary_diagnoses(run, execution.operands)), execution
