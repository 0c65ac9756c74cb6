import torch
import triton
import triton.language as tl
from torch import nn

LENGTH = 27
CHANNELS = 16
TAPS = 4


class Model(nn.Module):
    """A causal depthwise convolution that continues from a detached state."""

    def forward(self, x, weight, state):
        padded = torch.cat([state.detach(), x])
        return sum(padded[i : i + len(x)] * weight[i] for i in range(len(weight))) + 0 * state.sum()


@triton.jit
def forward_kernel(x_ptr, w_ptr, state_ptr, y_ptr, n, W: tl.constexpr, C: tl.constexpr, BLOCK: tl.constexpr):
    steps = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    chans = tl.arange(0, C)[None, :]
    acc = tl.zeros([BLOCK, C], tl.float32)
    for tap in range(W):
        source = steps + tap - (W - 1)
        x = tl.load(x_ptr + source * C + chans, mask=(source >= 0) & (source < n), other=0.0)
        x += tl.load(state_ptr + (steps + tap) * C + chans, mask=source < 0, other=0.0)
        acc += x * tl.load(w_ptr + tap * C + chans)
    tl.store(y_ptr + steps * C + chans, acc, mask=steps < n)


@triton.jit
def backward_kernel(
    dy_ptr,
    x_ptr,
    w_ptr,
    state_ptr,
    dfinal_ptr,
    dx_ptr,
    dw_ptr,
    n,
    HAS_DFINAL: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    BLOCK: tl.constexpr,
):
    tile = tl.program_id(0)
    steps = (tile * BLOCK + tl.arange(0, BLOCK))[:, None]
    chans = tl.arange(0, C)[None, :]
    dy = tl.load(dy_ptr + steps * C + chans, mask=steps < n, other=0.0)
    dx = tl.zeros([BLOCK, C], tl.float32)
    for tap in range(W):
        later = steps + W - 1 - tap
        dx += tl.load(dy_ptr + later * C + chans, mask=later < n, other=0.0) * tl.load(w_ptr + tap * C + chans)
        source = steps + tap - (W - 1)
        inputs = tl.load(x_ptr + source * C + chans, mask=(source >= 0) & (source < n), other=0.0)
        if HAS_DFINAL:
            history = tl.load(state_ptr + (steps + tap) * C + chans, mask=source < 0, other=0.0)
            inputs += history
        tl.store(dw_ptr + (tile * W + tap) * C + chans, tl.sum(dy * inputs, 0)[None, :])
    if HAS_DFINAL:
        kept = steps - (n - W + 1)
        dx += tl.load(dfinal_ptr + kept * C + chans, mask=(kept >= 0) & (steps < n), other=0.0)
    tl.store(dx_ptr + steps * C + chans, dx, mask=steps < n)


class CausalConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, state):
        y = torch.empty_like(x)
        forward_kernel[(triton.cdiv(len(x), 16),)](x, w, state, y, len(x), W=len(w), C=x.shape[1], BLOCK=16)
        ctx.save_for_backward(x, w, state)
        return y

    @staticmethod
    def backward(ctx, dy, dfinal=None):
        x, w, state = ctx.saved_tensors
        tiles = triton.cdiv(len(x), 16)
        dx, dw = torch.empty_like(x), w.new_empty(tiles, *w.shape)
        meta = {"HAS_DFINAL": dfinal is not None, "W": len(w), "C": x.shape[1], "BLOCK": 16}
        backward_kernel[(tiles,)](dy.contiguous(), x, w, state, dfinal, dx, dw, len(x), **meta)
        return dx, dw.sum(0), torch.zeros_like(state)


class ModelNew(nn.Module):
    def forward(self, x, weight, state):
        return CausalConv.apply(x.contiguous(), weight.contiguous(), state.contiguous())


def get_inputs():
    return [torch.randn(LENGTH, CHANNELS), torch.randn(TAPS, CHANNELS), torch.randn(TAPS - 1, CHANNELS)]


def get_init_inputs():
    return []
