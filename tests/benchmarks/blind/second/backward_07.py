"""Group normalisation of image features, with gradients."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
CHANNELS = 8
GROUPS = 2
HEIGHT = 6
WIDTH = 10
EPS = 1e-5


class Model(nn.Module):
    def forward(self, x, weight, bias):
        return nn.functional.group_norm(x, GROUPS, weight, bias, EPS)


@triton.jit
def group_norm_kernel(X, W, B, Y, Mean, Rstd, size, stride_n, stride_c, eps, PER: tl.constexpr, BLOCK: tl.constexpr):
    sample, group = tl.program_id(0), tl.program_id(1)
    channels = group * PER + tl.arange(0, PER)[:, None]
    cols = tl.arange(0, BLOCK)[None, :]
    offsets = sample * stride_n + channels * stride_c + cols
    x = tl.load(X + offsets, mask=cols < size, other=0.0)
    mean = tl.sum(x) / (PER * size)
    centred = tl.where(cols < size, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred) / (PER * size) + eps)
    tl.store(Y + offsets, centred * rstd * tl.load(W + channels) + tl.load(B + channels), mask=cols < size)
    tl.store(Mean + sample * tl.num_programs(1) + group, mean)
    tl.store(Rstd + sample * tl.num_programs(1) + group, rstd)


@triton.jit
def group_norm_grad_kernel(
    X, W, Mean, Rstd, DY, DX, DW, DB, size, stride_n, stride_c, PER: tl.constexpr, BLOCK: tl.constexpr
):
    sample, group = tl.program_id(0), tl.program_id(1)
    index = sample * tl.num_programs(1) + group
    members = tl.arange(0, PER)
    channels = group * PER + members[:, None]
    cols = tl.arange(0, BLOCK)[None, :]
    live = cols < size
    offsets = sample * stride_n + channels * stride_c + cols
    rstd = tl.load(Rstd + index)
    normed = (tl.load(X + offsets, mask=live, other=0.0) - tl.load(Mean + index)) * rstd
    dy = tl.load(DY + offsets, mask=live, other=0.0)
    scaled = dy * tl.load(W + channels)
    correction = (tl.sum(scaled) + normed * tl.sum(scaled * normed)) / (PER * size)
    tl.store(DX + offsets, (scaled - correction) * rstd, mask=live)
    tl.store(DW + index * PER + members, tl.sum(dy * normed, 1))
    tl.store(DB + index * PER + members, tl.sum(dy, 1))


class GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, groups, eps):
        batch, channels = x.shape[:2]
        pixels = x.flatten(2).shape[-1]
        y, mean, rstd = torch.empty_like(x), x.new_empty(batch, groups), x.new_empty(batch, groups)
        tiles = (channels // groups, triton.next_power_of_2(pixels))
        group_norm_kernel[(batch, groups)](x, weight, bias, y, mean, rstd, pixels, *x.stride()[:2], eps, *tiles)
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        batch, groups = mean.shape
        size = dy.shape[-1]
        dy = dy.contiguous().flatten(2)
        dx, dw, db = torch.empty_like(x), x.new_empty(x.shape[:2]), x.new_empty(x.shape[:2])
        tiles = (len(weight) // groups, triton.next_power_of_2(size))
        group_norm_grad_kernel[(batch, groups)](x, weight, mean, rstd, dy, dx, dw, db, size, *x.stride()[:2], *tiles)
        return dx, dw.sum(0), db.sum(0), None, None


class ModelNew(nn.Module):
    def forward(self, x, weight, bias):
        return GroupNorm.apply(x.contiguous(), weight, bias, GROUPS, EPS)


def get_inputs():
    return [torch.randn(BATCH, CHANNELS, HEIGHT, WIDTH), 1 + 0.2 * torch.randn(CHANNELS), torch.randn(CHANNELS)]


def get_init_inputs():
    return []
