"""Causal depthwise convolution for dense or packed batches, with gradients."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
SEQ_LEN = 40
CHANNELS = 32
WIDTH = 4


class Model(nn.Module):
    def forward(self, x, weight):
        padded = nn.functional.pad(x.mT, (weight.shape[1] - 1, 0))
        return nn.functional.conv1d(padded, weight[:, None], groups=len(weight)).mT


@triton.jit
def sequence_span(Cu, seq, length):
    if Cu is not None:
        first = tl.load(Cu + seq)
        count = tl.load(Cu + seq + 1) - first
    else:
        first = seq * length
        count = length
    return first, count


@triton.jit
def conv_forward_kernel(X, W, Y, Cu, length, C: tl.constexpr, TAPS: tl.constexpr, BLOCK: tl.constexpr):
    first, count = sequence_span(Cu, tl.program_id(1), length)
    steps = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    channels = tl.arange(0, C)[None, :]
    acc = tl.zeros([BLOCK, C], tl.float32)
    for tap in tl.static_range(TAPS):
        source = steps + tap - (TAPS - 1)
        x = tl.load(X + (first + source) * C + channels, mask=(source >= 0) & (source < count), other=0.0)
        acc += x * tl.load(W + channels * TAPS + tap)
    tl.store(Y + (first + steps) * C + channels, acc, mask=steps < count)


@triton.jit
def conv_backward_kernel(X, W, DY, DX, DW, Cu, length, C: tl.constexpr, TAPS: tl.constexpr, BLOCK: tl.constexpr):
    tile, seq = tl.program_id(0), tl.program_id(1)
    if Cu is not None:
        bos = tl.load(Cu + seq)
        count = tl.load(Cu + seq + 1) - bos
        base = bos * C
    else:
        bos = 0
        count = length
        base = seq * length * C
    steps = tile * BLOCK + tl.arange(0, BLOCK)[:, None]
    channels = tl.arange(0, C)[None, :]
    x = tl.load(X + base + steps * C + channels, mask=steps < count, other=0.0)
    dx = tl.zeros([BLOCK, C], tl.float32)
    partial = DW + (seq * tl.num_programs(0) + tile) * C * TAPS
    for tap in tl.static_range(TAPS):
        later = steps + (TAPS - 1) - tap
        dy = tl.load(DY + (bos + later) * C + channels, mask=later < count, other=0.0)
        dx += dy * tl.load(W + channels * TAPS + tap)
        tl.store(partial + channels * TAPS + tap, tl.sum(dy * x, 0)[None, :])
    tl.store(DX + base + steps * C + channels, dx, mask=steps < count)


class CausalConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, cu_seqlens):
        batch, length, _ = x.shape
        ctx.grid = (triton.cdiv(length, 16), batch if cu_seqlens is None else len(cu_seqlens) - 1)
        y = torch.empty_like(x)
        conv_forward_kernel[ctx.grid](x, weight, y, cu_seqlens, length, *weight.shape, 16)
        ctx.save_for_backward(x, weight, cu_seqlens)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, cu_seqlens = ctx.saved_tensors
        dx, dw = torch.empty_like(x), x.new_empty(ctx.grid[0] * ctx.grid[1], *weight.shape)
        conv_backward_kernel[ctx.grid](x, weight, dy.contiguous(), dx, dw, cu_seqlens, x.shape[1], *weight.shape, 16)
        return dx, dw.sum(0), None


class ModelNew(nn.Module):
    def forward(self, x, weight):
        return CausalConv.apply(x.contiguous(), weight.contiguous(), None)


def get_inputs():
    return [torch.randn(BATCH, SEQ_LEN, CHANNELS), 0.5 * torch.randn(CHANNELS, WIDTH)]


def get_init_inputs():
    return []
