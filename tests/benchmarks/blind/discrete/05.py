import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 48
COLS = 300


@triton.jit
def forward_kernel(a_ptr, b_ptr, r_ptr, o_ptr, n, p, seed, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ok = offs < n
    a = tl.load(a_ptr + offs, mask=ok, other=0.0)
    b = tl.load(b_ptr + offs, mask=ok, other=0.0)
    r = tl.load(r_ptr + offs, mask=ok, other=0.0)
    m = tl.where(tl.rand(seed, offs) >= p, 1.0 / (1.0 - p), 0.0)
    tl.store(o_ptr + offs, a * tl.sigmoid(a) * b * m + r, mask=ok)


@triton.jit
def backward_kernel(g_ptr, a_ptr, b_ptr, da_ptr, db_ptr, n, p, seed, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ok = offs < n
    a = tl.load(a_ptr + offs, mask=ok, other=0.0)
    b = tl.load(b_ptr + offs, mask=ok, other=0.0)
    g = tl.load(g_ptr + offs, mask=ok, other=0.0) * tl.where(tl.rand(seed, offs) >= p, 1.0 / (1.0 - p), 0.0)
    s = tl.sigmoid(a)
    tl.store(da_ptr + offs, g * b * s * (1.0 + a * (1.0 - s)), mask=ok)
    tl.store(db_ptr + offs, g * a * s, mask=ok)


class GatedDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, residual, p, seed):
        out = torch.empty_like(a)
        n = a.numel()
        forward_kernel[(triton.cdiv(n, 4096),)](a, b, residual, out, n, p, seed, BLOCK=4096)
        ctx.save_for_backward(a, b)
        ctx.p, ctx.seed = p, seed
        return out

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        da, db = torch.empty_like(a), torch.empty_like(b)
        n = a.numel()
        backward_kernel[(triton.cdiv(n, 8192),)](grad.contiguous(), a, b, da, db, n, ctx.p, ctx.seed, BLOCK=8192)
        return da, db, grad, None, None


class Model(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.p = p

    def forward(self, a, b, residual):
        return nn.functional.dropout(nn.functional.silu(a) * b, self.p, training=True) + residual


class ModelNew(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.p = p

    def forward(self, a, b, residual):
        seed = int(torch.randint(0, 2**31 - 1, (1,)).item())
        return GatedDropout.apply(a.contiguous(), b.contiguous(), residual.contiguous(), self.p, seed)


def get_inputs():
    return [torch.randn(ROWS, COLS), torch.randn(ROWS, COLS), torch.randn(ROWS, COLS)]


def get_init_inputs():
    return [0.15]
