"""A layer norm that handles several rows in each program, with its backward pass."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

ROWS = 22
HIDDEN = 160


class Model(nn.Module):
    def forward(self, x, weight, bias):
        return F.layer_norm(x, x.shape[-1:], weight, bias)


@triton.jit
def norm_forward_kernel(X, W, B, Y, Mean, Rstd, M, N, eps, BR: tl.constexpr, BC: tl.constexpr):
    rows = tl.program_id(0) * BR + tl.arange(0, BR)[:, None]
    cols = tl.arange(0, BC)[None, :]
    mask = (rows < M) & (cols < N)
    x = tl.load(X + rows * N + cols, mask=mask, other=0.0).to(tl.float32)
    mean = tl.sum(x, 1)[:, None] / N
    centred = tl.where(mask, x - mean, 0.0)
    rstd = 1 / tl.sqrt(tl.sum(centred * centred, 1)[:, None] / N + eps)
    y = centred * rstd * tl.load(W + cols, mask=cols < N) + tl.load(B + cols, mask=cols < N)
    tl.store(Y + rows * N + cols, y.to(Y.dtype.element_ty), mask=mask)
    tl.store(Mean + rows, mean, mask=rows < M)
    tl.store(Rstd + rows, rstd, mask=rows < M)


@triton.jit
def load_terms(DY, X, W, rows, cols, mean, rstd, M, N):
    mask = (rows < M) & (cols < N)
    dy = tl.load(DY + rows * N + cols, mask=mask, other=0.0).to(tl.float32)
    x = tl.load(X + rows * N + cols, mask=mask, other=0.0).to(tl.float32)
    w = tl.load(W + cols, mask=cols < N, other=0.0).to(tl.float32)
    return dy, dy * w, tl.where(mask, (x - mean) * rstd, 0.0)


@triton.jit
def norm_backward_kernel(DY, X, W, Mean, Rstd, DX, DW, DB, M, N, BR: tl.constexpr, BC: tl.constexpr):
    pid = tl.program_id(0)
    rows = pid * BR + tl.arange(0, BR)[:, None]
    mean = tl.load(Mean + rows, mask=rows < M, other=0.0)
    rstd = tl.load(Rstd + rows, mask=rows < M, other=0.0)
    sum_g = tl.zeros([BR, BC], tl.float32)
    sum_gx = tl.zeros([BR, BC], tl.float32)
    for start in range(0, N, BC):
        cols = start + tl.arange(0, BC)[None, :]
        dy, g, x_hat = load_terms(DY, X, W, rows, cols, mean, rstd, M, N)
        sum_g += g
        sum_gx += g * x_hat
    c1 = tl.sum(sum_g) / N
    c2 = tl.sum(sum_gx) / N
    for start in range(0, N, BC):
        cols = start + tl.arange(0, BC)[None, :]
        dy, g, x_hat = load_terms(DY, X, W, rows, cols, mean, rstd, M, N)
        dx = rstd * (g - c1 - x_hat * c2)
        tl.store(DX + rows * N + cols, dx.to(DX.dtype.element_ty), mask=(rows < M) & (cols < N))
        tl.store(DW + pid * N + cols, tl.sum(dy * x_hat, 0)[None, :], mask=cols < N)
        tl.store(DB + pid * N + cols, tl.sum(dy, 0)[None, :], mask=cols < N)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        m, n = x.shape
        y = torch.empty_like(x)
        mean, rstd = (torch.empty(m, dtype=torch.float32, device=x.device) for _ in range(2))
        norm_forward_kernel[(triton.cdiv(m, 4),)](
            x, weight, bias, y, mean, rstd, m, n, 1e-5, BR=4, BC=triton.next_power_of_2(n)
        )
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        m, n = x.shape
        programs = triton.cdiv(m, 4)
        dx = torch.empty_like(x)
        dw, db = (torch.empty(programs, n, dtype=torch.float32, device=x.device) for _ in range(2))
        norm_backward_kernel[(programs,)](dy.contiguous(), x, weight, mean, rstd, dx, dw, db, m, n, BR=4, BC=64)
        return dx, dw.sum(0).to(weight.dtype), db.sum(0).to(weight.dtype)


class ModelNew(nn.Module):
    def forward(self, x, weight, bias):
        return LayerNorm.apply(x.contiguous(), weight, bias)


def get_inputs():
    return [torch.randn(ROWS, HIDDEN), 1 + 0.2 * torch.randn(HIDDEN), 0.2 * torch.randn(HIDDEN)]


def get_init_inputs():
    return []
