"""Copies and casts inputs whole storage by whole storage, so that strides, offsets, padding and aliasing survive."""

from typing import Any, TypeVar

import torch

from kernelscope.engine.common.nested import map_tensors, tensors_in
from kernelscope.schema.dtypes import short_name

T = TypeVar("T")
Inputs = dict[str, Any]


def view_like(tensor: torch.Tensor, storage: torch.UntypedStorage, dtype: torch.dtype | None = None) -> torch.Tensor:
    view = torch.empty(0, dtype=dtype or tensor.dtype, device=storage.device)
    return view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def whole_storage(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def copy_inputs(inputs: T, device: torch.device | None = None) -> T:
    """Returns a deep copy of the tensors. With no device, each stays on its own."""
    copies: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def duplicate(tensor: torch.Tensor) -> torch.Tensor:
        if not is_plain(tensor):
            return tensor.detach().to(device or tensor.device, copy=True)
        if (storage := tensor.untyped_storage()) not in copies:
            copies[storage] = whole_storage(tensor, torch.uint8).to(device, copy=True).untyped_storage()
        return view_like(tensor, copies[storage])

    return map_tensors(inputs, duplicate)


def is_plain(tensor: torch.Tensor) -> bool:
    """Says whether the tensor is fully described by its storage and strides."""
    ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not ordinary or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg():
        return False
    try:
        tensor.untyped_storage()
    except NotImplementedError:  # Under vmap or grad it only wraps another tensor.
        return False
    return True


def is_castable(tensor: torch.Tensor) -> bool:
    """Says whether a case's dtype applies to it. Integers index, and fp8 comes with scales of its own."""
    return tensor.is_floating_point() and tensor.element_size() > 1


def main_dtype(value: Any) -> torch.dtype | None:
    """Returns the float dtype of the fewest bits. Others beside it are scales and statistics, precise on purpose."""
    floats = [tensor.dtype for tensor in tensors_in(value) if is_castable(tensor)]
    return min(floats, key=lambda dtype: dtype.itemsize, default=None)


def working_dtype(inputs: Inputs) -> str | None:
    """Returns the main dtype by the name that reports and tolerances use."""
    return short_name(dtype) if (dtype := main_dtype(inputs)) else None


def cast_dtype(tensor: torch.Tensor, main: torch.dtype | None, target: torch.dtype) -> torch.dtype:
    follows = is_castable(tensor) and (tensor.dtype == main or tensor.element_size() < target.itemsize)
    return target if follows else tensor.dtype


def cast_inputs(inputs: T, target: torch.dtype) -> T:
    """Casts floats of the main dtype, and any with fewer bits than the target."""
    main = main_dtype(inputs)
    casts: dict[tuple[torch.UntypedStorage, torch.dtype], torch.UntypedStorage] = {}

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        dtype = cast_dtype(tensor, main, target)
        if dtype == tensor.dtype or not is_plain(tensor):
            return tensor.to(dtype)
        if (key := (tensor.untyped_storage(), tensor.dtype)) not in casts:
            casts[key] = whole_storage(tensor, tensor.dtype).to(dtype).untyped_storage()
        return view_like(tensor, casts[key], dtype)

    return map_tensors(inputs, cast)


def same_bits(before: torch.Tensor, after: torch.Tensor) -> bool:
    if before.shape != after.shape or before.dtype != after.dtype:
        return False
    before, after = (each.dequantize() if each.is_quantized else each.detach().to_dense() for each in (before, after))
    if before.is_complex():
        before, after = torch.view_as_real(before.resolve_conj()), torch.view_as_real(after.resolve_conj())
    bits = getattr(torch, f"int{8 * before.element_size()}")
    return torch.equal(before.view(bits), after.view(bits).to(before.device))


def repeated(rows: torch.Tensor) -> torch.Tensor:
    """Returns which indices occur more than once along the last axis. Negative ones are padding."""
    ordered, order = (rows := rows.long()).sort(-1)
    same = torch.nn.functional.pad(ordered.diff(dim=-1) == 0, (1, 1))
    return torch.zeros_like(rows, dtype=torch.bool).scatter_(-1, order, same[..., 1:] | same[..., :-1]) & (rows >= 0)
