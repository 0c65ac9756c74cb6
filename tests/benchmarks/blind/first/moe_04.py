"""A grouped int8 expert projection of tokens that are sorted by expert."""

import torch
import triton
import triton.language as tl
from torch import nn

GROUP_SIZES = (21, 0, 9, 36)
HIDDEN = 96
OUT_DIM = 72


class Model(nn.Module):
    def forward(self, x, x_scale, weight, w_scale, bias, gates, offsets):
        experts = torch.repeat_interleave(offsets.diff().long())
        w = weight.float() * w_scale[..., None]
        y = torch.einsum("tk,tnk->tn", x.float() * x_scale[:, None], w[experts]) + bias.float()[experts]
        return (y * gates[:, None]).to(bias.dtype)


@triton.jit
def grouped_w8a8_kernel(
    X,
    XScale,
    W,
    WScale,
    Bias,
    Gates,
    Offsets,
    Y,
    N,
    K,
    HAS_BIAS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    expert = tl.program_id(0)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    col_ok = cols < N
    begin = tl.load(Offsets + expert)
    end = tl.load(Offsets + expert + 1)
    w_scale = tl.load(WScale + expert * N + cols, mask=col_ok, other=0.0)
    w_cols = W + (expert * N + cols[None, :]) * K
    for first in range(begin, end, BM):
        rows = first + tl.arange(0, BM)
        row_ok = rows < end
        acc = tl.zeros([BM, BN], tl.int32)
        for start in range(0, K, BK):
            ks = start + tl.arange(0, BK)
            x = tl.load(X + rows[:, None] * K + ks[None, :], mask=row_ok[:, None] & (ks[None, :] < K), other=0)
            w = tl.load(w_cols + ks[:, None], mask=col_ok[None, :] & (ks[:, None] < K), other=0)
            acc += tl.dot(x, w, out_dtype=tl.int32)
        x_scale = tl.load(XScale + rows, mask=row_ok, other=0.0)
        y = acc.to(tl.float32)
        if HAS_BIAS:
            y += tl.load(Bias + expert * N + cols, mask=col_ok, other=0.0).to(tl.float32)[None, :]
        y *= x_scale[:, None] * w_scale[None, :]
        y *= tl.load(Gates + rows, mask=row_ok, other=0.0)[:, None]
        tl.store(
            Y + rows[:, None] * N + cols[None, :], y.to(Y.dtype.element_ty), mask=row_ok[:, None] & col_ok[None, :]
        )


class ModelNew(nn.Module):
    def forward(self, x, x_scale, weight, w_scale, bias, gates, offsets):
        experts, n, k = weight.shape
        y = torch.empty(len(x), n, dtype=bias.dtype, device=x.device)
        grouped_w8a8_kernel[(experts, triton.cdiv(n, 32))](
            x,
            x_scale,
            weight,
            w_scale.contiguous(),
            bias.contiguous(),
            gates,
            offsets,
            y,
            n,
            k,
            HAS_BIAS=True,
            BM=16,
            BN=32,
            BK=32,
        )
        return y


def quantise(x):
    scale = x.abs().amax(-1) / 127
    return (x / scale[..., None]).round().to(torch.int8), scale


def get_inputs():
    tokens, experts = sum(GROUP_SIZES), len(GROUP_SIZES)
    return [
        *quantise(torch.randn(tokens, HIDDEN)),
        *quantise(torch.randn(experts, OUT_DIM, HIDDEN) * HIDDEN**-0.5),
        (0.2 * torch.randn(experts, OUT_DIM)).bfloat16(),
        0.1 + 0.8 * torch.rand(tokens),
        torch.tensor([0, *GROUP_SIZES]).cumsum(0).int(),
    ]


def get_init_inputs():
    return []
