"""Int8 product with per-token-group activation scales and block weight scales."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 40
IN_DIM = 192
OUT_DIM = 64
GROUP = 32


class Model(nn.Module):
    def forward(self, a, b, a_scales, b_scales):
        a = a.float() * a_scales.repeat_interleave(GROUP, 1)
        b = b.float() * b_scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
        return (a @ b.T).to(torch.bfloat16)


@triton.jit
def w8a8_kernel(
    A,
    B,
    AScales,
    BScales,
    Out,
    M,
    N,
    K,
    stride_am,
    stride_bn,
    stride_asm,
    stride_ask,
    stride_bsn,
    stride_bsk,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_ok = rows[:, None] < M
    col_ok = cols[None, :] < N
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    lanes = tl.arange(0, BLOCK_K)
    a_ptrs = A + rows[:, None] * stride_am + lanes[None, :]
    b_ptrs = B + cols[None, :] * stride_bn + lanes[:, None]
    as_ptrs = AScales + rows[:, None] * stride_asm
    bs_ptrs = BScales + (cols[None, :] // BLOCK_K) * stride_bsn
    for start in range(0, K, BLOCK_K):
        a = tl.load(a_ptrs, mask=row_ok & (lanes[None, :] < K - start), other=0)
        b = tl.load(b_ptrs, mask=col_ok & (lanes[:, None] < K - start), other=0)
        a_scale = tl.load(as_ptrs, mask=row_ok, other=0.0)
        b_scale = tl.load(bs_ptrs, mask=col_ok, other=0.0)
        acc += tl.dot(a, b).to(tl.float32) * (a_scale * b_scale)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K
        as_ptrs += stride_ask
        bs_ptrs += stride_bsk
    tl.store(Out + rows[:, None] * N + cols[None, :], acc.to(Out.dtype.element_ty), mask=row_ok & col_ok)


def w8a8_matmul(a, b, a_scales, b_scales, group_major=False):
    (m, k), n = a.shape, len(b)
    as_strides = a_scales.stride()
    if group_major:
        as_strides = as_strides[::-1]
    out = a.new_empty(m, n, dtype=torch.bfloat16)
    strides = (a.stride(0), b.stride(0), *as_strides, *b_scales.stride())
    grid = (triton.cdiv(m, 16), triton.cdiv(n, 32))
    w8a8_kernel[grid](a, b, a_scales, b_scales, out, m, n, k, *strides, 16, 32, GROUP)
    return out


class ModelNew(nn.Module):
    def forward(self, a, b, a_scales, b_scales):
        group_major = a_scales.stride(0) == 1
        return w8a8_matmul(a.contiguous(), b.contiguous(), a_scales, b_scales, group_major)


def get_inputs():
    a = torch.randint(-127, 128, (ROWS, IN_DIM), dtype=torch.int8)
    b = torch.randint(-127, 128, (OUT_DIM, IN_DIM), dtype=torch.int8)
    b_scales = 0.001 + 0.002 * torch.rand(OUT_DIM // GROUP, IN_DIM // GROUP)
    return [a, b, (0.01 + 0.02 * torch.rand(IN_DIM // GROUP, ROWS)).T, b_scales]


def get_init_inputs():
    return []
