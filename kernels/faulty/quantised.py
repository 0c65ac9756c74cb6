"""Quantisation and low-bit matmuls. Each is a copy of a kernel of the catalog, with one fault."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.fp8_block_matmul import BLOCK, block_product, fp8_block_matmul
from kernelscope.kernels.int4_matmul import dequantise, int4_matmul
from kernelscope.kernels.linear import load_rows, own_tile, store_tile
from kernelscope.kernels.per_token_quant import per_token_quant, row_scale

Tensor = torch.Tensor


@triton.jit
def _stale_block_scale(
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
        b_scale = tl.load(b_scales_ptr + columns // BLOCK * blocks, columns < N, 0.0)  # The fault: it lacks + block.
        total += product * a_scale[:, None] * b_scale[None, :]
    store_tile(y_ptr, total, rows, columns, M, N)


def stale_block_scale(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, out_dtype: torch.dtype) -> Tensor:
    return fp8_block_matmul(a, b, a_scales, b_scales, out_dtype, kernel=_stale_block_scale)


@triton.jit
def _swapped_nibbles(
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
        x = load_rows(x_ptr, rows, start + tl.arange(0, BLOCK_K), M, K)
        packed = load_rows(packed_ptr, columns, start // 2 + tl.arange(0, BLOCK_K // 2), N, tl.cdiv(K, 2))
        codes = tl.interleave(packed >> 4, packed & 15)  # The fault: the low nibble comes first.
        weight = dequantise(codes, scales_ptr, zeros_ptr, columns, start, K, N, GROUP, BLOCK_K)
        total = tl.dot(x, tl.trans(weight.to(x.dtype)), total, input_precision="ieee")
    store_tile(y_ptr, total, rows, columns, M, N)


def swapped_nibbles(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, group_size: int) -> Tensor:
    return int4_matmul(x, packed, scales, zeros, group_size, kernel=_swapped_nibbles)


@triton.jit
def _truncating_quant(
    x_ptr: tl.tensor,
    q_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    D: tl.tensor,
    FP8: tl.constexpr,
    LIMIT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    scale = row_scale(x_ptr + row * D, D, LIMIT, BLOCK)
    tl.store(scales_ptr + row, scale)
    inverse = 1 / scale
    for start in range(0, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        scaled = tl.load(x_ptr + row * D + at, at < D, 0.0).to(tl.float32) * inverse
        q = tl.clamp(scaled, -LIMIT, LIMIT).to(q_ptr.dtype.element_ty)  # The fault: a cast to int8 does not round.
        tl.store(q_ptr + row * D + at, q, at < D)


def truncating_quant(x: Tensor, fp8: bool) -> tuple[Tensor, Tensor]:
    return per_token_quant(x, fp8, kernel=_truncating_quant)
