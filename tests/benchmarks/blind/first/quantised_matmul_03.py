"""A split-K int8 matmul with block scales, for small batches."""

import torch
import triton
import triton.language as tl
from torch import nn

M = 7
N = 96
K = 320
BLOCK = 32


class Model(nn.Module):
    def forward(self, a, b, a_scale, b_scale):
        a = a.float() * a_scale.repeat_interleave(BLOCK, 1)
        b = b.float() * b_scale.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        return (a @ b.T).bfloat16()


@triton.jit
def blockscale_kernel(
    A,
    B,
    AScale,
    BScale,
    Partial,
    m,
    n,
    k,
    split_size,
    stride_as,
    stride_bs,
    BM: tl.constexpr,
    BN: tl.constexpr,
    GROUP: tl.constexpr,
):
    split = tl.program_id(2)
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    row_ok, col_ok = rows < m, cols < n
    begin = split * split_size
    ks = begin + tl.arange(0, GROUP)
    a_ptrs = A + rows[:, None] * k + ks[None, :]
    b_ptrs = B + cols[None, :] * k + ks[:, None]
    as_ptrs = AScale + rows * stride_as + begin // GROUP
    bs_ptrs = BScale + (cols // GROUP) * stride_bs + begin // GROUP
    acc = tl.zeros([BM, BN], tl.float32)
    for _ in range(tl.cdiv(tl.minimum(split_size, k - begin), GROUP)):
        a = tl.load(a_ptrs, mask=row_ok[:, None], other=0)
        b = tl.load(b_ptrs, mask=col_ok[None, :], other=0)
        a_scale = tl.load(as_ptrs, mask=row_ok, other=0.0)
        b_scale = tl.load(bs_ptrs, mask=col_ok, other=0.0)
        acc += tl.dot(a, b, out_dtype=tl.int32).to(tl.float32) * a_scale[:, None] * b_scale[None, :]
        a_ptrs += GROUP
        b_ptrs += GROUP
        as_ptrs += 1
        bs_ptrs += 1
    tl.store(Partial + (split * m + rows[:, None]) * n + cols[None, :], acc, mask=row_ok[:, None] & col_ok[None, :])


@triton.jit
def sum_splits_kernel(Partial, C, size, SPLITS: tl.constexpr, WIDTH: tl.constexpr):
    offs = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    parts = tl.load(
        Partial + tl.arange(0, SPLITS)[:, None] * size + offs[None, :], mask=offs[None, :] < size, other=0.0
    )
    tl.store(C + offs, tl.sum(parts, 0).to(C.dtype.element_ty), mask=offs < size)


class ModelNew(nn.Module):
    def forward(self, a, b, a_scale, b_scale):
        a_scale, b_scale = a_scale.contiguous(), b_scale.contiguous()
        m, k = a.shape
        n = len(b)
        assert k % BLOCK == 0
        splits = 4 if m <= 8 else 1
        split_size = triton.cdiv(k, splits)
        partial = torch.empty(splits, m, n, dtype=torch.float32, device=a.device)
        c = torch.empty(m, n, dtype=torch.bfloat16, device=a.device)
        blockscale_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 32), splits)](
            a,
            b,
            a_scale,
            b_scale,
            partial,
            m,
            n,
            k,
            split_size,
            a_scale.stride(0),
            b_scale.stride(0),
            BM=16,
            BN=32,
            GROUP=BLOCK,
        )
        sum_splits_kernel[(triton.cdiv(m * n, 256),)](partial, c, m * n, SPLITS=splits, WIDTH=256)
        return c


def get_inputs():
    a, b = (torch.randint(-127, 128, (rows, K), dtype=torch.int8) for rows in (M, N))
    return [a, b, 0.01 + 0.02 * torch.rand(M, K // BLOCK), 0.001 + 0.002 * torch.rand(N // BLOCK, K // BLOCK)]


def get_init_inputs():
    return []
