import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
GROUPS = 4
CHANNELS = 8
LENGTH = 25


class Model(nn.Module):
    """Group normalisation followed by SiLU."""

    def forward(self, x):
        return nn.functional.silu(nn.functional.group_norm(x, GROUPS, eps=1e-5))


@triton.jit
def silu_slope(z):
    gate = tl.sigmoid(z)
    return gate * (1.0 + z * (1.0 - gate))


@triton.jit
def forward_kernel(x_ptr, y_ptr, stats_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    x = tl.load(x_ptr + row * n + cols, mask=live, other=0.0)
    mean = tl.sum(x, 0) / n
    centred = tl.where(live, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    normed = centred * rstd
    tl.store(y_ptr + row * n + cols, normed * tl.sigmoid(normed), mask=live)
    tl.store(stats_ptr + 2 * row, mean)
    tl.store(stats_ptr + 2 * row + 1, rstd)


@triton.jit
def backward_kernel(dy_ptr, x_ptr, stats_ptr, dx_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    x = tl.load(x_ptr + row * n + cols, mask=live, other=0.0)
    dy = tl.load(dy_ptr + row * n + cols, mask=live, other=0.0)
    mean = tl.load(stats_ptr + 2 * row)
    rstd = tl.load(stats_ptr + 2 * row + 1)
    normed = tl.where(live, (x - mean) * rstd, 0.0)
    dnormed = dy * silu_slope(x)
    shift = tl.sum(dnormed, 0) / n
    stretch = tl.sum(dnormed * normed, 0) / n
    tl.store(dx_ptr + row * n + cols, (dnormed - shift - normed * stretch) * rstd, mask=live)


class GroupNormSiLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        rows = len(x) * GROUPS
        n = x.numel() // rows
        y, stats = torch.empty_like(x), x.new_empty(rows, 2)
        forward_kernel[(rows,)](x, y, stats, n, BLOCK=triton.next_power_of_2(n))
        ctx.save_for_backward(x, stats)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, stats = ctx.saved_tensors
        n = x.numel() // len(stats)
        dx = torch.empty_like(x)
        backward_kernel[(len(stats),)](dy.contiguous(), x, stats, dx, n, BLOCK=triton.next_power_of_2(n))
        return dx


class ModelNew(nn.Module):
    def forward(self, x):
        return GroupNormSiLU.apply(x.contiguous())


def get_inputs():
    return [torch.randn(BATCH, CHANNELS, LENGTH)]


def get_init_inputs():
    return []
