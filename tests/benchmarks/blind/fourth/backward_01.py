import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 27
WIDTH = 24


class Model(nn.Module):
    """RMS normalisation."""

    def forward(self, x, weight):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


@triton.jit
def forward_kernel(x_ptr, w_ptr, y_ptr, inv_ptr, m, n, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.arange(0, BN)
    offsets = rows[:, None] * n + cols[None, :]
    mask = (rows[:, None] < m) & (cols[None, :] < n)
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
    w = tl.load(w_ptr + cols, mask=cols < n, other=0.0)
    inv = tl.rsqrt(tl.sum(x * x, 1) / n + 1e-6)
    tl.store(inv_ptr + rows, inv, mask=rows < m)
    tl.store(y_ptr + offsets, x * inv[:, None] * w[None, :], mask=mask)


@triton.jit
def backward_kernel(dy_ptr, x_ptr, w_ptr, inv_ptr, dx_ptr, dw_ptr, m, n, BM: tl.constexpr, BN: tl.constexpr):
    pid = tl.program_id(0)
    rows = pid * BM + tl.arange(0, BM)
    cols = tl.arange(0, BN)
    offsets = rows[:, None] * n + cols[None, :]
    mask = (rows[:, None] < m) & (cols[None, :] < n)
    inv = tl.load(inv_ptr + rows, mask=rows < m, other=0.0)[:, None]
    unit = tl.load(x_ptr + offsets, mask=mask, other=0.0) * inv
    dy = tl.load(dy_ptr + offsets, mask=mask, other=0.0)
    scaled = dy * tl.load(w_ptr + cols, mask=cols < n, other=0.0)[None, :]
    along = tl.sum(scaled * unit, 1)[:, None] / n
    tl.store(dx_ptr + offsets, (scaled - unit * along) * inv, mask=mask)
    tl.store(dw_ptr + pid * n + cols, tl.sum(dy * unit, 0), mask=cols < n)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        m, n = x.shape
        y, inv = torch.empty_like(x), x.new_empty(m)
        forward_kernel[(triton.cdiv(m, 8),)](x, weight, y, inv, m, n, BM=8, BN=triton.next_power_of_2(n))
        ctx.save_for_backward(x, weight, inv)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, inv = ctx.saved_tensors
        m, n = x.shape
        bm, bn = 8, triton.next_power_of_2(n)
        dx = torch.empty_like(x)
        dw = x.new_empty(m // bm, n)
        backward_kernel[(triton.cdiv(m, bm),)](dy.contiguous(), x, weight, inv, dx, dw, m, n, BM=bm, BN=bn)
        return dx, dw.sum(0)


class ModelNew(nn.Module):
    def forward(self, x, weight):
        return RMSNorm.apply(x.contiguous(), weight.contiguous())


def get_inputs():
    return [torch.randn(ROWS, WIDTH), torch.rand(WIDTH) + 0.5]


def get_init_inputs():
    return []
