import torch
import triton
import triton.language as tl
from torch import nn

SEQ = 36
CHANNELS = 12
TAPS = 4


class Model(nn.Module):
    """A short causal convolution for each channel."""

    def forward(self, x, weight):
        padded = nn.functional.pad(x.t(), (weight.shape[1] - 1, 0))
        return nn.functional.conv1d(padded, weight[:, None], groups=len(weight)).t()


@triton.jit
def conv_kernel(x_ptr, w_ptr, y_ptr, seq, width, taps, BT: tl.constexpr, BC: tl.constexpr):
    pos = tl.program_id(0) * BT + tl.arange(0, BT)[:, None]
    chan = tl.arange(0, BC)[None, :]
    mask = (pos < seq) & (chan < width)
    y = tl.zeros([BT, BC], tl.float32)
    for lag in range(taps):
        x = tl.load(x_ptr + (pos - lag) * width + chan, mask=mask & (pos >= lag), other=0.0)
        y += x * tl.load(w_ptr + chan * taps + taps - 1 - lag, mask=chan < width, other=0.0)
    tl.store(y_ptr + pos * width + chan, y, mask=mask)


@triton.jit
def conv_grad_kernel(x_ptr, w_ptr, dy_ptr, dx_ptr, dw_ptr, seq, width, taps, BT: tl.constexpr, BC: tl.constexpr):
    tile = tl.program_id(0)
    pos = tile * BT + tl.arange(0, BT)[:, None]
    chan = tl.arange(0, BC)
    offsets = pos * width + chan[None, :]
    mask = (pos < seq) & (chan[None, :] < width)
    dy = tl.load(dy_ptr + offsets, mask=mask, other=0.0)
    dx = tl.zeros([BT, BC], tl.float32)
    for lag in range(taps):
        tap = taps - 1 - lag
        later = tl.load(dy_ptr + offsets + lag * width, mask=mask & (pos + lag < seq), other=0.0)
        w = tl.load(w_ptr + chan * taps + tap, mask=chan < width, other=0.0)
        dx += later * w[None, :]
        x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
        tl.store(dw_ptr + (tile * width + chan) * taps + tap, tl.sum(dy * x, 0), mask=chan < width)
    tl.store(dx_ptr + offsets, dx, mask=mask)


class CausalConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        seq, (width, taps) = len(x), weight.shape
        y = torch.empty_like(x)
        block = triton.next_power_of_2(width)
        conv_kernel[(triton.cdiv(seq, 16),)](x, weight, y, seq, width, taps, BT=16, BC=block)
        ctx.save_for_backward(x, weight)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        seq, (width, taps) = len(x), weight.shape
        tiles, block = triton.cdiv(seq, 16), triton.next_power_of_2(width)
        dx, dw = torch.empty_like(x), x.new_empty(tiles, width, taps)
        conv_grad_kernel[(tiles,)](x, weight, dy.contiguous(), dx, dw, seq, width, taps, BT=16, BC=block)
        return dx, dw.sum(0)


class ModelNew(nn.Module):
    def forward(self, x, weight):
        return CausalConv.apply(x.contiguous(), weight.contiguous())


def get_inputs():
    return [torch.randn(SEQ, CHANNELS), torch.randn(CHANNELS, TAPS) / 2]


def get_init_inputs():
    return []
