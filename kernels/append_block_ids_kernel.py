"""One program for each entry and group. Entries have distinct requests, so no two programs touch one row."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def copy_range(target_ptr: tl.tensor, source_ptr: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    for start in range(0, count, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(target_ptr + at, tl.load(source_ptr + at, at < count), at < count)


@triton.jit
def _append(
    requests_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    new_ptr: tl.tensor,
    overwrite_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    tables_ptr: tl.tensor,
    R: tl.tensor,
    NN: tl.tensor,
    Q: tl.tensor,
    MB: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    b, g = tl.program_id(0), tl.program_id(1).to(tl.int64)
    row = g * Q + tl.load(requests_ptr + b)
    first = tl.load(starts_ptr + g * (R + 1) + b)
    count = tl.load(starts_ptr + g * (R + 1) + b + 1) - first
    at = tl.where(tl.load(overwrite_ptr + b), 0, tl.load(counts_ptr + row))
    copy_range(tables_ptr + row * MB + at, new_ptr + g * NN + first, count, BLOCK)
    tl.debug_barrier()  # Every thread must read the old count before one writes the new.
    tl.store(counts_ptr + row, at + count)


def append_block_ids_kernel(
    req_indices: Tensor,
    cu_num_new_blocks: Tensor,
    new_block_ids: Tensor,
    overwrite: Tensor,
    num_blocks: Tensor,
    tables: Tensor,
) -> Tensor:
    (G, Q, MB), R, NN = tables.shape, len(req_indices), new_block_ids.shape[1]
    checks.contiguous(tables=tables, num_blocks=num_blocks)
    require(len(new_block_ids) == G and num_blocks.shape == (G, Q), "each group needs a row of new ids, and Q counts")
    require(overwrite.shape == (R,), "each entry needs a value in overwrite")
    require(
        checks.within(req_indices, 0, Q - 1) and checks.distinct(req_indices), "requests must be distinct, and exist"
    )
    counts = cu_num_new_blocks.diff()
    require(counts.shape == (G, R) and (counts >= 0).all(), "cu_num_new_blocks must be [G, R + 1], and never decrease")
    require(checks.within(cu_num_new_blocks, 0, NN), "cu_num_new_blocks runs past the new ids")
    require(
        checks.within(num_blocks[:, req_indices] * ~overwrite, 0, MB - counts), "the new ids do not fit in their row"
    )
    given = (each.contiguous() for each in (req_indices, cu_num_new_blocks, new_block_ids, overwrite))
    _append[R, G](*given, num_blocks, tables, R, NN, Q, MB, BLOCK=1024)
    return tables
