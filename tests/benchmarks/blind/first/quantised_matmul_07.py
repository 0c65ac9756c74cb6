"""A linear layer that quantises its weights to 4 bits, block by block, and multiplies by the result."""

import torch
import triton
import triton.language as tl
from torch import nn

M = 18
N = 50
K = 96
BLOCK = 32


class Model(nn.Module):
    def forward(self, x, weight):
        blocks = weight.float().reshape(-1, BLOCK)
        absmax = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-8)
        levels = (blocks * 7 / absmax + 0.5).floor()
        return (x.float() @ (levels * absmax / 7).view(weight.shape).T).to(x.dtype)


@triton.jit
def quantise_kernel(W, Packed, AbsMax, n_blocks, SIZE: tl.constexpr, PER_PROGRAM: tl.constexpr):
    blocks = tl.program_id(0) * PER_PROGRAM + tl.arange(0, PER_PROGRAM)
    pairs = blocks[:, None] * (SIZE // 2) + tl.arange(0, SIZE // 2)[None, :]
    live = blocks[:, None] < n_blocks
    first = tl.load(W + 2 * pairs, mask=live, other=0.0).to(tl.float32)
    second = tl.load(W + 2 * pairs + 1, mask=live, other=0.0).to(tl.float32)
    absmax = tl.maximum(tl.max(tl.maximum(tl.abs(first), tl.abs(second)), 1), 1e-8)
    tl.store(AbsMax + blocks, absmax)
    low = tl.floor(first * 7 / absmax[:, None] + 0.5).to(tl.int32) + 8
    high = tl.floor(second * 7 / absmax[:, None] + 0.5).to(tl.int32) + 8
    tl.store(Packed + pairs, (low | (high << 4)).to(tl.uint8), mask=live)


@triton.jit
def matmul_4bit_kernel(X, Packed, AbsMax, Y, m, n, k, SIZE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros([BM, BN], tl.float32)
    for start in range(0, k, SIZE):
        ks = start + tl.arange(0, SIZE)
        x = tl.load(X + rows[:, None] * k + ks[None, :], mask=row_ok, other=0.0)
        byte = tl.load(Packed + (cols[None, :] * k + ks[:, None]) // 2, mask=col_ok, other=0).to(tl.int32)
        levels = ((byte >> (ks[:, None] % 2 * 4)) & 15) - 8
        absmax = tl.load(AbsMax + (cols[None, :] * k + start) // SIZE, mask=col_ok, other=0.0)
        acc += tl.dot(x, levels.to(x.dtype)) * (absmax / 7)
    tl.store(Y + rows[:, None] * n + cols[None, :], acc.to(Y.dtype.element_ty), mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, x, weight):
        x, weight = x.contiguous(), weight.contiguous()
        (m, k), n = x.shape, len(weight)
        assert k % BLOCK == 0
        n_blocks = n * k // BLOCK
        packed = torch.empty(n * k // 2, dtype=torch.uint8, device=x.device)
        absmax = torch.empty(n_blocks, dtype=torch.float32, device=x.device)
        quantise_kernel[(triton.cdiv(n_blocks, 8),)](weight, packed, absmax, n_blocks, SIZE=BLOCK, PER_PROGRAM=8)
        y = torch.empty(m, n, dtype=x.dtype, device=x.device)
        matmul_4bit_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 32))](
            x, packed, absmax, y, m, n, k, SIZE=BLOCK, BM=16, BN=32
        )
        return y


def get_inputs():
    return [torch.randn(M, K).half(), (torch.randn(N, K) * K**-0.5).half()]


def get_init_inputs():
    return []
