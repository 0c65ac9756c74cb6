"""One program for each expert reads all the ids, so no atomics are needed."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _count(
    ids_ptr: tl.tensor, map_ptr: tl.tensor, counts_ptr: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    mine = tl.zeros((BLOCK,), tl.int32)
    for start in range(0, count, BLOCK):
        at = start + tl.arange(0, BLOCK)
        ids = tl.load(ids_ptr + at, at < count, -1).to(tl.int64)
        if map_ptr is not None:
            ids = tl.load(map_ptr + ids, ids >= 0, -1).to(tl.int64)  # An id of -1 must not reach the map.
        mine += (ids == tl.program_id(0)).to(tl.int32)
    tl.store(counts_ptr + tl.program_id(0), tl.sum(mine))


def count_expert_num_tokens(topk_ids: Tensor, num_local_experts: int, expert_map: Tensor | None = None) -> Tensor:
    require(topk_ids.dtype.is_signed and not topk_ids.is_floating_point(), "ids must be signed integers")
    require(expert_map is None or (topk_ids < len(expert_map)).all(), "an id lies past the end of expert_map")
    counts = topk_ids.new_empty(num_local_experts, dtype=torch.int32)
    mapping = None if expert_map is None else expert_map.contiguous()
    _count[(num_local_experts,)](topk_ids.contiguous(), mapping, counts, topk_ids.numel(), BLOCK=1024)
    return counts
