"""The same case at other sizes: through the op's own sizes, or else by cutting and repeating its inputs."""

from typing import Any

import torch

from kernelscope.engine.inputs import Inputs, is_plain, map_tensors
from kernelscope.model.report import RunInfo

Lengths = dict[str, int]


def own_sizes(run: RunInfo) -> Lengths:
    return {name: value for name, value in run.case.sizes.items() if type(value) is int and value > 1}


def input_lengths(run: RunInfo) -> Lengths:
    """Each distinct length, named after an axis that has it."""
    lengths: dict[int, str] = {}
    for name, shape in run.input_shapes.items():
        lengths = {length: f"axis {axis} of {name}" for axis, length in enumerate(shape) if length > 1} | lengths
    return {name: length for length, name in lengths.items()}


def resized(inputs: Inputs, lengths: dict[int, int]) -> Inputs:
    """Every axis of an old length gets the new one, and so does an integer argument."""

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
