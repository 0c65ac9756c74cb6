"""Finds the inputs that the reference only writes. What those held before must not help a candidate."""

from collections.abc import Callable
from operator import methodcaller

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.tensors import copy_inputs, is_plain
from kernelscope.engine.execution import determinism
from kernelscope.engine.execution.contract import CallResult
from kernelscope.engine.execution.determinism import FIRST
from kernelscope.engine.execution.guards import memory
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.rules import REFERENCE

_FILLS = 0, 1  # These are harmless as indices, should the reference read the input after all.
_BUFFER = "buffer"


def write_only(harness: Harness, calls: Calls, result: CallResult) -> Tensors:
    """Returns, for each input on which no result depends, a mask of the elements that the reference overwrites."""
    if harness.plan.loaded.op.steps or not (suspects := _suspects(result)):
        return {}
    _take_copies(result)
    call, masks = calls.build(REFERENCE), {}
    for name in suspects:
        try:
            mask = _overwritten(harness, call, name, _results(harness, result, name))
        except Exception as error:  # It did read the input, then.
            exceptions.raise_if_fatal(error)
            continue
        if mask is not None:
            masks[name] = mask
    return masks


def _take_copies(result: CallResult) -> None:
    """Keeps the result safe from the calls to come, for a reference that uses its own memory again."""
    private = {each.untyped_storage() for each in result.arguments.values() if is_plain(each)}
    for group in (result.returned.outputs, result.gradients):
        shared = [name for name, each in group.items() if is_plain(each) and each.untyped_storage() not in private]
        group.update({name: group[name].detach().clone() for name in shared})


def _suspects(result: CallResult) -> list[str]:
    """Returns the inputs that may have been written. One that already held the answer has not changed."""
    plain = {name: each for name, each in result.arguments.items() if is_plain(each) and each.numel()}
    returned = {each.untyped_storage() for each in result.returned.outputs.values() if is_plain(each)}
    if not (result.returned.outputs or result.changed or result.written):
        return list(plain)
    named = {*result.changed, *result.written}
    return [name for name, each in plain.items() if name in named or each.untyped_storage() in returned]


def _overwritten(harness: Harness, call: Call, name: str, expected: Tensors) -> torch.Tensor | None:
    def after(prepare: Callable[[torch.Tensor], object]) -> Tensors:
        inputs = copy_inputs(call.inputs)
        prepare(tensors_by_name(inputs)[name])
        return _results(harness, harness.observe(call.with_inputs(inputs), FIRST), name)

    if expected[_BUFFER].shape != tensors_by_name(call.inputs)[name].shape:
        return None
    untouched = torch.ones_like(expected[_BUFFER], dtype=torch.bool)
    for fill in _FILLS:
        filled = after(methodcaller("fill_", fill))
        untouched &= filled[_BUFFER].double() == fill
        if determinism.varies({_BUFFER: expected[_BUFFER]}, filled, {_BUFFER: untouched}):
            return None
    if untouched.all():
        return None
    poisoned = after(lambda tensor: memory.poison(tensor, ~untouched, FIRST.fill))
    return None if determinism.varies(expected, poisoned, {}) else ~untouched


def _results(harness: Harness, result: CallResult, name: str) -> Tensors:
    """Returns all that may depend on the input of this name, itself included."""
    groups = result.returned.outputs, {key: result.arguments[key] for key in result.changed if key != name}
    found = {f"{at} {key}": each for at, group in enumerate((*groups, result.buffers)) for key, each in group.items()}
    return {key: comparable(each, harness.device) for key, each in (found | {_BUFFER: result.arguments[name]}).items()}
