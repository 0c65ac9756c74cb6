"""Calls one side, whole or step by step, and gathers its outputs by name."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kernelscope.engine.declaration import Op, Stepped
from kernelscope.engine.inputs import Inputs
from kernelscope.engine.nested import as_tensor, named_tensors
from kernelscope.engine.progress import Monitor
from kernelscope.model.expressions import evaluate
from kernelscope.model.faults import Fault, FaultError, refusal
from kernelscope.model.sizes import Value

Outputs = dict[str, torch.Tensor]
_TIMED_CALLS = 7
_TIMING_SECONDS = 0.15


class Caller:
    def __init__(self, op: Op, sizes: Mapping[str, Value], device: torch.device, monitor: Monitor) -> None:
        self._op, self._sizes, self._device, self._monitor = op, sizes, device, monitor
        self.true_states: Outputs = {}  # while set, a stepped side goes on from these wherever its state is recorded
        self.states: list[str] = []  # the outputs that were entries of the state, in the last stepped call

    def call(self, side: Callable[..., Any] | Stepped, inputs: Inputs) -> Outputs:
        if isinstance(side, Stepped):
            outputs = self._step_through(side, inputs)
        elif not self._op.outputs:
            outputs = named_tensors(side(*inputs.values()))
        else:
            outputs = _by_name(side(*inputs.values()), list(self._op.outputs), in_place=inputs)
        return {name: inputs[name] for name in self._op.outputs if name in inputs} | outputs

    def wait(self) -> None:
        if self._device.type == "cuda":
            self._monitor.awaiting_gpu()
            torch.cuda.synchronize(self._device)

    def time_ms(self, call: Callable[[Inputs], object], fresh_inputs: Callable[[], Inputs]) -> float:
        """The median of a few warm calls, launches included. Each gets fresh inputs, since a call may change them."""
        times: list[float] = []
        deadline = time.monotonic() + _TIMING_SECONDS
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        while not times or (len(times) < _TIMED_CALLS and time.monotonic() < deadline):
            fresh = fresh_inputs()
            torch.cuda.synchronize()
            start.record()
            call(fresh)
            end.record()
            self.wait()
            times.append(start.elapsed_time(end))
            del fresh
        return statistics.median(times)

    def _step_through(self, side: Stepped, inputs: Inputs) -> Outputs:
        steps = self._op.steps
        if steps is None:
            raise refusal(f"{self._op.name} has a Stepped side, so it must declare `steps`.")
        count, every = evaluate(steps.count, self._sizes), evaluate(steps.state_every, self._sizes)
        axes = {name: list(self._op.axes(name, self._sizes)) for name in self._op.outputs}
        stepped = {name: axis for name in axes if (axis := step_axis(self._op, axes[name])) is not None}
        history: dict[str, list[torch.Tensor]] = {name: [] for name in stepped}
        self._monitor.stepping = True
        try:
            state = side.start(*inputs.values())
            for t in range(count):
                self._monitor.advance(t, count)
                produced = _by_name(side.step(t, state, *inputs.values()), list(stepped), in_place=state)
                if (t + 1) % every == 0 or t + 1 == count:
                    produced = {name: state[name] for name in stepped if name in state} | produced
                for name, tensor in produced.items():
                    history[name].append(tensor.clone())
                if (t + 1) % every == 0:
                    for name, true in self.true_states.items():
                        state[name].detach().copy_(true.select(stepped[name], t // every))
            self.states = [name for name in stepped if name in state]
        finally:
            self._monitor.stepping = False
        final = {name: state[name] for name in axes if name in state and name not in stepped}
        return final | {name: torch.stack(tensors, stepped[name]) for name, tensors in history.items() if tensors}


def step_axis(op: Op, axes: Sequence[str]) -> int | None:
    names = (op.steps.axis, op.steps.state_axis) if op.steps else ()
    return next((position for position, name in enumerate(axes) if name in names), None)


def _by_name(returned: Any, names: list[str], in_place: Mapping[str, Any]) -> Outputs:
    """A side returns a dict, or its outputs in order, with or without those that it changes in place."""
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
        if (tensor := as_tensor(value)) is None:
            raise _wrong_return(f"a {type(value).__name__} for {name}, not a tensor")
        outputs[name] = tensor
    return outputs


def _wrong_return(what: str) -> FaultError:
    return FaultError(Fault("exception", f"It returned {what}."))
