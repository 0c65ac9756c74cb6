"""The mean of x, seen as [M, N, K], along N. One program sums all of N, in an order that does not depend on M."""

import math

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _mean(
    x_ptr: tl.tensor, y_ptr: tl.tensor, N: tl.tensor, K: tl.tensor, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
) -> None:
    tiles = tl.cdiv(K, BLOCK_K)
    m = (tl.program_id(0) // tiles).to(tl.int64)
    ks = tl.program_id(0) % tiles * BLOCK_K + tl.arange(0, BLOCK_K)
    total = tl.zeros((BLOCK_N, BLOCK_K), tl.float32)
    for start in range(0, N, BLOCK_N):
        ns = start + tl.arange(0, BLOCK_N)
        x = tl.load(x_ptr + (m * N + ns[:, None]) * K + ks[None, :], (ns[:, None] < N) & (ks[None, :] < K), 0)
        total += x.to(y_ptr.dtype.element_ty).to(tl.float32)  # The contract casts first.
    tl.store(y_ptr + m * K + ks, tl.sum(total, 0) / N, ks < K)


def mean_kernel(x: Tensor, dim: int, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    require(-x.dim() <= dim < x.dim(), f"x has no axis {dim}")
    before, N, after = x.shape[: dim % x.dim()], x.shape[dim], x.shape[dim % x.dim() + 1 :]
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.float32)
    shape = (*before, 1, *after) if keepdim else (*before, *after)
    y, K = x.new_empty(shape, dtype=dtype), math.prod(after)
    block_k = min(triton.next_power_of_2(K), 64)
    _mean[(math.prod(before) * triton.cdiv(K, block_k),)](
        x.contiguous(), y, N, K, BLOCK_N=1024 // block_k, BLOCK_K=block_k
    )
    return y
