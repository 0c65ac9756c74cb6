"""An int8 matmul with a scale for each group of a row of A and for each square block of B."""

import torch
import triton
import triton.language as tl
from torch import nn

M = 44
N = 64
K = 160
BLOCK = 32


class Model(nn.Module):
    def forward(self, a, b, scale_a, scale_b, bias):
        a = a.float() * scale_a.repeat_interleave(BLOCK, 1)
        b = b.float() * scale_b.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        return (a @ b + bias.float()).to(bias.dtype)


@triton.jit
def load_row_scales(Scale, rows, group, m, n_groups):
    return tl.load(Scale + rows * n_groups + group, mask=rows < m, other=0.0)


@triton.jit
def scaled_mm_kernel(
    A,
    B,
    ScaleA,
    ScaleB,
    Bias,
    C,
    m,
    n,
    k,
    stride_am,
    stride_ak,
    stride_bk,
    stride_bn,
    stride_sk,
    stride_sn,
    BM: tl.constexpr,
    TILE: tl.constexpr,
    SWIZZLE: tl.constexpr,
):
    pid = tl.program_id(0)
    width = SWIZZLE * tl.cdiv(n, TILE)
    first_m = pid // width * SWIZZLE
    height = tl.minimum(tl.cdiv(m, BM) - first_m, SWIZZLE)
    pid_m = first_m + pid % width % height
    pid_n = pid % width // height
    rows = pid_m * BM + tl.arange(0, BM)
    cols = pid_n * TILE + tl.arange(0, TILE)
    n_groups = k // TILE
    acc = tl.zeros([BM, TILE], tl.float32)
    for group in range(n_groups):
        ks = group * TILE + tl.arange(0, TILE)
        a = tl.load(A + rows[:, None] * stride_am + ks[None, :] * stride_ak, mask=rows[:, None] < m, other=0)
        b = tl.load(B + ks[:, None] * stride_bk + cols[None, :] * stride_bn)
        row_scale = load_row_scales(ScaleA, rows, group, m, n_groups)
        tile_scale = tl.load(ScaleB + group * stride_sk + pid_n * stride_sn)
        acc += tl.dot(a, b, out_dtype=tl.int32).to(tl.float32) * (row_scale * tile_scale)[:, None]
    acc += tl.load(Bias + cols).to(tl.float32)[None, :]
    tl.store(C + rows[:, None] * n + cols[None, :], acc.to(C.dtype.element_ty), mask=rows[:, None] < m)


class ModelNew(nn.Module):
    def forward(self, a, b, scale_a, scale_b, bias):
        m, k = a.shape
        n = b.shape[1]
        assert k % BLOCK == 0 and n % BLOCK == 0
        c = torch.empty(m, n, dtype=bias.dtype, device=a.device)
        scaled_mm_kernel[(triton.cdiv(m, 16) * (n // BLOCK),)](
            a,
            b,
            scale_a,
            scale_b,
            bias,
            c,
            m,
            n,
            k,
            *a.stride(),
            *b.stride(),
            *scale_b.stride(),
            BM=16,
            TILE=BLOCK,
            SWIZZLE=2,
        )
        return c


def get_inputs():
    return [
        torch.randint(-127, 128, (M, K), dtype=torch.int8),
        torch.randint(-127, 128, (N, K), dtype=torch.int8).T,
        (0.01 + 0.02 * torch.rand(K // BLOCK, M)).T,
        (0.001 + 0.002 * torch.rand(N // BLOCK, K // BLOCK)).T,
        torch.randn(N).bfloat16(),
    ]


def get_init_inputs():
    return []
