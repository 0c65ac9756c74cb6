"""y = a @ bᵀ in fp8, with a scale for each 1×128 block of a and each 128×128 block of b.

A program owns a tile of y. Each step along K covers one block, so that its product can be scaled as a whole.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require
from kernelscope.kernels.linear import load_rows, own_tile, store_tile

Tensor = torch.Tensor
BLOCK = tl.constexpr(128)


@triton.jit
def block_product(a: tl.tensor, b: tl.tensor, UPCAST: tl.constexpr) -> tl.tensor:
    """Returns a @ bᵀ from a fresh accumulator, since an H100's fp8 tensor cores keep only about 14 bits of a sum."""
    if UPCAST:  # fp16 holds every e4m3 value, and its tensor cores accumulate in fp32.
        a, b = a.to(tl.float16), b.to(tl.float16)
    return tl.dot(a, tl.trans(b))


@triton.jit
def _fp8_block_matmul(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    a_scales_ptr: tl.tensor,
    b_scales_ptr: tl.tensor,
    y_ptr: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    UPCAST: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    rows, columns = own_tile(M, BLOCK_M, BLOCK_N)
    blocks = tl.cdiv(K, BLOCK)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for block in range(blocks):
        ks = block * BLOCK + tl.arange(0, BLOCK)
        product = block_product(load_rows(a_ptr, rows, ks, M, K), load_rows(b_ptr, columns, ks, N, K), UPCAST)
        a_scale = tl.load(a_scales_ptr + rows * blocks + block, rows < M, 0.0)
        b_scale = tl.load(b_scales_ptr + columns // BLOCK * blocks + block, columns < N, 0.0)
        total += product * a_scale[:, None] * b_scale[None, :]
    store_tile(y_ptr, total, rows, columns, M, N)


def fp8_block_matmul(
    a: Tensor,
    b: Tensor,
    a_scales: Tensor,
    b_scales: Tensor,
    out_dtype: torch.dtype = torch.bfloat16,
    *,
    kernel: Any = _fp8_block_matmul,
) -> Tensor:
    """Takes a as [M, K] and b as [N, K]. The last block along K or N may be partial."""
    require(a.dtype == b.dtype == torch.float8_e4m3fn, "a and b must be float8_e4m3fn")
    require(a.dim() == b.dim() == 2 and a.shape[1] == b.shape[1], "a and b must be matrices with an equal K")
    (M, K), N = a.shape, len(b)
    k_blocks, n_blocks = triton.cdiv(K, BLOCK.value), triton.cdiv(N, BLOCK.value)
    require(a_scales.shape == (M, k_blocks), f"a_scales must be {[M, k_blocks]}, one for each 1×128 block")
    require(b_scales.shape == (n_blocks, k_blocks), f"b_scales must be {[n_blocks, k_blocks]}, one for each block")
    y = a.new_empty(M, N, dtype=out_dtype)
    # With few rows only b's bandwidth counts, so tiles are narrow.
    block_m, block_n = (16, 32) if M <= 16 else (64, 128)
    kernel[(triton.cdiv(M, block_m) * triton.cdiv(N, block_n),)](
        *(each.contiguous() for each in (a, b, a_scales, b_scales)),
        y,
        M,
        K,
        N,
        UPCAST=out_dtype.itemsize > 2,
        BLOCK_M=block_m,
        BLOCK_N=block_n,
    )
    return y
