"""Adds two parallel branches, each scaled by row, to a residual and applies an RMS norm."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 26
HIDDEN = 88


class Model(nn.Module):
    def forward(self, x, x1, residual, weight, row_scale):
        s0, s1 = row_scale.detach()[..., None]
        z = x.float() * s0 + x1.float() * s1 + residual.float()
        return (z * torch.rsqrt(z.square().mean(-1, keepdim=True) + 1e-5) * weight.float()).to(x.dtype)


@triton.jit
def add_norm_forward_kernel(X, X1, Residual, W, RowScale, Y, Z, Rstd, n_rows, n_cols, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < n_cols
    offs = row * n_cols + cols
    z = tl.load(X + offs, mask=mask, other=0.0).to(tl.float32) * tl.load(RowScale + row)
    z += tl.load(X1 + offs, mask=mask, other=0.0).to(tl.float32) * tl.load(RowScale + n_rows + row)
    z += tl.load(Residual + offs, mask=mask, other=0.0).to(tl.float32)
    rstd = 1 / tl.sqrt(tl.sum(z * z, 0) / n_cols + eps)
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(Z + offs, z, mask=mask)
    tl.store(Rstd + row, rstd)
    tl.store(Y + offs, (z * rstd * w).to(Y.dtype.element_ty), mask=mask)


@triton.jit
def add_norm_backward_kernel(DY, Z, W, RowScale, Rstd, DX, DX1, DRes, DW, n_rows, n_cols, share, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < n_cols
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    dw = tl.zeros([BLOCK], tl.float32)
    for row in range(pid * share, tl.minimum((pid + 1) * share, n_rows)):
        offs = row * n_cols + cols
        rstd = tl.load(Rstd + row)
        normed = tl.load(Z + offs, mask=mask, other=0.0) * rstd
        dy = tl.load(DY + offs, mask=mask, other=0.0).to(tl.float32)
        dw += dy * normed
        wdy = w * dy
        dz = (wdy - normed * tl.sum(normed * wdy, 0) / n_cols) * rstd
        tl.store(DRes + offs, dz.to(DRes.dtype.element_ty), mask=mask)
        tl.store(DX1 + offs, dz.to(DX1.dtype.element_ty), mask=mask)
        dx = dz * tl.load(RowScale + row)
        tl.store(DX + offs, dx.to(DX.dtype.element_ty), mask=mask)
    tl.store(DW + pid * n_cols + cols, dw, mask=mask)


class AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, x1, residual, weight, row_scale):
        rows, cols = x.shape
        y = torch.empty_like(x)
        z = torch.empty_like(x, dtype=torch.float32)
        rstd = torch.empty(rows, dtype=torch.float32, device=x.device)
        ctx.block = triton.next_power_of_2(cols)
        add_norm_forward_kernel[(rows,)](x, x1, residual, weight, row_scale, y, z, rstd, rows, cols, 1e-5, ctx.block)
        ctx.save_for_backward(z, weight, row_scale, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        z, weight, row_scale, rstd = ctx.saved_tensors
        dy = dy.contiguous()
        rows, cols = z.shape
        programs = 4
        dx, dx1, d_residual = (torch.empty_like(dy) for _ in range(3))
        dw = torch.empty(programs, cols, dtype=torch.float32, device=z.device)
        add_norm_backward_kernel[(programs,)](
            dy, z, weight, row_scale, rstd, dx, dx1, d_residual, dw, rows, cols, triton.cdiv(rows, programs), ctx.block
        )
        return dx, dx1, d_residual, dw.sum(0).to(weight.dtype), None


class ModelNew(nn.Module):
    def forward(self, x, x1, residual, weight, row_scale):
        return AddNorm.apply(*(t.contiguous() for t in (x, x1, residual, weight, row_scale.detach())))


def get_inputs():
    branches = [torch.randn(ROWS, HIDDEN).half() for _ in range(3)]
    return [*branches, (1 + 0.2 * torch.randn(HIDDEN)).half(), 0.5 + torch.rand(2, ROWS)]


def get_init_inputs():
    return []
