"""Makes a plan's reference and candidate into two models, each with the function that runs it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from kernelscope.engine import exceptions
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.loading import callables
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.models.own_runs import Side
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.rules import REFERENCE


def sides_of(plan: Plan, monitor: Monitor) -> tuple[Side, Side]:
    if len(plan.case.candidates) > 1:
        raise usage_error("A model is checked against one candidate at a time. Choose it with --candidate.")
    monitor.begin("Making inputs")
    calls = Calls(plan)
    reference, candidate = (_side(plan, calls, name, monitor) for name in (REFERENCE, *plan.case.candidates))
    return reference, candidate


def _side(plan: Plan, calls: Calls, name: str, monitor: Monitor) -> Side:
    label, run = plan.loaded.label(name), plan.loaded.run
    monitor.note(f"Making {label}", implementation=label)
    try:
        call = calls.build(name)
    except Exception as error:
        raise RunError(exceptions.describe(error, label)) from error
    if not isinstance(call.function, nn.Module):
        raise usage_error(f"Only a torch.nn.Module has layers, and {label} is a {type(call.function).__name__}.")
    # A run of the user's may train, and says itself where it needs no gradients.
    flags = call.state.flags.changed(grad=plan.loaded.flags.values["grad"]) if run else call.state.flags
    return Side(label, call.function, partial(_run, run, call), replace(call.state, flags=flags), monitor)


def _run(run: Callable[..., Any] | None, call: Call, model: nn.Module) -> Any:
    fresh = call.with_inputs(copy_inputs(call.inputs))
    if run is None:
        return model(*fresh.args.values(), **fresh.kwargs)
    parameters = list(callables.signature(run).parameters.values())[1:]
    takes_inputs = any(each.default is each.empty for each in parameters)
    return run(model, *fresh.args.values(), **fresh.kwargs) if takes_inputs else run(model)
