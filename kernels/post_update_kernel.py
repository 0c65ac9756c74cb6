"""One program for each entry of the batch. It has only a few tokens, so it takes them one by one."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require
from kernelscope.kernels.prepare_prefill_inputs_kernel import own_entry

Tensor = torch.Tensor


@triton.jit
def _update(
    mapping_ptr: tl.tensor,
    computed_ptr: tl.tensor,
    last_ptr: tl.tensor,
    bins_ptr: tl.tensor,
    tokens_ptr: tl.tensor,
    sampled_ptr: tl.tensor,
    rejected_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    V: tl.tensor,
    width: tl.tensor,
) -> None:
    b = tl.program_id(0)
    slot, lo, hi = own_entry(mapping_ptr, starts_ptr)
    count = tl.load(sampled_ptr + b)
    # No other program has this slot, but a token may repeat, and a plain load could miss the store before it.
    for i in range(count):
        tl.atomic_add(bins_ptr + slot * V + tl.load(tokens_ptr + b * width + i), 1)
    if count > 0:
        tl.store(last_ptr + slot, tl.load(tokens_ptr + b * width + count - 1))
    tl.atomic_add(computed_ptr + slot, hi - lo - tl.load(rejected_ptr + b))


def post_update_kernel(
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    last_sampled_tokens: Tensor,
    output_bin_counts: Tensor,
    sampled_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    R, V, width = len(idx_mapping), output_bin_counts.shape[1], sampled_tokens.shape[1]
    buffers = num_computed_tokens, last_sampled_tokens, output_bin_counts
    checks.contiguous(num_computed_tokens=buffers[0], last_sampled_tokens=buffers[1], output_bin_counts=buffers[2])
    checks.batch(idx_mapping, query_start_loc, min(map(len, buffers)))
    rows = min(map(len, (sampled_tokens, num_sampled, num_rejected)))
    require(rows >= R, "each entry needs its sampled tokens, and counts of those sampled and rejected")
    require(checks.within(num_sampled, 0, width), "num_sampled must lie between 0 and the length of a row of tokens")
    read = sampled_tokens[torch.arange(width, device=num_sampled.device) < num_sampled[:, None]]
    require(checks.within(read, 0, V - 1), "a sampled token lies outside the vocabulary")
    given = (each.contiguous() for each in (sampled_tokens, num_sampled, num_rejected, query_start_loc))
    _update[(R,)](idx_mapping.contiguous(), *buffers, *given, V, width, num_warps=1)
    return buffers
