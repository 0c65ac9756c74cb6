import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 64
COLS = 200


@triton.jit
def forward_kernel(x_ptr, b_ptr, r_ptr, o_ptr, R, C, p, seed, BR: tl.constexpr, BC: tl.constexpr):
    rows = (tl.program_id(0) * BR + tl.arange(0, BR))[:, None]
    cols = tl.arange(0, BC)[None, :]
    ok = (rows < R) & (cols < C)
    offs = rows * C + cols
    x = tl.load(x_ptr + offs, mask=ok, other=0.0) + tl.load(b_ptr + cols, mask=cols < C, other=0.0)
    keep = tl.rand(seed, rows * BC + cols) >= p
    y = tl.where(keep, x * (1.0 / (1.0 - p)), 0.0) + tl.load(r_ptr + offs, mask=ok, other=0.0)
    tl.store(o_ptr + offs, y, mask=ok)


@triton.jit
def backward_kernel(g_ptr, dx_ptr, db_ptr, R, C, p, seed, BR: tl.constexpr, BC: tl.constexpr):
    rows = (tl.program_id(0) * BR + tl.arange(0, BR))[:, None]
    cols = tl.arange(0, BC)
    ok = (rows < R) & (cols[None, :] < C)
    offs = rows * C + cols[None, :]
    keep = tl.rand(seed, offs) >= p
    dx = tl.where(keep, tl.load(g_ptr + offs, mask=ok, other=0.0) * (1.0 / (1.0 - p)), 0.0)
    tl.store(dx_ptr + offs, dx, mask=ok)
    tl.store(db_ptr + tl.program_id(0) * C + cols, tl.sum(dx, axis=0), mask=cols < C)


class BiasDropoutAdd(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias, residual, p, seed):
        r, c = x.shape
        out = torch.empty_like(x)
        forward_kernel[(triton.cdiv(r, 32),)](
            x, bias, residual, out, r, c, p, seed, BR=32, BC=triton.next_power_of_2(c)
        )
        ctx.p, ctx.seed = p, seed
        return out

    @staticmethod
    def backward(ctx, grad):
        grad = grad.contiguous()
        r, c = grad.shape
        dx = torch.empty_like(grad)
        db = torch.empty(triton.cdiv(r, 32), c, dtype=grad.dtype, device=grad.device)
        backward_kernel[(db.shape[0],)](grad, dx, db, r, c, ctx.p, ctx.seed, BR=32, BC=triton.next_power_of_2(c))
        return dx, db.sum(0), grad, None, None


class Model(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.p = p

    def forward(self, x, bias, residual):
        return nn.functional.dropout(x + bias, self.p, training=True) + residual


class ModelNew(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.p = p

    def forward(self, x, bias, residual):
        seed = int(torch.randint(0, 2**31 - 1, (1,)).item())
        return BiasDropoutAdd.apply(x.contiguous(), bias.contiguous(), residual.contiguous(), self.p, seed)


def get_inputs():
    return [torch.randn(ROWS, COLS), torch.randn(COLS), torch.randn(ROWS, COLS)]


def get_init_inputs():
    return [0.1]
