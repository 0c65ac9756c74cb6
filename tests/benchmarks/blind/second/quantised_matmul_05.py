"""Per-token quantisation of a padded batch, fused with an int8 weight product."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 32
REAL_ROWS = 27
IN_DIM = 96
OUT_DIM = 64


class Model(nn.Module):
    def forward(self, x, w, w_scales):
        values = x.float()
        peak = values.abs().amax(1, keepdim=True).clamp(min=1e-6)
        levels = torch.floor(values * 127 / peak + 0.5)
        return (levels @ w.float().T * (peak / 127) * w_scales).to(x.dtype)


@triton.jit
def dynamic_quant_kernel(
    X, W, WScales, Out, M, N, K, stride_x, stride_w, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_ok = rows[:, None] < M
    col_ok = cols[None, :] < N
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    lanes = tl.arange(0, BLOCK_K)
    x_ptrs = X + rows[:, None] * stride_x + lanes[None, :]
    w_ptrs = W + cols[None, :] * stride_w + lanes[:, None]
    peak = tl.zeros([BLOCK_M], tl.float32)
    for start in range(0, K, BLOCK_K):
        chunk = tl.load(x_ptrs + start, mask=row_ok & (start + lanes[None, :] < K), other=0.0)
        peak = tl.maximum(peak, tl.max(tl.abs(chunk.to(tl.float32)), 1))
    for start in range(0, K, BLOCK_K):
        x = tl.load(x_ptrs + start, mask=row_ok & (start + lanes[None, :] < K), other=0.0).to(tl.float32)
        levels = tl.floor(x * 127 / peak[:, None] + 0.5)
        w = tl.load(w_ptrs + start, mask=col_ok & (start + lanes[:, None] < K), other=0)
        acc = tl.dot(levels.to(tl.float16), w.to(tl.float16), acc)
    w_scales = tl.load(WScales + cols[None, :], mask=col_ok, other=0.0)
    acc = acc * (peak[:, None] / 127) * w_scales
    tl.store(Out + rows[:, None] * N + cols[None, :], acc.to(Out.dtype.element_ty), mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, x, w, w_scales):
        x, w = x.contiguous(), w.contiguous()
        (m, k), n = x.shape, len(w)
        out = x.new_empty(m, n)
        grid = (triton.cdiv(m, 16), triton.cdiv(n, 32))
        dynamic_quant_kernel[grid](x, w, w_scales, out, m, n, k, x.stride(0), w.stride(0), 16, 32, 32)
        return out


def get_inputs():
    x = nn.functional.pad(torch.randn(REAL_ROWS, IN_DIM, dtype=torch.float16), (0, 0, 0, ROWS - REAL_ROWS))
    w = torch.randint(-127, 128, (OUT_DIM, IN_DIM), dtype=torch.int8)
    return [x, w, 0.001 + 0.001 * torch.rand(OUT_DIM)]


def get_init_inputs():
    return []
