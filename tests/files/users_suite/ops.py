"""A user's kernel library, with faults that its tests can switch on."""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def norm_kernel(x_ptr, gain_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * n + at, at < n, 0.0).to(tl.float32)
    variance = tl.sum(x * x) / n
    tl.store(y_ptr + tl.program_id(0) * n + at, x * tl.rsqrt(variance + 1e-6) * tl.load(gain_ptr + at, at < n), at < n)


@triton.jit
def faulty_norm_kernel(x_ptr, gain_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * n + at, at < n, 0.0).to(tl.float32)
    variance = tl.sum(x * x) / (n - 1)  # the norm's fault
    tl.store(y_ptr + tl.program_id(0) * n + at, x * tl.rsqrt(variance + 1e-6) * tl.load(gain_ptr + at, at < n), at < n)


def norm(x, gain, faulty=False):
    y, n = torch.empty_like(x), x.shape[-1]
    (faulty_norm_kernel if faulty else norm_kernel)[(x.numel() // n,)](x, gain, y, n, triton.next_power_of_2(n))
    return y


def plain_norm(x, gain):
    return x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6).to(x.dtype) * gain


@triton.jit
def cube_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < n).to(tl.float32)
    tl.store(y_ptr + at, x * x * x, at < n)


@triton.jit
def cube_backward_kernel(x_ptr, dy_ptr, dx_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x, dy = tl.load(x_ptr + at, at < n).to(tl.float32), tl.load(dy_ptr + at, at < n)
    tl.store(dx_ptr + at, 2 * x * x * dy, at < n)  # the gradient's fault


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        cube_kernel[(1,)](x, y := torch.empty_like(x), x.numel(), triton.next_power_of_2(x.numel()))
        return y

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        cube_backward_kernel[(1,)](x, dy, dx := torch.empty_like(x), x.numel(), triton.next_power_of_2(x.numel()))
        return dx
