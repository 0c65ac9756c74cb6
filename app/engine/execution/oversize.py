"""Notices a case that is too large to interpret within the time limit, and finds sizes that are not."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernelscope.engine import exceptions
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.common import time_budget
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.common.time_budget import Budget, SeenEnough, TooSlow
from kernelscope.engine.execution.invocation import invoke
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.loading.resizing import lengths_of
from kernelscope.engine.loading.shrinking import MOST_BYTES, shrunk
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.machine import CPU

GUARDED_CALLS = 2
_LARGE_BYTES = 2**25  # from which the reference and its truth alone keep the user waiting
_REHEARSAL_SECONDS = 3.0
_OFFERED_SECONDS = 2.0  # for one call at the sizes that are offered
_MOST_TRIES = 4  # at smaller sizes
_CALLS_TO_WAIT_FOR = 8  # The float64 runs come on top of the guarded calls, and are slower.


def is_worth_rehearsing(plan: Plan, monitor: Monitor) -> bool:
    if plan.case.device != CPU or monitor.time_limit == math.inf or plan.case.is_of_model or plan.loaded.saved:
        return False
    info = plan.loaded.info
    declared = any(info.candidates[name] for name in plan.case.candidates)
    mentioned = any(b"triton" in Path(file).read_bytes() for file in info.files if Path(file).is_file())
    return (declared or mentioned) and memory_budget.needed(plan)[CPU] >= _LARGE_BYTES


def rehearse(plan: Plan, monitor: Monitor, name: str, limit: float, calls: int = GUARDED_CALLS) -> TooSlow | None:
    """Starts one call of a candidate, only to see whether it is too slow."""
    try:
        # A pinned config leaves the autotuner untouched for the call that is judged.
        call = Calls(replace(plan, configs=plan.configs or 0)).build(name)
        budget = Budget(limit, calls, _REHEARSAL_SECONDS)
        with suppress(SeenEnough), call.entered(), recording(LaunchRecorder()), time_budget.within(budget):
            invoke(call.with_inputs(copy_inputs(call.inputs)), plan, monitor)
    except TooSlow as slow:
        return slow.with_traceback(None)
    except BaseException as error:  # The call that is judged will raise it again.
        exceptions.raise_if_fatal(error)
    return None


def refusal(plan: Plan, monitor: Monitor, name: str | None, label: str, slow: TooSlow) -> ErrorInfo:
    """`name` is that of the candidate, or None for the reference."""
    monitor.note("Looking for sizes that the interpreter can run", implementation=label)
    sizes = _smaller_sizes(plan, monitor, name, slow.seconds)
    smaller = f"with {' '.join(f'--set {key}={value}' for key, value in sizes)}" if sizes else "on smaller inputs"
    needed, wait = _duration(slow.calls * slow.seconds), math.ceil(float(f"{_CALLS_TO_WAIT_FOR * slow.seconds:.1g}"))
    message = (
        f"This case is too large for the interpreter: {label} would take {needed} or more, and the time limit is "
        f"{monitor.time_limit:g} s. Run it {smaller}, or wait with --timeout {wait}."
    )
    return ErrorInfo("timeout", message, implementation=label, smaller_sizes=sizes)


def _smaller_sizes(plan: Plan, monitor: Monitor, name: str | None, seconds: float) -> tuple[tuple[str, int], ...]:
    """Tries each guess, since the time need not follow the size that was halved."""
    if not lengths_of(plan, {}):
        return ()
    smaller, wanted = plan, min(_OFFERED_SECONDS, monitor.time_limit / _CALLS_TO_WAIT_FOR)
    try:
        for _ in range(_MOST_TRIES):
            monitor.still_working()
            excess = max(seconds / wanted, memory_budget.needed(smaller)[CPU] / MOST_BYTES)
            smaller = shrunk(smaller, excess)
            if not (slow := name and rehearse(smaller, monitor, name, 2 * wanted, calls=1)):
                break
            seconds = slow.seconds
    except Exception as error:  # No size can be halved again.
        exceptions.raise_if_fatal(error)
    return tuple((key, size) for key, size in lengths_of(smaller, {}).items() if size != plan.sizes[key])


def _duration(seconds: float) -> str:
    unit, length = next((each for each in (("h", 3600), ("min", 60)) if seconds >= 3 * each[1]), ("s", 1))
    return f"{seconds / length:,.0f} {unit}"
