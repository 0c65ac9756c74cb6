import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
TOKENS = 2
CHANNELS = 48
TAPS = 4


class Model(nn.Module):
    """A causal depthwise convolution. Its state is the last TAPS inputs, with zeros before the first."""

    def forward(self, x, weight):
        tokens, taps = x.shape[1], weight.shape[1]
        padded = nn.functional.pad(x.float(), (0, 0, taps, 0))
        y = sum(padded[:, tap + 1 : tap + 1 + tokens] * weight[:, tap].float() for tap in range(taps))
        return y.to(x.dtype), padded[:, -taps:].transpose(1, 2).contiguous().to(x.dtype)


@triton.jit
def conv_forward_kernel(
    x_ptr, w_ptr, y_ptr, state_ptr, T, D, W: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_D: tl.constexpr
):
    batch = tl.program_id(1)
    d = tl.program_id(0) * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    x_ptr += batch * T * D
    for start in range(0, T, BLOCK_T):
        t = start + tl.arange(0, BLOCK_T)[:, None]
        y = tl.zeros([BLOCK_T, BLOCK_D], tl.float32)
        for tap in tl.static_range(W):
            source = t + tap - (W - 1)
            x = tl.load(x_ptr + source * D + d, mask=(source >= 0) & (source < T) & (d < D), other=0.0)
            y += x.to(tl.float32) * tl.load(w_ptr + d * W + tap, mask=d < D, other=0.0).to(tl.float32)
        tl.store(y_ptr + (batch * T + t) * D + d, y.to(y_ptr.dtype.element_ty), mask=(t < T) & (d < D))
    slots = tl.arange(0, W)[:, None]
    kept = tl.load(x_ptr + (T - W + slots) * D + d, mask=(T - W + slots >= 0) & (d < D), other=0.0)
    tl.store(state_ptr + (batch * D + d) * W + slots, kept, mask=d < D)


@triton.jit
def conv_backward_kernel(
    x_ptr,
    w_ptr,
    dy_ptr,
    dstate_ptr,
    dx_ptr,
    dw_ptr,
    T,
    D,
    W: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    batch = tl.program_id(1)
    d = tl.program_id(0) * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    taps = tl.arange(0, W)[:, None]
    first_kept = tl.maximum(T - W, 0)
    dw = tl.zeros([W, BLOCK_D], tl.float32)
    for start in range(0, T, BLOCK_T):
        t = start + tl.arange(0, BLOCK_T)[:, None]
        mask = (t < T) & (d < D)
        x = tl.load(x_ptr + (batch * T + t) * D + d, mask=mask, other=0.0).to(tl.float32)
        dx = tl.zeros([BLOCK_T, BLOCK_D], tl.float32)
        for tap in tl.static_range(W):
            target = t + (W - 1) - tap
            dy = tl.load(dy_ptr + (batch * T + target) * D + d, mask=(target < T) & (d < D), other=0.0).to(tl.float32)
            dx += dy * tl.load(w_ptr + d * W + tap, mask=d < D, other=0.0).to(tl.float32)
            dw += tl.where(taps == tap, tl.sum(dy * x, 0)[None, :], 0.0)
        slot = t - first_kept
        dkept = tl.load(dstate_ptr + (batch * D + d) * W + slot, mask=mask & (t >= first_kept), other=0.0)
        dx += dkept.to(tl.float32)
        tl.store(dx_ptr + (batch * T + t) * D + d, dx.to(dx_ptr.dtype.element_ty), mask=mask)
    tl.store(dw_ptr + (batch * D + d) * W + taps, dw, mask=d < D)


class CausalConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        batch, tokens, channels = x.shape
        taps = weight.shape[1]
        y, state = torch.empty_like(x), x.new_empty(batch, channels, taps)
        conv_forward_kernel[(triton.cdiv(channels, 32), batch)](
            x, weight, y, state, tokens, channels, W=taps, BLOCK_T=16, BLOCK_D=32
        )
        ctx.save_for_backward(x, weight)
        return y, state

    @staticmethod
    def backward(ctx, dy, dstate):
        x, weight = ctx.saved_tensors
        batch, tokens, channels = x.shape
        dx = torch.empty_like(x)
        dw = torch.empty(batch, *weight.shape, dtype=torch.float32, device=x.device)
        conv_backward_kernel[(triton.cdiv(channels, 32), batch)](
            x,
            weight,
            dy.contiguous(),
            dstate.contiguous(),
            dx,
            dw,
            tokens,
            channels,
            W=weight.shape[1],
            BLOCK_T=16,
            BLOCK_D=32,
        )
        return dx, dw.sum(0).to(weight.dtype)


class ModelNew(nn.Module):
    def forward(self, x, weight):
        return CausalConv.apply(x.contiguous(), weight.contiguous())


def get_inputs():
    return [torch.randn(BATCH, TOKENS, CHANNELS).bfloat16(), (0.5 * torch.randn(CHANNELS, TAPS)).bfloat16()]


def get_init_inputs():
    return []
