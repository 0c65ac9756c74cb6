"""The one way to run a plan at other sizes: through the op's own, or else by cutting and repeating its inputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from kernelscope.engine.common.nested import map_tensors
from kernelscope.engine.common.tensors import Inputs, is_plain
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.plan import Plan, plan_case
from kernelscope.engine.loading.targets import load
from kernelscope.schema import targets

Lengths = dict[str, int]


def lengths_of(plan: Plan, shapes: Mapping[str, tuple[int, ...]]) -> Lengths:
    """Returns the sizes that can be changed. Where the op has none, each distinct length among the shapes is one."""
    own = {name: value for name, value in plan.sizes.items() if type(value) is int and value > 1}
    if own and not plan.case.inputs:
        return own
    names: dict[int, str] = {}
    for name, shape in shapes.items():
        names = {length: f"axis {axis} of {name}" for axis, length in enumerate(shape) if length > 1} | names
    return {name: length for length, name in names.items()}


def resized(plan: Plan, arguments: Arguments, old: Lengths, new: Lengths) -> Plan:
    """Returns the plan with some of the `old` lengths changed. `arguments` are those that it has now."""
    if not new.keys() <= plan.sizes.keys():
        inputs = cut_or_repeated(arguments.inputs, {old[name]: length for name, length in new.items()})
        return replace(plan, arguments=arguments._replace(inputs=inputs))
    case = plan.case.resized(new)
    loaded = load(case) if targets.is_code(case.target) else plan.loaded  # A file's constants are part of its code.
    return replace(plan_case(loaded, case, plan.depth), configs=plan.configs, full_precision=plan.full_precision)


def cut_or_repeated(inputs: Inputs, lengths: dict[int, int]) -> Inputs:
    """Gives every axis of an old length the new one, and so too an integer argument."""

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        for axis, old in enumerate(tensor.shape if is_plain(tensor) else ()):
            if (new := lengths.get(old, old)) < old:
                tensor = tensor.narrow(axis, 0, new).clone(memory_format=torch.contiguous_format)
            elif new > old:
                tensor = tensor.index_select(axis, torch.arange(new, device=tensor.device) % old)
        return tensor

    def number(value: Any) -> Any:
        return lengths.get(value, value) if type(value) is int else value

    return {name: number(value) for name, value in map_tensors(inputs, resize).items()}
