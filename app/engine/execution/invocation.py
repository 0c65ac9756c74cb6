"""Makes one call, whole or step by step, and gathers its outputs by name."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from kernelscope.engine.common.conversion import Tensors, as_tensor, named_tensors
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.loading import addresses
from kernelscope.engine.loading.borrowing import BorrowedReference
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.declaration import Op, Stepped
from kernelscope.engine.loading.plan import Plan
from kernelscope.schema.errors import ErrorInfo, RunError, usage_error
from kernelscope.schema.expressions import evaluate


class Returned(NamedTuple):
    outputs: Tensors
    others: Mapping[str, str] = {}  # the type of each returned value that cannot be compared
    states: Sequence[str] = ()  # the outputs that are entries of a stepped implementation's state


def invoke(call: Call, plan: Plan, monitor: Monitor, true_states: Tensors | None = None) -> Returned:
    """Calls the function. A stepped one goes on from the `true_states` wherever its state is recorded."""
    op, inputs = plan.loaded.op, call.inputs
    if not isinstance(call.function, BorrowedReference) and (tables := addresses.tables_among(inputs)):
        call = call.with_inputs(inputs | {name: table.addresses() for name, table in tables.items()})
    if isinstance(call.function, Stepped):
        returned = _step_through(call.function, call, plan, monitor, true_states or {})
    elif op.outputs:
        returned = Returned(_by_name(call.function(*call.args.values(), **call.kwargs), list(op.outputs), inputs))
    else:
        returned = Returned(*named_tensors(call.function(*call.args.values(), **call.kwargs)))
    return returned._replace(outputs={name: inputs[name] for name in op.outputs if name in inputs} | returned.outputs)


def _step_through(function: Stepped, call: Call, plan: Plan, monitor: Monitor, true_states: Tensors) -> Returned:
    op = plan.loaded.op
    if op.steps is None:
        raise usage_error(f"{op.name} has a Stepped implementation, so it must declare `steps`.")
    count, every = evaluate(op.steps.count, plan.sizes), evaluate(op.steps.state_every, plan.sizes)
    axes = {name: list(op.axes(name, plan.sizes)) for name in op.outputs}
    stepped = {name: axis for name in axes if (axis := step_axis(op, axes[name])) is not None}
    history: dict[str, list[torch.Tensor]] = {name: [] for name in stepped}
    monitor.stepping = True
    try:
        state = function.start(*call.args.values(), **call.kwargs)
        for t in range(count):
            monitor.advance(t, count)
            produced = _by_name(function.step(t, state, *call.args.values(), **call.kwargs), list(stepped), state)
            if (t + 1) % every == 0 or t + 1 == count:
                produced = {name: state[name] for name in stepped if name in state} | produced
            for name, tensor in produced.items():
                history[name].append(tensor.clone())
            if (t + 1) % every == 0:
                for name, true in true_states.items():
                    state[name].detach().copy_(true.select(stepped[name], t // every))
    finally:
        monitor.stepping = False
    final = {name: state[name] for name in axes if name in state and name not in stepped}
    stacked = {name: torch.stack(tensors, stepped[name]) for name, tensors in history.items() if tensors}
    return Returned(final | stacked, states=[name for name in stepped if name in state])


def step_axis(op: Op, axes: Sequence[str]) -> int | None:
    names = (op.steps.axis, op.steps.state_axis) if op.steps else ()
    return next((position for position, name in enumerate(axes) if name in names), None)


def _by_name(returned: Any, names: list[str], in_place: Mapping[str, Any]) -> Tensors:
    """Names declared outputs. They come as a dict or in order, with or without those that are changed in place."""
    if not isinstance(returned, Mapping):
        values = list(returned) if isinstance(returned, tuple | list) else [] if returned is None else [returned]
        if len(values) > len(names):
            raise _wrong_return(f"{len(values)} values, but the op declares {len(names)}: {', '.join(names)}")
        fresh = [name for name in names if name not in in_place]
        order = names if len(values) == len(names) else fresh + [name for name in names if name in in_place]
        returned = dict(zip(order, values, strict=False))
    outputs = {}
    for name, value in returned.items():
        if name not in names:
            raise _wrong_return(f"{name!r}, which the op does not declare")
        if (tensor := as_tensor(value, name)) is None:
            raise _wrong_return(f"a {type(value).__name__} for {name}, not a tensor")
        outputs[name] = tensor
    return outputs


def _wrong_return(what: str) -> RunError:
    return RunError(ErrorInfo("exception", f"It returned {what}."))
