"""Split-K product of half-precision activations and packed signed 4-bit weights."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 8
IN_DIM = 256
OUT_DIM = 64
SPLITS = 2


class Model(nn.Module):
    def forward(self, x, packed, scales):
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).float() - 8
        return (x.float() @ (codes * scales[:, None]).T).to(x.dtype)


@triton.jit
def w4_split_kernel(
    X,
    W,
    Scales,
    Part,
    M,
    N,
    K,
    split_size,
    stride_x,
    stride_w,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    split = tl.program_id(2)
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_ok = rows[:, None] < M
    col_ok = cols[None, :] < N
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    first = split * split_size
    for step in range(0, split_size, BLOCK_K):
        index = first + step + tl.arange(0, BLOCK_K)
        in_k = index < K
        x_ptrs = X + rows[:, None] * stride_x + 2 * index[None, :]
        even = tl.load(x_ptrs, mask=row_ok & in_k[None, :], other=0.0)
        odd = tl.load(x_ptrs + 1, mask=row_ok & in_k[None, :], other=0.0)
        packed = tl.load(W + cols[None, :] * stride_w + index[:, None], mask=col_ok & in_k[:, None], other=0)
        low = (packed & 15).to(tl.float16) - 8
        high = (packed >> 4).to(tl.float16) - 8
        acc = tl.dot(even, low, acc)
        acc = tl.dot(odd, high, acc)
    acc *= tl.load(Scales + cols[None, :], mask=col_ok, other=0.0)
    tl.store(Part + (split * M + rows[:, None]) * N + cols[None, :], acc, mask=row_ok & col_ok)


@triton.jit
def reduce_kernel(Part, Out, size, S: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    parts = tl.load(Part + tl.arange(0, S)[:, None] * size + offsets[None, :], mask=offsets[None, :] < size, other=0.0)
    tl.store(Out + offsets, tl.sum(parts, 0).to(Out.dtype.element_ty), mask=offsets < size)


class ModelNew(nn.Module):
    def forward(self, x, packed, scales):
        x, packed = x.contiguous(), packed.contiguous()
        m, n = len(x), len(packed)
        k = x.shape[1]
        split_size = triton.cdiv(k, SPLITS * 32) * 32
        part = x.new_empty(SPLITS, m, n, dtype=torch.float32)
        out = x.new_empty(m, n)
        grid = (triton.cdiv(m, 16), triton.cdiv(n, 32), SPLITS)
        w4_split_kernel[grid](x, packed, scales, part, m, n, k, split_size, x.stride(0), packed.stride(0), 16, 32, 32)
        reduce_kernel[(triton.cdiv(m * n, 256),)](part, out, m * n, SPLITS, 256)
        return out


def get_inputs():
    packed = torch.randint(0, 256, (OUT_DIM, IN_DIM // 2), dtype=torch.uint8)
    return [torch.randn(ROWS, IN_DIM, dtype=torch.float16), packed, 0.01 + 0.01 * torch.rand(OUT_DIM)]


def get_init_inputs():
    return []
