"""A matmul with MX4 weights: 4-bit floats that share a power of two in each group of 32."""

import torch
import triton
import triton.language as tl
from torch import nn

M = 20
N = 56
K = 128


class Model(nn.Module):
    def forward(self, x, codes, exponents):
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=x.device)
        table = torch.cat([magnitudes, -magnitudes])
        nibbles = torch.stack([codes.long() & 15, (codes.long() >> 4) & 15], -1).flatten(1)
        scales = torch.exp2((exponents.long() % 256 - 127).float())
        return (x.float() @ (table[nibbles] * scales.repeat_interleave(32, 1)).T).to(x.dtype)


@triton.jit
def decode_e2m1(nibble):
    power = (nibble >> 1) & 3
    half = (nibble & 1).to(tl.float32) * 0.5
    magnitude = tl.where(power == 0, half, (1.0 + half) * tl.exp2((power - 1).to(tl.float32)))
    return tl.where((nibble & 8) != 0, -magnitude, magnitude)


@triton.jit
def mx4_matmul_kernel(
    X,
    Codes,
    Exponents,
    Y,
    m,
    n,
    k,
    stride_x,
    stride_codes,
    stride_exp,
    BM: tl.constexpr,
    BN: tl.constexpr,
    GROUP: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros([BM, BN], tl.float32)
    for group in range(k // GROUP):
        ks = group * GROUP + tl.arange(0, GROUP)
        x = tl.load(X + rows[:, None] * stride_x + ks[None, :], mask=row_ok, other=0.0)
        byte = tl.load(Codes + cols[None, :] * stride_codes + ks[:, None] // 2, mask=col_ok, other=0)
        nibble = (byte.to(tl.int32) >> (ks[:, None] % 2 * 4)) & 15
        shared = tl.load(Exponents + cols[None, :] * stride_exp + group, mask=col_ok, other=0)
        exponent = shared.to(tl.int16) - 127
        w = decode_e2m1(nibble) * tl.exp2(exponent.to(tl.float32))
        acc = tl.dot(x, w.to(x.dtype), acc)
    tl.store(Y + rows[:, None] * n + cols[None, :], acc.to(Y.dtype.element_ty), mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, x, codes, exponents):
        x = x.contiguous()
        m, k = x.shape
        n = len(codes)
        y = torch.empty(m, n, dtype=x.dtype, device=x.device)
        mx4_matmul_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 32))](
            x, codes, exponents, y, m, n, k, x.stride(0), codes.stride(0), exponents.stride(0), BM=16, BN=32, GROUP=32
        )
        return y


def get_inputs():
    codes = torch.randint(-128, 128, (N, K // 2), dtype=torch.int8)
    exponents = torch.randint(122, 129, (N, K // 32), dtype=torch.uint8).view(torch.int8)
    return [torch.randn(M, K).bfloat16(), codes, exponents]


def get_init_inputs():
    return []
