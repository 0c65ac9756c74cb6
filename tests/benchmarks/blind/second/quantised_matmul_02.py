"""Split-K int8 product with block scales on both operands."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 20
IN_DIM = 256
OUT_DIM = 64
GROUP = 32
SPLITS = 2


class Model(nn.Module):
    def forward(self, a, b, a_scales, b_scales):
        a = a.float() * a_scales.repeat_interleave(GROUP, 1)
        b = b.float() * b_scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
        return (a @ b.T).to(torch.bfloat16)


@triton.jit
def block_scaled_kernel(
    A,
    B,
    AScales,
    BScales,
    Part,
    M,
    N,
    K,
    stride_as,
    stride_bs,
    G: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    split = tl.program_id(2)
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_ok = rows[:, None] < M
    col_ok = cols[None, :] < N
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    tiles = tl.cdiv(K, G)
    per_split = tl.cdiv(tiles, tl.num_programs(2))
    first = split * per_split
    depth = first * G + tl.arange(0, G)
    a_ptrs = A + rows[:, None] * K + depth[None, :]
    b_ptrs = B + cols[None, :] * K + depth[:, None]
    for tile in range(tl.minimum(per_split, tiles - first)):
        a = tl.load(a_ptrs, mask=row_ok, other=0)
        b = tl.load(b_ptrs, mask=col_ok, other=0)
        a_scale = tl.load(AScales + rows[:, None] * stride_as + tile, mask=row_ok, other=0.0)
        b_scale = tl.load(BScales + (cols[None, :] // G) * stride_bs + tile, mask=col_ok, other=0.0)
        acc += tl.dot(a, b).to(tl.float32) * a_scale * b_scale
        a_ptrs += G
        b_ptrs += G
    tl.store(Part + (split * M + rows[:, None]) * N + cols[None, :], acc, mask=row_ok & col_ok)


@triton.jit
def reduce_kernel(Part, Out, size, S: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    parts = tl.load(Part + tl.arange(0, S)[:, None] * size + offsets[None, :], mask=offsets[None, :] < size, other=0.0)
    tl.store(Out + offsets, tl.sum(parts, 0).to(Out.dtype.element_ty), mask=offsets < size)


class ModelNew(nn.Module):
    def forward(self, a, b, a_scales, b_scales):
        a, b, a_scales, b_scales = (t.contiguous() for t in (a, b, a_scales, b_scales))
        (m, k), n = a.shape, len(b)
        assert k % GROUP == 0
        part = a.new_empty(SPLITS, m, n, dtype=torch.float32)
        out = a.new_empty(m, n, dtype=torch.bfloat16)
        grid = (triton.cdiv(m, 16), triton.cdiv(n, 32), SPLITS)
        strides = (a_scales.stride(0), b_scales.stride(0))
        block_scaled_kernel[grid](a, b, a_scales, b_scales, part, m, n, k, *strides, GROUP, 16, 32)
        reduce_kernel[(triton.cdiv(m * n, 512),)](part, out, m * n, SPLITS, 512)
        return out


def get_inputs():
    a = torch.randint(-127, 128, (ROWS, IN_DIM), dtype=torch.int8)
    b = torch.randint(-127, 128, (OUT_DIM, IN_DIM), dtype=torch.int8)
    b_scales = 0.001 + 0.002 * torch.rand(OUT_DIM // GROUP, IN_DIM // GROUP)
    return [a, b, 0.01 + 0.02 * torch.rand(ROWS, IN_DIM // GROUP), b_scales]


def get_init_inputs():
    return []
