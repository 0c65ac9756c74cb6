import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 6
SEQ = 28
STEP_MAX = 100


class Model(nn.Module):
    """The running log decay of a state-space layer."""

    def forward(self, dt, bias, rate):
        step = nn.functional.softplus(dt + bias[:, None]).clamp(0.001, STEP_MAX)
        return (step * rate[:, None]).cumsum(1)


@triton.jit
def softplus(x):
    return tl.log(1 + tl.exp(tl.minimum(x, 20.0)))


@triton.jit
def decay_kernel(dt_ptr, bias_ptr, rate_ptr, out_ptr, seq, low, high, BLOCK: tl.constexpr):
    head = tl.program_id(0)
    pos = tl.arange(0, BLOCK)
    raw = tl.load(dt_ptr + head * seq + pos, mask=pos < seq, other=0.0) + tl.load(bias_ptr + head)
    step = tl.where(raw <= 20.0, softplus(raw), raw)
    step = tl.minimum(tl.maximum(step, low), high)
    tl.store(out_ptr + head * seq + pos, tl.cumsum(step * tl.load(rate_ptr + head), 0), mask=pos < seq)


@triton.jit
def decay_grad_kernel(
    dt_ptr, bias_ptr, rate_ptr, dy_ptr, ddt_ptr, dbias_ptr, drate_ptr, seq, low, high, BLOCK: tl.constexpr
):
    head = tl.program_id(0)
    pos = tl.arange(0, BLOCK)
    dy = tl.load(dy_ptr + head * seq + pos, mask=pos < seq, other=0.0)
    dterm = tl.cumsum(dy, 0, reverse=True)
    dstep = dterm * tl.load(rate_ptr + head)
    raw = tl.load(dt_ptr + head * seq + pos, mask=pos < seq, other=0.0) + tl.load(bias_ptr + head)
    step = tl.where(raw <= 20.0, softplus(raw), dstep)
    clipped = (step < low) | (step > high)
    step = tl.minimum(tl.maximum(step, low), high)
    draw = tl.where(clipped, 0.0, dstep)
    draw = tl.where(raw <= 20.0, draw * tl.sigmoid(raw), draw)
    tl.store(ddt_ptr + head * seq + pos, draw, mask=pos < seq)
    tl.store(dbias_ptr + head, tl.sum(draw, 0))
    tl.store(drate_ptr + head, tl.sum(dterm * step, 0))


class LogDecay(torch.autograd.Function):
    @staticmethod
    def forward(ctx, dt, bias, rate):
        heads, seq = dt.shape
        out = torch.empty_like(dt)
        block = triton.next_power_of_2(seq)
        decay_kernel[(heads,)](dt, bias, rate, out, seq, 0.001, float(STEP_MAX), BLOCK=block)
        ctx.save_for_backward(dt, bias, rate)
        return out

    @staticmethod
    def backward(ctx, dy):
        saved = ctx.saved_tensors
        heads, seq = dy.shape
        grads = tuple(torch.empty_like(t) for t in saved)
        block = triton.next_power_of_2(seq)
        decay_grad_kernel[(heads,)](*saved, dy.contiguous(), *grads, seq, 0.001, float(STEP_MAX), BLOCK=block)
        return grads


class ModelNew(nn.Module):
    def forward(self, dt, bias, rate):
        return LogDecay.apply(dt.contiguous(), bias.contiguous(), rate.contiguous())


def get_inputs():
    return [torch.randn(HEADS, SEQ) * 3, torch.linspace(-1, 21, HEADS), -(torch.rand(HEADS) + 0.5) / 8]


def get_init_inputs():
    return []
