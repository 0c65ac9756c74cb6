"""Gated RMS normalisation over groups of channels, with gradients."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 12
HIDDEN = 192
GROUP_SIZE = 48
EPS = 1e-5


class Model(nn.Module):
    def forward(self, x, z, weight):
        h = (x * nn.functional.silu(z)).unflatten(-1, (-1, GROUP_SIZE))
        return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + EPS)).flatten(-2) * weight


@triton.jit
def norm_forward_kernel(X, Z, W, Y, stride, size, eps, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    live = lanes < size
    cols = tl.program_id(1) * size + lanes
    offsets = tl.program_id(0) * stride + cols
    z = tl.load(Z + offsets, mask=live, other=0.0)
    h = tl.load(X + offsets, mask=live, other=0.0) * z * tl.sigmoid(z)
    rstd = tl.rsqrt(tl.sum(h * h, 0) / size + eps)
    tl.store(Y + offsets, h * rstd * tl.load(W + cols, mask=live, other=0.0), mask=live)


@triton.jit
def norm_backward_kernel(X, Z, W, DY, DX, DZ, DW, rows, stride, size, eps, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    live = lanes < size
    cols = tl.program_id(1) * size + lanes
    w = tl.load(W + cols, mask=live, other=0.0)
    dw = tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        offsets = row * stride + cols
        x = tl.load(X + offsets, mask=live, other=0.0)
        z = tl.load(Z + offsets, mask=live, other=0.0)
        dy = tl.load(DY + offsets, mask=live, other=0.0)
        gate = tl.sigmoid(z)
        h = x * z * gate
        rstd = tl.rsqrt(tl.sum(h * h, 0) / size + eps)
        normed = h * rstd
        dw += dy * normed
        dh = (dy * w - normed * tl.sum(dy * w * normed, 0) / size) * rstd
        tl.store(DX + offsets, dh * z * gate, mask=live)
        tl.store(DZ + offsets, dh * x * gate * (1 + z * (1 - gate)), mask=live)
    tl.store(DW + tl.program_id(0) * stride + cols, dw, mask=live)


def norm_backward(dy, x, z, weight, eps, group_size=None):
    rows, hidden = x.shape
    size = group_size or hidden
    dx, dz, dw = torch.empty_like(x), torch.empty_like(z), x.new_empty(4, hidden)
    block = triton.next_power_of_2(size)
    norm_backward_kernel[(4, hidden // size)](x, z, weight, dy, dx, dz, dw, rows, hidden, size, eps, block)
    return dx, dz, dw.sum(0)


class GatedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, z, weight, eps, group_size):
        rows, hidden = x.shape
        y = torch.empty_like(x)
        block = triton.next_power_of_2(group_size)
        norm_forward_kernel[(rows, hidden // group_size)](x, z, weight, y, hidden, group_size, eps, block)
        ctx.save_for_backward(x, z, weight)
        ctx.eps, ctx.group_size = eps, group_size
        return y

    @staticmethod
    def backward(ctx, dy):
        dx, dz, dw = norm_backward(dy.contiguous(), *ctx.saved_tensors, ctx.eps)
        return dx, dz, dw, None, None


class ModelNew(nn.Module):
    def forward(self, x, z, weight):
        return GatedNorm.apply(x.contiguous(), z.contiguous(), weight, EPS, GROUP_SIZE)


def get_inputs():
    return [torch.randn(ROWS, HIDDEN), torch.randn(ROWS, HIDDEN), 1 + 0.2 * torch.randn(HIDDEN)]


def get_init_inputs():
    return []
