"""Inputs for a later call: of the case's form, with other values, and as valid as the case's own."""

from dataclasses import replace
from typing import Any

import torch

from kernelscope.engine.common.nested import leaves, tensors_in
from kernelscope.engine.common.tensors import Inputs, copy_inputs, is_castable, is_plain, same_bits
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.loading.variants import stored
from kernelscope.schema.case import SEED

# A factor under 1 keeps signs, zeros, infinities, order, symmetry and any range round zero.
_FACTOR = 0.625
_FEW_VALUES = 2  # A float tensor with no more distinct values is a mask or a constant.
_SAMPLE = 2**16  # elements that are enough to tell so
_HUGE = 1e4  # From here on a value is a mask's, and not data.
_NORMALISED_WITHIN = 0.02  # of 1, which allows for bf16


def next_seed(plan: Plan) -> int:
    return ((plan.case.seed or 0) + 1) % int(SEED.maximum or 1)


def drawn(plan: Plan, inputs: Inputs) -> Inputs | None:
    """Returns what the op makes under the next seed, if that differs from the inputs, and only in its values."""
    if plan.loaded.callers_own or plan.case.inputs:
        return None
    made = Calls(replace(plan, case=plan.case.changed(seed=next_seed(plan)))).arguments.inputs
    if _form(made) != _form(inputs) or all(map(same_bits, tensors_in(made), tensors_in(inputs))):
        return None
    return made


def perturbed(inputs: Inputs) -> Inputs | None:
    """Returns the inputs with their floats moved and scaled, as far as that keeps each tensor's structure."""
    other = copy_inputs(inputs)
    tensors = _distinct(other)
    for tensor in filter(is_castable, tensors):
        _perturb(tensor)
    if len(tensors) == 1 and all(map(same_bits, tensors_in(other), tensors_in(inputs))):
        (alone,) = tensors  # No other input can depend on where its values lie.
        if alone.is_complex() or not _is_sorted(alone.double()):
            alone.copy_(_rolled(alone))
    return None if all(map(same_bits, tensors_in(other), tensors_in(inputs))) else other


def unnormalised(inputs: Inputs) -> Inputs | None:
    """Returns the inputs with those scaled that hold probabilities or unit vectors, if there are any."""
    other = copy_inputs(inputs)
    tensors = _distinct(other)
    chosen = [each for each in tensors if is_castable(each) and _is_normalised(each)]
    for tensor in chosen:
        tensor.mul_(_FACTOR)
    return other if chosen else None


def _distinct(inputs: Inputs) -> list[torch.Tensor]:
    """Returns one view of each storage, which can be written to."""
    plain = (each for each in tensors_in(inputs) if is_plain(each) and each.numel())
    return list({each.untyped_storage(): stored(each) for each in plain}.values())


def _perturb(tensor: torch.Tensor) -> None:
    sample = tensor.flatten()[:_SAMPLE]
    if tensor.numel() <= _FEW_VALUES or len(sample.unique()) <= _FEW_VALUES or bool((sample == sample.round()).all()):
        return
    masked = ~(tensor.abs() < _HUGE)
    # Zeros and masks may follow from lengths or from a triangle, so they stay where they are.
    stays = bool(masked.any() or _has_pattern_of_zeros(tensor)) or _is_sorted(tensor) or _is_symmetric(tensor)
    if not _is_normalised(tensor):
        tensor.copy_(torch.where(masked, tensor, tensor * _FACTOR) if masked.any() else tensor.mul_(_FACTOR))
    if not stays:
        tensor.copy_(_rolled(tensor))


def _rolled(tensor: torch.Tensor) -> torch.Tensor:
    axis = next((axis for axis, length in enumerate(tensor.shape) if length > 1), None)
    return tensor if axis is None else torch.cat(tensor.split([1, tensor.shape[axis] - 1], axis)[::-1], axis)


def _has_pattern_of_zeros(tensor: torch.Tensor) -> bool:
    """Says whether there are more zeros than random values in 16 bits have by chance."""
    return (tensor.numel() - int(tensor.count_nonzero())) * max(tensor.shape) >= tensor.numel()


def _is_sorted(tensor: torch.Tensor) -> bool:
    def is_monotonic(values: torch.Tensor, axis: int) -> bool:
        steps = values.diff(dim=axis)
        return bool((steps >= 0).all() or (steps <= 0).all())

    axes = (axis for axis, length in enumerate(tensor.shape) if length > 1)
    return any(is_monotonic(_first_line(tensor, axis), 0) and is_monotonic(tensor, axis) for axis in axes)


def _is_symmetric(tensor: torch.Tensor) -> bool:
    if tensor.dim() < 2 or tensor.shape[-1] != tensor.shape[-2]:
        return False
    return torch.allclose(tensor[..., 0], tensor.mT[..., 0]) and torch.allclose(tensor, tensor.mT)


def _is_normalised(tensor: torch.Tensor) -> bool:
    """Says whether it holds probabilities, their logarithms or unit vectors, along any axis."""

    def sums_to_one(values: torch.Tensor, axis: int) -> bool:
        totals = (each.sum(axis) for each in (values, values.exp(), values.square()))
        return any(bool(((each - 1).abs() < _NORMALISED_WITHIN).all()) for each in totals)

    # Nearly always the first line along an axis settles it, which spares copies of a large tensor.
    axes = (axis for axis in range(tensor.dim()) if sums_to_one(_first_line(tensor, axis).float(), 0))
    return any(sums_to_one(tensor.float(), axis) for axis in axes)


def _first_line(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    return tensor[tuple(slice(None) if each == axis else 0 for each in range(tensor.dim()))]


def _form(inputs: Inputs) -> list[Any]:
    def form(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.shape, leaf.dtype, is_plain(leaf) and leaf.stride()
        return leaf if isinstance(leaf, int | float | str) else type(leaf)

    return [(name, form(leaf)) for name, leaf in leaves(inputs)]
