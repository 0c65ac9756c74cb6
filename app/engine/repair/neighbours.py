"""Cases that differ from a failing one in one flag or one integer, which no other seed or size need change.

They may be invalid, so the candidate's kernels run only on virtual memory, and PyTorch's indices are checked.
The reference runs on real memory, so it gets no other inputs if it would launch a kernel on them.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import torch

from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.backends.virtual_memory import Abandoned
from kernelscope.engine.common.nested import leaves, map_tensors
from kernelscope.engine.common.tensors import copy_inputs, is_plain
from kernelscope.engine.execution.guards.indices import INDEX_DTYPES
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.loading.call import Call
from kernelscope.engine.pipeline import running
from kernelscope.engine.tracing.subject import Subject

Neighbours = Iterator[tuple[str, Callable[[], Subject]]]  # what each changes, and how it is made
_MOST_INTEGERS = 4  # inputs


def with_other_flags(subject: Subject) -> Neighbours:
    """Negates each flag among the inputs, and each that both modules have as an attribute."""
    inputs = subject.calls.arguments.inputs
    for name, value in inputs.items():
        if type(value) is bool and not subject.truth.launches:
            yield f"{name}={not value}", partial(_with_other_inputs, subject, inputs | {name: not value})
    own, theirs = (_flags_of(each.function) for each in (subject.call, subject.reference.call))
    for name, value in sorted(own.items() & theirs.items()):
        yield f"self.{name}={not value}", partial(_with_attribute, subject, name, not value)


def with_other_integers(subject: Subject) -> Neighbours:
    """Moves each integer input by one, either way, since a bound that is off by one is right at a single value."""
    if subject.truth.launches:
        return
    inputs = subject.calls.arguments.inputs
    integers = (each for each in leaves(inputs) if _is_index(each[1]) or (type(each[1]) is int and each[0] in inputs))
    for (name, value), step in itertools.product(itertools.islice(integers, _MOST_INTEGERS), (1, -1)):
        if int(torch.as_tensor(value).min()) + step >= 0:
            moved = inputs | {name: value + step} if type(value) is int else map_tensors(inputs, _moving(value, step))
            yield f"{name} {'+' if step > 0 else '-'} 1", partial(_with_other_inputs, subject, moved)


def _is_index(value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor) and is_plain(value) and value.numel() > 0
    return is_tensor and value.dtype in INDEX_DTYPES


def _moving(tensor: torch.Tensor, step: int) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda each: each + step if each is tensor else each


def _flags_of(function: Any) -> dict[str, bool]:
    held = vars(function) if isinstance(function, torch.nn.Module) else {}
    return {name: each for name, each in held.items() if type(each) is bool and name != "training" and name[0] != "_"}


def _with_other_inputs(subject: Subject, inputs: dict[str, Any]) -> Subject:
    """Raises Abandoned if these inputs lead the reference to a kernel that it does not launch on the case's own."""

    def refuse(_: object) -> NoReturn:
        raise Abandoned

    plan, monitor = subject.plan, subject.monitor
    with running(plan, monitor), recording(LaunchRecorder(catch=refuse)):
        Harness(plan, monitor).run_bare(subject.reference.call.with_inputs(copy_inputs(inputs)))
    return with_inputs(subject, inputs)


def with_inputs(subject: Subject, inputs: dict[str, Any]) -> Subject:
    plan = replace(subject.plan, arguments=subject.calls.arguments._replace(inputs=inputs))
    return Subject(plan, subject.monitor, subject.kept_inputs)


def _with_attribute(subject: Subject, name: str, value: bool) -> Subject:
    """Only the runs on virtual memory see the new value, so this is safe for a reference that launches kernels."""

    def changed(call: Call) -> Call:
        setattr(module := copy.copy(call.function), name, value)  # The module may be the caller's own.
        return replace(call, function=module)

    other = with_inputs(subject, subject.calls.arguments.inputs)
    other.call, other.reference = changed(other.call), replace(other.reference, call=changed(other.reference.call))
    return other
