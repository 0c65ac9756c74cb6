"""y = x @ weightᵀ, with 4-bit weights. A program owns a tile of y, and dequantises as it walks along K."""

from typing import Any

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require
from kernelscope.kernels.linear import load_rows, own_tile, store_tile

Tensor = torch.Tensor


@triton.jit
def dequantise(
    codes: tl.tensor,
    scales_ptr: tl.tensor,
    zeros_ptr: tl.tensor,
    columns: tl.tensor,
    start: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """Returns the weights of a tile of codes that begins at `start` along K, in fp32."""
    # A tile that lies within one group needs only one scale and zero point for each column.
    groups = (start + tl.arange(0, 1 if GROUP % BLOCK_K == 0 else BLOCK_K)) // GROUP
    scales = load_rows(scales_ptr, columns, groups, N, tl.cdiv(K, GROUP))
    zeros = load_rows(zeros_ptr, columns, groups, N, tl.cdiv(K, GROUP))
    # Both are unsigned, so their difference would wrap around without the casts.
    return (codes.to(tl.float32) - zeros.to(tl.float32)) * scales.to(tl.float32)


@triton.jit
def _int4_matmul(
    x_ptr: tl.tensor,
    packed_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    zeros_ptr: tl.tensor,
    y_ptr: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    rows, columns = own_tile(M, BLOCK_M, BLOCK_N)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        # Past K the weights need not be 0, since x is.
        x = load_rows(x_ptr, rows, start + tl.arange(0, BLOCK_K), M, K)
        packed = load_rows(packed_ptr, columns, start // 2 + tl.arange(0, BLOCK_K // 2), N, tl.cdiv(K, 2))
        codes = tl.interleave(packed & 15, packed >> 4)
        weight = dequantise(codes, scales_ptr, zeros_ptr, columns, start, K, N, GROUP, BLOCK_K)
        total = tl.dot(x, tl.trans(weight.to(x.dtype)), total, input_precision="ieee")
    store_tile(y_ptr, total, rows, columns, M, N)


def int4_matmul(
    x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, group_size: int, *, kernel: Any = _int4_matmul
) -> Tensor:
    """Takes x as [M, K], and packed as [N, ⌈K / 2⌉] with each even k in the low nibble."""
    require(x.dim() == packed.dim() == 2, "x and packed must be matrices")
    require(packed.dtype == zeros.dtype == torch.uint8, "packed and zeros must be uint8")
    require(group_size > 0, "group_size must be at least 1")
    (M, K), N = x.shape, len(packed)
    require(packed.shape[1] == triton.cdiv(K, 2), f"packed must hold the {K} weights of a row two to a byte")
    groups = triton.cdiv(K, group_size)
    require(scales.shape == zeros.shape == (N, groups), f"scales and zeros must be {[N, groups]}, one for each group")
    y = x.new_empty(M, N)
    # With few rows only the weight's bandwidth counts, so tiles are narrow.
    block_m, block_n, block_k = (16, 32, 128) if M <= 16 else (64, 64, 64)
    kernel[(triton.cdiv(M, block_m) * triton.cdiv(N, block_n),)](
        *(each.contiguous() for each in (x, packed, scales, zeros)),
        y,
        M,
        K,
        N,
        GROUP=group_size,
        BLOCK_M=block_m,
        BLOCK_N=block_n,
        BLOCK_K=block_k,
    )
    return y
