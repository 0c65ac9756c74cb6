"""An RMS norm for fine-tuning, with its backward pass."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
SEQ_LEN = 13
HIDDEN = 120


class Model(nn.Module):
    def forward(self, x, weight):
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight.float()).to(x.dtype)


@triton.jit
def rms_forward_kernel(Y, X, W, InvRms, stride_y, stride_x, n_cols, eps, OFFSET: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < n_cols
    x = tl.load(X + row * stride_x + cols, mask=mask, other=0.0).to(tl.float32)
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32) + OFFSET
    mean_square = tl.sum(x * x, 0) / n_cols
    inv_rms = tl.rsqrt(mean_square + eps)
    tl.store(InvRms + row, inv_rms)
    y = x * inv_rms * w
    tl.store(Y + row * stride_y + cols, y.to(Y.dtype.element_ty), mask=mask)


@triton.jit
def rms_backward_kernel(Grad, X, W, InvRms, stride_g, stride_x, n_cols, OFFSET: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < n_cols
    grad_ptrs = Grad + row * stride_g + cols
    dy = tl.load(grad_ptrs, mask=mask, other=0.0).to(tl.float32)
    x = tl.load(X + row * stride_x + cols, mask=mask, other=0.0).to(tl.float32)
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32) + OFFSET
    inv_rms = tl.load(InvRms + row)
    normed = x * inv_rms
    weighted = dy * w
    projection = tl.sum(weighted * normed, 0) / n_cols
    dx = inv_rms * (weighted - normed * projection)
    tl.store(grad_ptrs, dx.to(Grad.dtype.element_ty), mask=mask)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps, offset):
        shape = x.shape
        x = x.contiguous().view(-1, shape[-1])
        rows, cols = x.shape
        y = torch.empty_like(x)
        inv_rms = torch.empty(rows, dtype=torch.float32, device=x.device)
        ctx.options = {"OFFSET": offset, "BLOCK": triton.next_power_of_2(cols)}
        rms_forward_kernel[(rows,)](y, x, weight, inv_rms, y.stride(0), x.stride(0), cols, eps, **ctx.options)
        ctx.save_for_backward(x, weight, inv_rms)
        return y.view(shape)

    @staticmethod
    def backward(ctx, dy):
        x, weight, inv_rms = ctx.saved_tensors
        rows, cols = x.shape
        grad = dy.clone(memory_format=torch.contiguous_format).view(rows, cols)
        rms_backward_kernel[(rows,)](grad, x, weight, inv_rms, grad.stride(0), x.stride(0), cols, **ctx.options)
        dx = grad.view(dy.shape)
        dw = (grad.float() * x.float() * inv_rms[:, None]).sum(0)
        return dx, dw.to(weight.dtype), None, None


class ModelNew(nn.Module):
    def forward(self, x, weight):
        return RmsNorm.apply(x, weight, 1e-6, 0.0)


def get_inputs():
    return [torch.randn(BATCH, SEQ_LEN, HIDDEN).bfloat16(), (1 + 0.2 * torch.randn(HIDDEN)).bfloat16()]


def get_init_inputs():
    return []
