"""Weights that were left at one value, such as a norm's ones and zeros, and random values to put in their place."""

import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernelscope.engine.common import weights
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.draw import Draw
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.tensors import Inputs, is_castable, is_plain
from kernelscope.engine.loading.variants import stored

# New values lie from this share of the old one up to it, or up to 1 for a zero. So variances and rates stay valid.
_LOWEST = 0.25


def of_module(implementation: Any) -> Tensors:
    """Returns the constant parameters and buffers. A buffer of one element is a setting or a count, and no weight."""
    buffers = {name: each for name, each in weights.persistent_buffers(implementation).items() if each.numel() > 1}
    return {name: each for name, each in (weights.parameters(implementation) | buffers).items() if _is_constant(each)}


def among(inputs: Inputs, overwritten: Collection[str]) -> Tensors:
    """Returns the inputs that are all ones or all zeros, but for the workspaces that a candidate may overwrite."""
    found = {name: each for name, each in tensors_by_name(inputs).items() if each.numel() > 1 and _is_constant(each)}
    found = {name: each for name, each in found.items() if not {name, name.partition("[")[0]} & set(overwritten)}
    return {name: each for name, each in found.items() if _first(each) in (0, 1)}


def redraw(constants: Tensors, seed: int) -> None:
    """Gives each tensor, in place, values that follow from its name and the seed."""
    for name, tensor in constants.items():
        draw, target = Draw(zlib.crc32(f"{name} {seed}".encode()), torch.float32, torch.device("cpu")), stored(tensor)
        values = draw.uniform(*target.shape, low=_LOWEST) * (_first(tensor) or 1)
        target.copy_(values.bfloat16())  # Then the values are the same in whichever dtype they are held.


@contextmanager
def redrawn(constants: Tensors, seed: int) -> Iterator[None]:
    """Gives the tensors other memory with random values, until the block ends. Their own is not written to."""
    before = {name: each.data for name, each in constants.items()}
    try:
        for each in constants.values():
            each.data = each.data.clone()
        redraw(constants, seed)
        yield
    finally:
        for name, each in constants.items():
            each.data = before[name]


def _first(tensor: torch.Tensor) -> float:
    return tensor[(0,) * tensor.dim()].item()


def _is_constant(tensor: torch.Tensor) -> bool:
    if not (is_castable(tensor) and is_plain(tensor) and tensor.numel()) or tensor.is_meta:
        return False
    low, high = tensor.detach().aminmax()
    return bool(low == high and low.isfinite())
