"""The ways in: a model's verdict with one of its calls as an ordinary run, or any call that is asked for."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as replace_fields

from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.loading import user_files
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.models.findings import conclude
from kernelscope.engine.models.investigation import Investigation
from kernelscope.engine.pipeline import Execution, execute, running
from kernelscope.engine.run import Run
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.models import CallId, ModelInfo


class OneCall(NamedTuple):
    plan: Plan
    model: ModelInfo | None  # None if the case names the call


def one_call(plan: Plan, monitor: Monitor) -> OneCall:
    wanted = CallId.parse(plan.case.call) if plan.case.call else None
    with running(plan, monitor), ExitStack() as stack:
        known = Investigation(plan, monitor, stack)
        model, call = (None, known.call(wanted)) if wanted else conclude(known)
    title = f"{plan.loaded.op.name}: {wanted}" if wanted else plan.loaded.op.name
    return OneCall(call.plan(title, known.models.candidate.label, plan.case, plan.depth), model)


def execute_model(plan: Plan, monitor: Monitor, known_errors: Mapping[str, ErrorInfo]) -> Execution:
    """The run is that of one call, under the model's own case and files."""
    # There is no other candidate to go on to.
    if error := known_errors.get(plan.loaded.label(plan.case.candidates[0])):
        raise RunError(replace_fields(error, fatal=False))
    found, loaded = one_call(plan, monitor), plan.loaded
    execution = execute(found.plan, monitor, known_errors)
    files = () if loaded.callers_own else tuple(dict.fromkeys([*loaded.info.files, *user_files.files_read()]))
    info = replace_fields(execution.run.info, case=plan.case, model=found.model, files=files, scripted=loaded.scripted)
    return replace(execution, run=Run(info, execution.run.tensors))
