"""One program for each entry and group copies one row, as far as it is used."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.append_block_ids_kernel import copy_range
from kernelscope.kernels.checks import require

Tensor = torch.Tensor
_BAD_REQUEST, _BAD_COUNT = tl.constexpr(1), tl.constexpr(2)


@triton.jit
def _any_outside(values_ptr: tl.tensor, count: tl.tensor, high: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    outside = tl.zeros((BLOCK,), tl.int32)
    for start in range(0, count, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(values_ptr + at, at < count, 0)
        outside |= ((at < count) & ((values < 0) | (values > high))).to(tl.int32)
    return tl.max(outside)


@triton.jit
def _validate(
    mapping_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    faults_ptr: tl.tensor,
    R: tl.tensor,
    G: tl.tensor,
    Q: tl.tensor,
    MB: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    bad_request, bad_count = _any_outside(mapping_ptr, R, Q - 1, BLOCK), _any_outside(counts_ptr, G * Q, MB, BLOCK)
    tl.store(faults_ptr, bad_request * _BAD_REQUEST + bad_count * _BAD_COUNT)


@triton.jit
def _gather(
    mapping_ptr: tl.tensor,
    source_ptr: tl.tensor,
    destination_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    faults_ptr: tl.tensor,
    Q: tl.tensor,
    rows: tl.tensor,
    MB: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    b, g = tl.program_id(0), tl.program_id(1).to(tl.int64)
    row = g * Q + tl.load(mapping_ptr + b)
    count = tl.load(counts_ptr + row, tl.load(faults_ptr) == 0, 0)  # A call that is refused copies nothing.
    copy_range(destination_ptr + (g * rows + b) * MB, source_ptr + row * MB, count, BLOCK)


def gather_block_tables_kernel(idx_mapping: Tensor, source: Tensor, destination: Tensor, num_blocks: Tensor) -> Tensor:
    (G, Q, MB), R, rows = source.shape, len(idx_mapping), destination.shape[1]
    checks.contiguous(destination=destination)
    require(
        destination.shape == (G, rows, MB) and rows >= R, "the destination needs a row like the source's for each entry"
    )
    require(num_blocks.shape == (G, Q), "each row needs a count from 0 to its length")
    mapping, counts, faults = idx_mapping.contiguous(), num_blocks.contiguous(), source.new_empty((), dtype=torch.int32)
    _validate[(1,)](mapping, counts, faults, R, G, Q, MB, BLOCK=4096, num_warps=16)
    fetch_faults = checks.fetch_later(faults)
    _gather[R, G](mapping, source.contiguous(), destination, counts, faults, Q, rows, MB, BLOCK=1024)
    found = int(fetch_faults())
    require(not found & _BAD_REQUEST.value, "idx_mapping names a request that does not exist")
    require(not found & _BAD_COUNT.value, "each row needs a count from 0 to its length")
    return destination
