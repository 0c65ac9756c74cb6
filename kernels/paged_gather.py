"""A gather through a page table. Each program copies a few tokens."""

import torch
import triton
import triton.language as tl


@triton.jit
def _paged_gather(
    buffer_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    table_ptr: tl.tensor,
    out_ptr: tl.tensor,
    K: tl.tensor,
    NL: tl.tensor,
    NT: tl.tensor,
    D: tl.tensor,
    BS: tl.tensor,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    tokens = tl.program_id(0).to(tl.int64) * BLOCK_K + tl.arange(0, BLOCK_K)
    logical = tl.load(indices_ptr + tokens, tokens < K, -1)
    # Checking indices on the host would wait for the GPU. A bad one reads nothing here, and gives NaN.
    known = (logical >= 0) & (logical // BS < NL)
    rows = tl.load(table_ptr + logical // BS, known, -1).to(tl.int64) * BS + logical % BS
    known &= (rows >= 0) & (rows < NT)
    for start in range(0, D, BLOCK_D):
        columns = start + tl.arange(0, BLOCK_D)[None, :]
        values = tl.load(buffer_ptr + rows[:, None] * D + columns, known[:, None] & (columns < D), float("nan"))
        tl.store(out_ptr + tokens[:, None] * D + columns, values, (tokens[:, None] < K) & (columns < D))


def paged_gather(
    buffer: torch.Tensor,
    topk_indices: torch.Tensor,
    page_table: torch.Tensor,
    K: int,
    NL: int,
    NT: int,
    D: int,
    BS: int,
) -> torch.Tensor:
    if buffer.shape != (NT, D) or topk_indices.numel() != K or page_table.numel() != NL:
        raise ValueError(f"wanted a [{NT}, {D}] buffer, {K} indices and {NL} table entries")
    out = buffer.new_empty(K, D)
    block_d = min(512, triton.next_power_of_2(D))
    tensors = (each.contiguous() for each in (buffer, topk_indices, page_table))
    _paged_gather[(triton.cdiv(K, 8),)](*tensors, out, K, NL, NT, D, BS, BLOCK_K=8, BLOCK_D=block_d)
    return out
