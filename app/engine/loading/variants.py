"""Gives inputs other values or another layout. Integers are left alone, so indices stay valid."""

import math
from collections import Counter
from collections.abc import Callable

import torch

from kernelscope.engine.common.draw import Draw
from kernelscope.engine.common.nested import map_tensors, tensors_in
from kernelscope.engine.common.tensors import Inputs, is_castable, is_plain

_GAP = 8  # keeps 16-bit rows aligned, so that only the stride is tried
# The CPU takes seconds to draw more, so they repeat. The period is prime, so that no stride is a multiple of it.
_MOST_DRAWN, _PERIOD = 2**28, 2**24 + 43


def _with_infinities(draw: Draw, shape: torch.Size) -> torch.Tensor:
    """Masks the first half of the first row, as left padding does, and other elements at random, but no whole row."""
    values = draw.normal(*shape)
    rows = values.view(-1, shape[-1])
    rows[::4, :-1].masked_fill_(draw.uniform(*rows[::4, :-1].shape) < 0.25, -torch.inf)
    rows[0, : shape[-1] // 2] = -torch.inf
    return values


_VALUES: dict[str, Callable[[Draw, torch.Size], torch.Tensor]] = {
    "normal": lambda draw, shape: draw.normal(*shape),
    "uniform": lambda draw, shape: draw.uniform(*shape),
    "large": lambda draw, shape: draw.normal(*shape, std=100.0),
    "tiny": lambda draw, shape: draw.normal(*shape, std=1e-4),
    "large-mean": lambda draw, shape: draw.normal(*shape) + 1000,
    "ties": lambda draw, shape: draw.normal(*shape).round(),
    "infinities": _with_infinities,
}


def redraw(inputs: Inputs, values: str, seed: int) -> bool:
    """Redraws the first float input and any others of its shape, in place. Weights, scales and rates stay valid.

    Returns whether there was any.
    """
    floats = [each for each in tensors_in(inputs) if _variable(each) and each.numel() > 1]
    draw = Draw(seed + 2, torch.float32, torch.device("cpu"))  # Under the same seed it could equal a weight.
    for tensor in (each for each in floats if each.shape == floats[0].shape):
        stored(tensor).copy_(_drawn(values, draw, stored(tensor)))
    return bool(floats)


def _drawn(values: str, draw: Draw, like: torch.Tensor) -> torch.Tensor:
    if like.numel() <= _MOST_DRAWN or values == "infinities":  # Those are laid out by rows.
        return _VALUES[values](draw, like.shape)
    period = _VALUES[values](draw, torch.Size([_PERIOD])).to(like)
    return period.repeat(-(-like.numel() // _PERIOD))[: like.numel()].view(like.shape)


def stored(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a view that can be written to. An expanded tensor holds each value once."""
    distinct = [1 if stride == 0 else size for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.detach().as_strided(distinct, tensor.stride())


def lay_out(inputs: Inputs, layout: str) -> tuple[Inputs, bool]:
    """Returns the inputs in a layout, and whether any could take it. Views of one storage stay as they are."""
    distinct = {id(each): each for each in tensors_in(inputs) if is_plain(each)}.values()
    sharers = Counter(each.untyped_storage() for each in distinct)
    fewest_axes = 2 if layout in ("transposed", "padded") else 1
    movable = {
        id(each)
        for each in distinct
        if _variable(each) and each.dim() >= fewest_axes and sharers[each.untyped_storage()] == 1
    }
    moved = map_tensors(inputs, lambda each: _empty_in(each, layout).copy_(each) if id(each) in movable else each)
    return moved, bool(movable)


def _empty_in(tensor: torch.Tensor, layout: str) -> torch.Tensor:
    *leading, width = tensor.shape
    match layout:
        case "transposed":
            return tensor.new_empty(tensor.mT.shape).mT
        case "padded":
            return tensor.new_full((*leading, width + _GAP), torch.nan)[..., :width]
        case "offset":
            return tensor.new_full((math.prod(tensor.shape) + 1,), torch.nan)[1:].view(tensor.shape)
    return tensor.new_empty(tensor.shape)


def _variable(tensor: torch.Tensor) -> bool:
    return is_castable(tensor) and is_plain(tensor) and tensor.numel() > 0
