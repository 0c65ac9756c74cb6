"""A matmul of int8 activations with signed 4-bit weights, eight to a word."""

import torch
import triton
import triton.language as tl
from torch import nn

M = 9
N = 72
K = 512


class Model(nn.Module):
    def forward(self, x, x_scale, packed, w_scale):
        nibbles = ((packed[..., None] >> torch.arange(0, 32, 4, device=x.device)) & 15).flatten(1)
        weight = torch.where(nibbles < 8, nibbles, nibbles - 16).float() * w_scale[:, None]
        return ((x.float() * x_scale[:, None]) @ weight.T).half()


@triton.jit
def widen_nibbles(words):
    lanes = words & 0x0F0F0F0F
    return (lanes ^ 0x08080808) - 0x08080808


@triton.jit
def w4a8_kernel(
    X,
    XScale,
    Packed,
    WScale,
    Y,
    m,
    n,
    n_words,
    stride_x,
    stride_w,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BW: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    row_ok, col_ok = rows < m, cols < n
    acc = tl.zeros([BM, BN], tl.int32)
    for start in range(0, n_words, BW):
        ws = start + tl.arange(0, BW)
        w_mask = (ws[:, None] < n_words) & col_ok[None, :]
        x_mask = row_ok[:, None] & (ws[None, :] < n_words)
        words = tl.load(Packed + cols[None, :] * stride_w + ws[:, None], mask=w_mask, other=0)
        even = widen_nibbles(words)
        odd = widen_nibbles(words >> 4)
        x_ptrs = X + rows[:, None] * stride_x + ws[None, :] * 8
        for byte in tl.static_range(4):
            x_even = tl.load(x_ptrs + 2 * byte, mask=x_mask, other=0)
            x_odd = tl.load(x_ptrs + 2 * byte + 1, mask=x_mask, other=0)
            acc += tl.dot(x_even, (even >> (8 * byte)).to(tl.int8), out_dtype=tl.int32)
            acc += tl.dot(x_odd, (odd >> (8 * byte)).to(tl.int8), out_dtype=tl.int32)
    x_scale = tl.load(XScale + rows, mask=row_ok, other=0.0)
    w_scale = tl.load(WScale + cols, mask=col_ok, other=0.0)
    y = acc.to(tl.float32) * x_scale[:, None] * w_scale[None, :]
    tl.store(Y + rows[:, None] * n + cols[None, :], y.to(Y.dtype.element_ty), mask=row_ok[:, None] & col_ok[None, :])


class ModelNew(nn.Module):
    def forward(self, x, x_scale, packed, w_scale):
        m = len(x)
        n, n_words = packed.shape
        y = torch.empty(m, n, dtype=torch.float16, device=x.device)
        w4a8_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 32))](
            x, x_scale, packed, w_scale, y, m, n, n_words, x.stride(0), packed.stride(0), BM=16, BN=32, BW=32
        )
        return y


def get_inputs():
    levels = torch.randint(-7, 8, (N, K // 8, 8))
    packed = ((levels & 15) << torch.arange(0, 32, 4)).sum(-1).int()
    x = torch.randint(-127, 128, (M, K), dtype=torch.int8)
    return [x, 0.01 + 0.02 * torch.rand(M), packed, 0.005 + 0.01 * torch.rand(N)]


def get_init_inputs():
    return []
