"""Looks for a line of CUDA C++ with NVIDIA's compute-sanitizer."""

from msgspec.structs import replace

from kernelscope.engine.backends.cuda_cpp import sanitizer, source_lines
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.diagnosis.context import NotRunnable
from kernelscope.engine.loading import source_text
from kernelscope.engine.loading.plan import Plan
from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.rules import REFERENCE

SANITIZER = "compute-sanitizer"


def sanitize(plan: Plan, case: Case, monitor: Monitor) -> sanitizer.Outcome:
    """Runs a case that has one candidate."""
    if not sanitizer.program():
        raise NotRunnable("it is not installed")
    if plan.loaded.scripted or plan.arguments:
        raise NotRunnable("it needs a model file, which a process of its own can load")
    files = source_lines.files_near(source_text.files_of(plan, case.candidates[0]))
    with monitor.under_own_limit(f"Running {SANITIZER}", 2 * sanitizer.TIME_LIMIT):
        return sanitizer.run(case.with_absolute_paths(), files, monitor.tick)


def with_faulting_line(error: ErrorInfo, plan: Plan, monitor: Monitor) -> ErrorInfo:
    """Gives an illegal access its line. It has ruined this process's context, and so ends the run."""
    names = [each for each in plan.case.candidates if plan.loaded.label(each) == error.implementation != REFERENCE]
    if error.kind != "illegal-access" or plan.depth != "full" or monitor.last_launch or not names:
        return error
    try:
        findings = sanitize(plan, plan.case.changed(candidates=tuple(names)), monitor).findings
    except (NotRunnable, OSError):
        return error
    stray = next((each for each in findings if each.cause == "out-of-bounds"), None)
    return replace(error, message=f"{error.message} {stray.summary}", location=stray.location) if stray else error
