"""One program for each row counts the logits above the chosen one."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _ranks(logits_ptr: tl.tensor, ids_ptr: tl.tensor, ranks_ptr: tl.tensor, V: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    chosen = tl.load(logits_ptr + row * V + tl.load(ids_ptr + row))
    above = tl.zeros((BLOCK,), tl.int32)
    for start in range(0, V, BLOCK):
        at = start + tl.arange(0, BLOCK)
        # Masked lanes load -inf, which is above nothing.
        above += (tl.load(logits_ptr + row * V + at, at < V, -float("inf")) > chosen).to(tl.int32)
    tl.store(ranks_ptr + row, tl.sum(above))


def ranks_kernel(logits: Tensor, token_ids: Tensor) -> Tensor:
    R, V = logits.shape
    require(
        token_ids.shape == (R,) and checks.within(token_ids, 0, V - 1), "each row needs an id within the vocabulary"
    )
    ranks = logits.new_empty(R, dtype=torch.int64)
    _ranks[(R,)](logits.contiguous(), token_ids.contiguous(), ranks, V, BLOCK=8192, num_warps=8)
    return ranks
