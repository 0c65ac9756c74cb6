"""RMS normalisation that feeds a channels-first layer, with gradients."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 24
HIDDEN = 80
EPS = 1e-6


class Model(nn.Module):
    def forward(self, x, weight, gain):
        y = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS) * weight
        return (y.T * gain[:, None]).contiguous()


@triton.jit
def rms_forward_kernel(X, W, Y, Rstd, hidden, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    x = tl.load(X + row * hidden + cols, mask=cols < hidden, other=0.0)
    rstd = tl.rsqrt(tl.sum(x * x, 0) / hidden + eps)
    w = tl.load(W + cols, mask=cols < hidden, other=0.0)
    tl.store(Y + row * hidden + cols, x * rstd * w, mask=cols < hidden)
    tl.store(Rstd + row, rstd)


@triton.jit
def rms_backward_kernel(X, W, Rstd, DY, DX, DW, count, hidden, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    tile = tl.program_id(0)
    rows = tile * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.arange(0, BLOCK_N)
    mask = (rows[:, None] < count) & (cols[None, :] < hidden)
    offsets = rows[:, None] * hidden + cols[None, :]
    rstd = tl.load(Rstd + rows, mask=rows < count, other=0.0)[:, None]
    normed = tl.load(X + offsets, mask=mask, other=0.0) * rstd
    dy = tl.load(DY + offsets, mask=mask, other=0.0)
    scaled = dy * tl.load(W + cols, mask=cols < hidden, other=0.0)[None, :]
    along = tl.sum(scaled * normed, 1)[:, None] / hidden
    tl.store(DX + offsets, (scaled - normed * along) * rstd, mask=mask)
    tl.store(DW + tile * hidden + cols, tl.sum(dy * normed, 0), mask=cols < hidden)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        rows, hidden = x.shape
        y, rstd = torch.empty_like(x), x.new_empty(rows)
        rms_forward_kernel[(rows,)](x, weight, y, rstd, hidden, eps, triton.next_power_of_2(hidden))
        ctx.save_for_backward(x, weight, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, rstd = ctx.saved_tensors
        rows, hidden = x.shape
        tiles = triton.cdiv(rows, 8)
        dx, dw = torch.empty_like(x), x.new_empty(tiles, hidden)
        rms_backward_kernel[(tiles,)](x, weight, rstd, dy, dx, dw, rows, hidden, 8, triton.next_power_of_2(hidden))
        return dx, dw.sum(0), None


class ModelNew(nn.Module):
    def forward(self, x, weight, gain):
        y = RMSNorm.apply(x.contiguous(), weight, EPS)
        return (y.T * gain[:, None]).contiguous()


def get_inputs():
    return [torch.randn(ROWS, HIDDEN), 1 + 0.2 * torch.randn(HIDDEN), torch.randn(HIDDEN)]


def get_init_inputs():
    return []
