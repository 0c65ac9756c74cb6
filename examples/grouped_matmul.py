"""A matmul with int8 weights and a scale for each group of rows. It has one fault, which docs/debugging.md follows."""

import torch
import triton
import triton.language as tl
from torch import nn

M = 24
N = 48
K = 192
GROUP = 32


class Model(nn.Module):
    def forward(self, x, codes, scales):
        weight = codes.float() * scales.float().repeat_interleave(GROUP, 0)
        return (x.float() @ weight).to(x.dtype)


@triton.jit
def matmul(x_ptr, codes_ptr, scales_ptr, y_ptr, m, n, k, group, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        ks = start + tl.arange(0, DEPTH)
        inside = (ks[:, None] < k) & (columns < n)
        x = tl.load(x_ptr + rows * k + ks[None, :], (rows < m) & (ks[None, :] < k), 0.0)
        codes = tl.load(codes_ptr + ks[:, None] * n + columns, inside, 0)
        groups = start // group
        scales = tl.load(scales_ptr + groups * n + columns, inside, 0.0)
        weight = codes.to(tl.float32) * scales.to(tl.float32)
        total += tl.dot(x.to(tl.float32), weight, input_precision="ieee")
    tl.store(y_ptr + rows * n + columns, total, (rows < m) & (columns < n))


class ModelNew(nn.Module):
    def forward(self, x, codes, scales):
        x, codes, scales = x.contiguous(), codes.contiguous(), scales.contiguous()
        (m, k), n = x.shape, codes.shape[1]
        y = x.new_empty(m, n)
        matmul[triton.cdiv(m, 16), triton.cdiv(n, 16)](x, codes, scales, y, m, n, k, GROUP, TILE=16, DEPTH=64)
        return y


def get_inputs():
    codes = torch.randint(-127, 128, (K, N), dtype=torch.int8)
    return [torch.randn(M, K).bfloat16(), codes, (torch.rand(K // GROUP, N) / 100).bfloat16()]
