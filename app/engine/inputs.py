"""Makes a case's inputs, and gives each side a copy of its own."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from kernelscope.engine import switches
from kernelscope.engine.declaration import Op
from kernelscope.engine.draw import Draw
from kernelscope.model.case import Case
from kernelscope.model.dtypes import TORCH_NAMES
from kernelscope.model.faults import refusal

Inputs = dict[str, Any]


def draw_for(case: Case, device: torch.device) -> Draw:
    dtype = getattr(torch, TORCH_NAMES.get(str(case.dtype), str(case.dtype)), None)
    if not isinstance(dtype, torch.dtype):
        raise refusal(f"PyTorch has no dtype {case.dtype!r}.")
    return Draw(case.seed or 0, dtype, device)


def make_inputs(op: Op, case: Case, device: torch.device) -> Inputs:
    """Wherever the op made them; `copy_inputs` moves them."""
    switches.reset(case.seed or 0)
    make = op.presets[str(case.preset)].inputs or op.inputs
    inputs = make(draw_for(case, device), **case.sizes)
    if not isinstance(inputs, Mapping):
        raise refusal(f"The inputs of {op.name} must be a dict of arguments by name, not a {type(inputs).__name__}.")
    return dict(inputs)


def truth_inputs(op: Op, case: Case, inputs: Inputs, device: torch.device) -> Inputs:
    if op.truth:
        switches.reset(case.seed or 0)
        return copy_inputs(dict(op.truth(inputs, draw_for(case, device), **case.sizes)), device)
    wide: Inputs = tree_map_only(torch.Tensor, lambda each: each.double() if each.is_floating_point() else each, inputs)
    return wide


def tensors_in(inputs: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor)]


def copy_inputs(inputs: Inputs, device: torch.device) -> Inputs:
    """Whole storages are copied, so that strides, offsets, padding and aliasing all survive."""
    copies: dict[int, torch.UntypedStorage] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in copies:
            as_bytes = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            copies[storage.data_ptr()] = as_bytes.to(device, copy=True).untyped_storage()
        view = torch.empty(0, dtype=tensor.dtype, device=device)
        return view.set_(copies[storage.data_ptr()], tensor.storage_offset(), tensor.shape, tensor.stride())

    copied: Inputs = tree_map_only(torch.Tensor, copy, inputs)
    return copied


def same_bits(before: torch.Tensor, after: torch.Tensor) -> bool:
    if before.shape != after.shape or before.dtype != after.dtype:
        return False
    if before.is_complex():
        before, after = torch.view_as_real(before), torch.view_as_real(after)
    bits = getattr(torch, f"int{8 * before.element_size()}")
    return torch.equal(before.view(bits), after.view(bits))
