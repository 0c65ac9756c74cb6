import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 12
WIDTH = 56


class Model(nn.Module):
    """Layer normalisation with a gain."""

    def forward(self, x, gamma):
        return nn.functional.layer_norm(x, x.shape[-1:], gamma, eps=1e-5)


@triton.jit
def forward_kernel(x_ptr, gamma_ptr, y_ptr, mean_ptr, rstd_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    x = tl.load(x_ptr + row * n + cols, mask=live, other=0.0)
    mean = tl.sum(x, 0) / n
    centred = tl.where(live, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    tl.store(mean_ptr + row, mean)
    tl.store(rstd_ptr + row, rstd)
    tl.store(y_ptr + row * n + cols, centred * rstd * tl.load(gamma_ptr + cols, mask=live, other=0.0), mask=live)


@triton.jit
def backward_kernel(dy_ptr, x_ptr, gamma_ptr, mean_ptr, rstd_ptr, dx_ptr, dgamma_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    x = tl.load(x_ptr + row * n + cols, mask=live, other=0.0)
    dy = tl.load(dy_ptr + row * n + cols, mask=live, other=0.0)
    rstd = tl.load(rstd_ptr + row)
    normed = tl.where(live, (x - tl.load(mean_ptr + row)) * rstd, 0.0)
    scaled = dy * tl.load(gamma_ptr + cols, mask=live, other=0.0)
    term = tl.zeros([BLOCK], tl.float32) + tl.sum(scaled, 0) / n
    dx = scaled - term
    term += normed * (tl.sum(scaled * normed, 0) / n)
    dx -= term
    tl.store(dx_ptr + row * n + cols, dx * rstd, mask=live)
    tl.store(dgamma_ptr + row * n + cols, dy * normed, mask=live)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gamma):
        rows, n = x.shape
        y, mean, rstd = torch.empty_like(x), x.new_empty(rows), x.new_empty(rows)
        forward_kernel[(rows,)](x, gamma, y, mean, rstd, n, BLOCK=triton.next_power_of_2(n))
        ctx.save_for_backward(x, gamma, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, gamma, mean, rstd = ctx.saved_tensors
        rows, n = x.shape
        dx, dgamma = torch.empty_like(x), torch.empty_like(x)
        backward_kernel[(rows,)](dy.contiguous(), x, gamma, mean, rstd, dx, dgamma, n, BLOCK=triton.next_power_of_2(n))
        return dx, dgamma.sum(0)


class ModelNew(nn.Module):
    def forward(self, x, gamma):
        return LayerNorm.apply(x.contiguous(), gamma.contiguous())


def get_inputs():
    return [torch.randn(ROWS, WIDTH), 1 + 0.3 * torch.randn(WIDTH)]


def get_init_inputs():
    return []
