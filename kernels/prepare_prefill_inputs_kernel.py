"""One program for each entry of the batch."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.append_block_ids_kernel import copy_range
from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def own_entry(mapping_ptr: tl.tensor, starts_ptr: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns this program's request slot, and where its tokens begin and end."""
    b = tl.program_id(0)
    return tl.load(mapping_ptr + b).to(tl.int64), tl.load(starts_ptr + b), tl.load(starts_ptr + b + 1)


@triton.jit
def _prefill(
    ids_ptr: tl.tensor,
    next_ptr: tl.tensor,
    mapping_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    prompts_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    computed_ptr: tl.tensor,
    P: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    slot, lo, hi = own_entry(mapping_ptr, starts_ptr)
    done, length = tl.load(computed_ptr + slot), tl.load(lengths_ptr + slot)
    if done < length:
        chunk_ptr = prompts_ptr + slot * P + done
        copy_range(ids_ptr + lo, chunk_ptr, hi - lo, BLOCK)
        if done + hi - lo < length:
            tl.store(next_ptr + slot, tl.load(chunk_ptr + (hi - lo)))


def prepare_prefill_inputs_kernel(
    input_ids: Tensor,
    next_prefill_tokens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    prefill_token_ids: Tensor,
    prefill_len: Tensor,
    num_computed_tokens: Tensor,
) -> tuple[Tensor, Tensor]:
    Q, P = prefill_token_ids.shape
    checks.contiguous(input_ids=input_ids, next_prefill_tokens=next_prefill_tokens)
    slots = min(Q, len(next_prefill_tokens), len(prefill_len), len(num_computed_tokens))
    checks.batch(idx_mapping, query_start_loc, slots, len(input_ids))
    done, length = num_computed_tokens[idx_mapping], prefill_len[idx_mapping]
    fits = (done >= length) | ((done >= 0) & (done + query_start_loc.diff() <= P))
    require(checks.within(length, 0, P) and fits.all(), "a prompt or a chunk runs past the end of prefill_token_ids")
    given = (
        each.contiguous()
        for each in (idx_mapping, query_start_loc, prefill_token_ids, prefill_len, num_computed_tokens)
    )
    _prefill[(len(idx_mapping),)](input_ids, next_prefill_tokens, *given, P, BLOCK=1024)
    return input_ids, next_prefill_tokens
