"""One program for each entry of the batch."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.append_block_ids_kernel import copy_range
from kernelscope.kernels.checks import require
from kernelscope.kernels.prepare_prefill_inputs_kernel import own_entry

Tensor = torch.Tensor


@triton.jit
def _combine(
    ids_ptr: tl.tensor,
    mapping_ptr: tl.tensor,
    last_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    prefill_ptr: tl.tensor,
    drafts_ptr: tl.tensor,
    logit_starts_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    S: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    b = tl.program_id(0)
    slot, _, hi = own_entry(mapping_ptr, starts_ptr)
    first = tl.load(logit_starts_ptr + b)
    count = tl.load(logit_starts_ptr + b + 1) - first
    for start in range(0, count, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(indices_ptr + first + at, hi - count + at, at < count)
    if tl.load(lengths_ptr + b) > tl.load(prefill_ptr + slot):  # Otherwise its tokens are still the prompt's.
        tl.store(ids_ptr + (hi - count), tl.load(last_ptr + slot))
        copy_range(ids_ptr + (hi - count + 1), drafts_ptr + slot * S, count - 1, BLOCK)


def combine_sampled_and_draft_tokens_kernel(
    input_ids: Tensor,
    idx_mapping: Tensor,
    last_sampled_tokens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    prefill_len: Tensor,
    draft_tokens: Tensor,
    cu_num_logits: Tensor,
    num_logits: int,
) -> Tensor:
    (Q, S), R = draft_tokens.shape, len(idx_mapping)
    checks.contiguous(input_ids=input_ids)
    checks.batch(idx_mapping, query_start_loc, min(Q, len(last_sampled_tokens), len(prefill_len)), len(input_ids))
    require(len(seq_lens) >= R and len(cu_num_logits) == R + 1, "each entry needs a length and a range of logits")
    require(cu_num_logits[0] == 0 and cu_num_logits[-1] == num_logits, "cu_num_logits must run from 0 to num_logits")
    most = query_start_loc.diff().clamp_max(S + 1)
    require(
        checks.within(cu_num_logits.diff(), 1, most), "an entry needs from 1 logit to as many as its tokens and drafts"
    )
    indices = input_ids.new_empty(num_logits, dtype=torch.int64)
    given = idx_mapping, last_sampled_tokens, query_start_loc, seq_lens, prefill_len, draft_tokens, cu_num_logits
    _combine[(R,)](input_ids, *(each.contiguous() for each in given), indices, S, BLOCK=128)
    return indices
