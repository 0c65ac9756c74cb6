"""One program for each entry and group copies one row, as far as it is used."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.append_block_ids_kernel import copy_range
from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _gather(
    mapping_ptr: tl.tensor,
    source_ptr: tl.tensor,
    destination_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    Q: tl.tensor,
    rows: tl.tensor,
    MB: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    b, g = tl.program_id(0), tl.program_id(1).to(tl.int64)
    row = g * Q + tl.load(mapping_ptr + b)
    copy_range(destination_ptr + (g * rows + b) * MB, source_ptr + row * MB, tl.load(counts_ptr + row), BLOCK)


def gather_block_tables_kernel(idx_mapping: Tensor, source: Tensor, destination: Tensor, num_blocks: Tensor) -> Tensor:
    (G, Q, MB), R, rows = source.shape, len(idx_mapping), destination.shape[1]
    checks.contiguous(destination=destination)
    require(
        destination.shape == (G, rows, MB) and rows >= R, "the destination needs a row like the source's for each entry"
    )
    require(checks.within(idx_mapping, 0, Q - 1), "idx_mapping names a request that does not exist")
    require(
        num_blocks.shape == (G, Q) and checks.within(num_blocks, 0, MB), "each row needs a count from 0 to its length"
    )
    _gather[R, G](
        idx_mapping.contiguous(), source.contiguous(), destination, num_blocks.contiguous(), Q, rows, MB, BLOCK=1024
    )
    return destination
