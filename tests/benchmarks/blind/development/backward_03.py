import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
SEQ_LEN = 7
HIDDEN = 80


class Model(nn.Module):
    def forward(self, x, weight, bias):
        return nn.functional.layer_norm(x.float(), weight.shape, weight.float(), bias.float(), 1e-5).to(x.dtype)


@triton.jit
def norm_forward_kernel(x_ptr, w_ptr, b_ptr, y_ptr, mean_ptr, rstd_ptr, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < N
    x = tl.load(x_ptr + row * N + cols, mask=mask, other=0.0).to(tl.float32)
    mean = tl.sum(x, 0) / N
    centred = tl.where(mask, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred, 0) / N + eps)
    w = tl.load(w_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    b = tl.load(b_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    tl.store(y_ptr + row * N + cols, (centred * rstd * w + b).to(y_ptr.dtype.element_ty), mask=mask)
    tl.store(mean_ptr + row, mean)
    tl.store(rstd_ptr + row, rstd)


@triton.jit
def input_grad_kernel(dy_ptr, x_ptr, w_ptr, mean_ptr, rstd_ptr, dx_ptr, N, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < N
    rstd = tl.load(rstd_ptr + row)
    x = tl.load(x_ptr + row * N + cols, mask=mask, other=0.0).to(tl.float32)
    dy = tl.load(dy_ptr + row * N + cols, mask=mask, other=0.0).to(tl.float32)
    x_hat = (x - tl.load(mean_ptr + row)) * rstd
    dx_hat = dy * tl.load(w_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    dx = rstd * (dx_hat - (tl.sum(dx_hat, 0) + x_hat * tl.sum(dx_hat * x_hat, 0)) / N)
    tl.store(dx_ptr + row * N + cols, dx.to(dx_ptr.dtype.element_ty), mask=mask)


@triton.jit
def affine_grad_kernel(dy_ptr, x_ptr, mean_ptr, rstd_ptr, dw_ptr, db_ptr, M, N, ROWS: tl.constexpr, COLS: tl.constexpr):
    cols = tl.program_id(0) * COLS + tl.arange(0, COLS)
    dw = tl.zeros([COLS], tl.float32)
    db = tl.zeros([COLS], tl.float32)
    for start in range(0, M, ROWS):
        rows = start + tl.arange(0, ROWS)[:, None]
        mask = (rows < M) & (cols[None, :] < N)
        x = tl.load(x_ptr + rows * N + cols[None, :], mask=mask, other=0.0).to(tl.float32)
        dy = tl.load(dy_ptr + rows * N + cols[None, :], mask=mask, other=0.0).to(tl.float32)
        mean = tl.load(mean_ptr + rows, mask=rows < M, other=0.0)
        rstd = tl.load(rstd_ptr + rows, mask=rows < M, other=0.0)
        dw += tl.sum(dy * (x - mean) * rstd, 0)
        db += tl.sum(dy, 0)
    tl.store(dw_ptr + cols, dw.to(dw_ptr.dtype.element_ty), mask=cols < N)
    tl.store(db_ptr + cols, db.to(db_ptr.dtype.element_ty), mask=cols < N)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        width = weight.numel()
        rows = x.numel() // width
        y = torch.empty_like(x)
        mean, rstd = (torch.empty(rows, dtype=torch.float32, device=x.device) for _ in range(2))
        norm_forward_kernel[(rows,)](x, weight, bias, y, mean, rstd, width, 1e-5, BLOCK=triton.next_power_of_2(width))
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        dy = dy.contiguous()
        m = x.shape[0]
        n = x.numel() // m
        dx, dw, db = torch.empty_like(x), torch.empty_like(weight), torch.empty_like(weight)
        input_grad_kernel[(m,)](dy, x, weight, mean, rstd, dx, n, BLOCK=triton.next_power_of_2(n))
        affine_grad_kernel[(triton.cdiv(n, 64),)](dy, x, mean, rstd, dw, db, m, n, ROWS=16, COLS=64)
        return dx, dw, db


class ModelNew(nn.Module):
    def forward(self, x, weight, bias):
        return LayerNorm.apply(x.contiguous(), weight, bias)


def get_inputs():
    return [
        torch.randn(BATCH, SEQ_LEN, HIDDEN).half(),
        (1 + 0.2 * torch.randn(HIDDEN)).half(),
        torch.randn(HIDDEN).half(),
    ]


def get_init_inputs():
    return []
