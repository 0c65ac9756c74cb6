"""Kinds of PyTorch op, and what they tell of the rounding to expect."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from kernelscope.engine.common.nested import tensors_in

# Ops that only move or choose values. Their results get no jitter, so that `x == x.max()` stays true.
_MOVES = """
    _to_copy clone copy cat stack index index_select index_put index_copy index_fill gather scatter embedding take
    masked_fill masked_select masked_scatter where flip roll repeat repeat_interleave tril triu constant_pad_nd fill
    zero max min amax amin aminmax maximum minimum fmax fmin cummax cummin sort topk median kthvalue mode clamp
    clamp_min clamp_max hardtanh relu abs neg sign sgn copysign floor ceil round trunc nan_to_num threshold
    threshold_backward full full_like zeros zeros_like ones ones_like new_full new_zeros new_ones scalar_tensor eye
    lift_fresh_copy _unsafe_view _unsafe_index _index_put_impl slice_backward select_backward slice_scatter
    select_scatter diag_embed max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d pixel_shuffle
    im2col reflection_pad2d replication_pad2d upsample_nearest2d
"""
MOVES = frozenset(_MOVES.split())
ALLOCATIONS = frozenset(["empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"])
MATMULS = frozenset(
    ["mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "_addmm_activation", "_scaled_mm"]
)


def is_product(name: str) -> bool:
    return name in MATMULS or name.startswith("convolution")


def takes_only_a_shape(name: str) -> bool:
    return name.endswith("_like") or name.startswith("new_")


def written_arguments(op: Any, named: dict[str, Any]) -> list[str]:
    names = [each.name for each in op._schema.arguments if each.is_write and each.name in named]
    if named.get("training") and "backward" not in op.name():  # Batch norm does not declare that it updates these.
        names += [key for key in ("running_mean", "running_var") if key in named]
    return names


def draws_numbers(op: Any, named: dict[str, Any]) -> bool:
    """Fused attention can drop elements at random, but mostly has that switched off."""
    return torch.Tag.nondeterministic_seeded in op.tags and not ("query" in named and not named.get("dropout_p"))


@dataclass
class Workload:
    """What a call has computed."""

    longest_sum: int = 1
    matmuls: int = 0
    convolves: bool = False
    computed: bool = False  # it did some arithmetic
    random: bool = False
    differentiates: bool = False
    choices: set[str] = field(default_factory=set)  # their kinds
    keeps_rounding: bool = False  # a cast to 16 or 32 bits is part of its contract
    dtypes: set[torch.dtype] = field(default_factory=set)

    def note(self, name: str, named: dict[str, Any], result: Any) -> None:
        given = [each for each in tensors_in(list(named.values())) if each.is_floating_point() and each.numel()]
        made = [each for each in tensors_in(result) if each.numel()]
        self.dtypes.update(each.dtype for each in (*given, *made) if each.is_floating_point())
        self.differentiates |= name.endswith("_backward")
        if name in MOVES or not made:
            return
        self.computed |= any(each.is_floating_point() and each.element_size() > 1 for each in made)
        if not given:
            return
        length = max(each.numel() for each in given) // min(each.numel() for each in made)
        if name in MATMULS:
            length = given[0 if name == "_scaled_mm" else -2].shape[-1] if len(given) > 1 else 1
        elif name == "convolution":
            length = math.prod(named["weight"].shape[1:])
        elif name == "convolution_backward":
            length = given[0].numel() // given[0].shape[1]
        elif isinstance(named.get("dim"), int) and given[0].dim():
            length = max(length, given[0].shape[named["dim"]])
        self.matmuls += is_product(name)
        self.convolves |= name.startswith("convolution")
        self.longest_sum = max(self.longest_sum, length)

    def note_unseen(self, tensors: list[torch.Tensor]) -> None:
        """Notes arithmetic that is not PyTorch's. Its sums are taken to run along its longest axis."""
        floats = [each for each in tensors if each.is_floating_point()]
        self.dtypes.update(each.dtype for each in floats)
        self.computed |= bool(floats)
        self.longest_sum = max([self.longest_sum, *(length for each in floats for length in each.shape)])
