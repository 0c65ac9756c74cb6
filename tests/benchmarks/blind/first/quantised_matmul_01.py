"""A matmul with 4-bit weights, which have a scale and a zero point for each group."""

import torch
import triton
import triton.language as tl
from torch import nn

M = 24
N = 80
K = 192
GROUP_SIZE = 32


class Model(nn.Module):
    def forward(self, x, qweight, scales, qzeros):
        shifts = torch.arange(0, 32, 4, device=x.device)
        levels, zeros = (((t[..., None] >> shifts) & 15).flatten(1) for t in (qweight, qzeros))
        group = len(levels) // len(scales)
        weight = (levels - zeros.repeat_interleave(group, 0)) * scales.float().repeat_interleave(group, 0)
        return (x.float() @ weight).to(x.dtype)


@triton.jit
def w4a16_kernel(
    X,
    QWeight,
    Scales,
    QZeros,
    Y,
    m,
    n,
    k,
    group_size,
    stride_xm,
    stride_xk,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    col_ok = cols < n
    words = cols // 8
    shifts = (cols % 8) * 4
    acc = tl.zeros([BM, BN], tl.float32)
    for start in range(0, k, BK):
        ks = start + tl.arange(0, BK)
        x_mask = (rows[:, None] < m) & (ks[None, :] < k)
        x = tl.load(X + rows[:, None] * stride_xm + ks[None, :] * stride_xk, mask=x_mask, other=0.0)
        w_mask = (ks[:, None] < k) & col_ok[None, :]
        packed = tl.load(QWeight + ks[:, None] * (n // 8) + words[None, :], mask=w_mask, other=0)
        levels = (packed >> shifts[None, :]) & 15
        group = start // group_size
        scale = tl.load(Scales + group * n + cols, mask=col_ok, other=0.0)
        zero = (tl.load(QZeros + group * (n // 8) + words, mask=col_ok, other=0) >> shifts) & 15
        w = (levels - zero[None, :]).to(x.dtype) * scale[None, :]
        acc += tl.dot(x, w)
    y_mask = (rows[:, None] < m) & col_ok[None, :]
    tl.store(Y + rows[:, None] * n + cols[None, :], acc.to(Y.dtype.element_ty), mask=y_mask)


def pick_tiles(m):
    if m <= 32:
        block_m, block_n, block_k = 32, 32, 64
    elif m <= 64:
        block_m, block_n, block_k = 64, 64, 32
    else:
        block_m, block_n, block_k = 128, 64, 32
    return block_m, block_n, block_k


class ModelNew(nn.Module):
    def forward(self, x, qweight, scales, qzeros):
        m, k = x.shape
        n = scales.shape[1]
        group_size = k // len(scales)
        bm, bn, bk = pick_tiles(m)
        y = torch.empty(m, n, dtype=x.dtype, device=x.device)
        w4a16_kernel[(triton.cdiv(m, bm), triton.cdiv(n, bn))](
            x, qweight, scales.contiguous(), qzeros, y, m, n, k, group_size, *x.stride(), BM=bm, BN=bn, BK=bk
        )
        return y


def pack(levels):
    return (levels.view(len(levels), -1, 8) << torch.arange(0, 32, 4)).sum(-1).int()


def get_inputs():
    groups = K // GROUP_SIZE
    scales = (0.01 + 0.01 * torch.rand(groups, N)).half()
    return [
        torch.randn(M, K).half(),
        pack(torch.randint(0, 16, (K, N))),
        scales,
        pack(torch.randint(6, 10, (groups, N))),
    ]


def get_init_inputs():
    return []
