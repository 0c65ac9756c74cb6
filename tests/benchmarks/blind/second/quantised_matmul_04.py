"""An asymmetric 4-bit checkpoint, repacked for a GPTQ-layout kernel and multiplied."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 16
IN_DIM = 128
OUT_DIM = 64
GROUP = 32


class Model(nn.Module):
    def forward(self, x, codes, zeros, scales):
        w = (codes.float() - zeros.float().repeat_interleave(GROUP, 0)) * scales.float().repeat_interleave(GROUP, 0)
        return (x.float() @ w).to(x.dtype)


@triton.jit
def gptq_kernel(
    X,
    QWeight,
    QZeros,
    Scales,
    Out,
    M,
    N,
    K,
    stride_x,
    stride_qw,
    stride_qz,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_ok = rows[:, None] < M
    col_ok = cols[None, :] < N
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    zero_shifts = (cols[None, :] % 8) * 4
    for group in range(K // BLOCK_K):
        depth = group * BLOCK_K + tl.arange(0, BLOCK_K)
        x = tl.load(X + rows[:, None] * stride_x + depth[None, :], mask=row_ok, other=0.0)
        words = tl.load(QWeight + (depth[:, None] // 8) * stride_qw + cols[None, :], mask=col_ok, other=0)
        codes = (words >> (depth[:, None] % 8 * 4)) & 15
        zero_words = tl.load(QZeros + group * stride_qz + cols[None, :] // 8, mask=col_ok, other=0)
        zeros = ((zero_words >> zero_shifts) & 15) + 1
        scales = tl.load(Scales + group * N + cols[None, :], mask=col_ok, other=0.0)
        w = (codes - zeros).to(x.dtype) * scales
        acc = tl.dot(x, w, acc)
    tl.store(Out + rows[:, None] * N + cols[None, :], acc.to(Out.dtype.element_ty), mask=row_ok & col_ok)


def pack_nibbles(values):
    shifts = torch.arange(0, 32, 4, device=values.device)
    return ((values.long().unflatten(-1, (-1, 8)) & 15) << shifts).sum(-1).int()


class ModelNew(nn.Module):
    def forward(self, x, codes, zeros, scales):
        x, scales = x.contiguous(), scales.contiguous()
        qweight = pack_nibbles(codes.T).T.contiguous()
        qzeros = pack_nibbles(zeros - 1)
        (m, k), n = x.shape, codes.shape[1]
        out = x.new_empty(m, n)
        strides = (x.stride(0), qweight.stride(0), qzeros.stride(0))
        grid = (triton.cdiv(m, 16), triton.cdiv(n, 32))
        gptq_kernel[grid](x, qweight, qzeros, scales, out, m, n, k, *strides, 16, 32, GROUP)
        return out


def get_inputs():
    codes = torch.randint(0, 16, (IN_DIM, OUT_DIM), dtype=torch.int8)
    zeros = torch.randint(0, 16, (IN_DIM // GROUP, OUT_DIM), dtype=torch.int8)
    scales = (0.01 + 0.01 * torch.rand(IN_DIM // GROUP, OUT_DIM)).half()
    return [torch.randn(ROWS, IN_DIM, dtype=torch.float16), codes, zeros, scales]


def get_init_inputs():
    return []
