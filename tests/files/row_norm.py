"""A right layer norm with its backward pass. Tests plant a fault in a copy of it, and look for the line."""

import torch
import triton
import triton.language as tl

ROWS = 6
WIDTH = 40


class Model(torch.nn.Module):
    def forward(self, x, gain):
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.square().mean(-1, keepdim=True)
        return centred * torch.rsqrt(variance + 1e-5) * gain


@triton.jit
def normalised(x_ptr, stride, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * stride + at, at < width, 0.0).to(tl.float32)
    mean = tl.sum(x) / width
    centred = tl.where(at < width, x - mean, 0.0)
    var = tl.sum(centred * centred) / width
    inverse = tl.rsqrt(var + 1e-5)
    return centred * inverse, inverse


@triton.jit
def forward_kernel(x_ptr, gain_ptr, y_ptr, stride, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    unit, _ = normalised(x_ptr, stride, width, BLOCK)
    gain = tl.load(gain_ptr + at, at < width, 0.0)
    tl.store(y_ptr + tl.program_id(0) * width + at, unit * gain, at < width)


@triton.jit
def backward_kernel(x_ptr, gain_ptr, dy_ptr, dx_ptr, dgain_ptr, stride, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    place = tl.program_id(0) * width + at
    unit, inverse = normalised(x_ptr, stride, width, BLOCK)
    dy = tl.load(dy_ptr + place, at < width, 0.0).to(tl.float32)
    scaled = dy * tl.load(gain_ptr + at, at < width, 0.0)
    along = tl.sum(scaled * unit) / width
    dx = (scaled - tl.sum(scaled) / width - unit * along) * inverse
    tl.store(dx_ptr + place, dx, at < width)
    tl.atomic_add(dgain_ptr + at, dy * unit, at < width)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        rows, width = x.shape
        y = x.new_empty(rows, width)
        step = x.stride(0)
        forward_kernel[(rows,)](x, gain, y, step, width, triton.next_power_of_2(width))
        ctx.save_for_backward(x, gain)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, gain = ctx.saved_tensors
        dx = x.new_empty(x.shape)
        dgain = torch.zeros_like(gain, dtype=torch.float32)
        block = triton.next_power_of_2(x.shape[1])
        backward_kernel[(len(x),)](x, gain, dy.contiguous(), dx, dgain, x.stride(0), x.shape[1], block)
        return dx, dgain.to(gain.dtype)


class ModelNew(torch.nn.Module):
    def forward(self, x, gain):
        return Norm.apply(x, gain)


def get_inputs():
    return [(torch.randn(ROWS, WIDTH + 8) + 0.5)[:, :WIDTH], torch.randn(WIDTH)]
