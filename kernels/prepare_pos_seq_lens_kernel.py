"""One program for each entry of the batch, and one more that clears the unused lengths."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.prepare_prefill_inputs_kernel import own_entry

Tensor = torch.Tensor


@triton.jit
def _positions(
    mapping_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    computed_ptr: tl.tensor,
    pos_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    R: tl.tensor,
    Q: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    if tl.program_id(0) == R:
        for first in range(R, Q, BLOCK):
            unused = first + tl.arange(0, BLOCK)
            tl.store(lengths_ptr + unused, 0, unused < Q)
    else:
        slot, lo, hi = own_entry(mapping_ptr, starts_ptr)
        done = tl.load(computed_ptr + slot)
        tl.store(lengths_ptr + tl.program_id(0), done + hi - lo)  # Lengths go by entry, and not by slot.
        for start in range(0, hi - lo, BLOCK):
            at = start + tl.arange(0, BLOCK)
            tl.store(pos_ptr + lo + at, done + at, at < hi - lo)


def prepare_pos_seq_lens_kernel(
    idx_mapping: Tensor, query_start_loc: Tensor, num_computed_tokens: Tensor, pos: Tensor, seq_lens: Tensor
) -> tuple[Tensor, Tensor]:
    R, Q = len(idx_mapping), len(seq_lens)
    checks.contiguous(pos=pos, seq_lens=seq_lens)
    checks.batch(idx_mapping, query_start_loc, min(Q, len(num_computed_tokens)), len(pos))
    given = (each.contiguous() for each in (idx_mapping, query_start_loc, num_computed_tokens))
    _positions[(R + 1,)](*given, pos, seq_lens, R, Q, BLOCK=1024)
    return pos, seq_lens
