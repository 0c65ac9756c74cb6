"""Product of half-precision activations and a symmetric 4-bit GPTQ checkpoint."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 20
IN_DIM = 160
OUT_DIM = 64
GROUP = 32
MIDPOINT = 8


class Model(nn.Module):
    def forward(self, x, qweight, qzeros, scales):
        shifts = torch.arange(0, 32, 4, device=x.device)[:, None]
        codes = ((qweight[:, None] >> shifts) & 15).flatten(0, 1)
        w = (codes - MIDPOINT).float() * scales.float().repeat_interleave(GROUP, 0)
        return (x.float() @ w).to(x.dtype)


@triton.jit
def w4a16_kernel(
    X,
    W,
    Zeros,
    Scales,
    Out,
    M,
    N,
    K,
    midpoint,
    G: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_ok = rows[:, None] < M
    col_ok = cols[None, :] < N
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        k_mask = col_ok & (depth[:, None] < K)
        x = tl.load(X + rows[:, None] * K + depth[None, :], mask=row_ok & (depth[None, :] < K), other=0.0)
        words = tl.load(W + (depth[:, None] // 8) * N + cols[None, :], mask=k_mask, other=0)
        codes = (words >> (depth[:, None] % 8 * 4)) & 15
        groups = depth[:, None] // G
        if Zeros is not None:
            zero_words = tl.load(Zeros + groups * (N // 8) + cols[None, :] // 8, mask=k_mask, other=0)
            codes -= (zero_words >> (cols[None, :] % 8 * 4)) & 15
        else:
            codes -= midpoint
        scales = tl.load(Scales + groups * N + cols[None, :], mask=k_mask, other=0.0)
        acc = tl.dot(x, codes.to(x.dtype) * scales, acc)
    tl.store(Out + rows[:, None] * N + cols[None, :], acc.to(Out.dtype.element_ty), mask=row_ok & col_ok)


def w4a16_matmul(x, qweight, scales, zeros=None, midpoint=0):
    (m, k), n = x.shape, qweight.shape[1]
    out = x.new_empty(m, n)
    grid = (triton.cdiv(m, 16), triton.cdiv(n, 32))
    w4a16_kernel[grid](x, qweight, zeros, scales, out, m, n, k, midpoint, k // len(scales), 16, 32, 64)
    return out


class ModelNew(nn.Module):
    def forward(self, x, qweight, qzeros, scales):
        x, qweight, qzeros, scales = (t.contiguous() for t in (x, qweight, qzeros, scales))
        return w4a16_matmul(x, qweight, scales, zeros=qzeros, midpoint=MIDPOINT)


def get_inputs():
    qweight = torch.randint(-(2**31), 2**31, (IN_DIM // 8, OUT_DIM)).int()
    qzeros = torch.full((IN_DIM // GROUP, OUT_DIM // 8), 0x77777777, dtype=torch.int32)
    scales = (0.01 + 0.01 * torch.rand(IN_DIM // GROUP, OUT_DIM)).half()
    return [torch.randn(ROWS, IN_DIM, dtype=torch.float16), qweight, qzeros, scales]


def get_init_inputs():
    return []
