"""Two callables that hand over stages, which pin the fault on the second of three steps. Run it with python."""

import torch
import triton
import triton.language as tl

import kernelscope
from kernelscope import stage


def layer_norm(x: torch.Tensor) -> torch.Tensor:
    mean = stage("mean", x.mean(1))
    variance = stage("variance", x.var(1, correction=0))
    return (x - mean[:, None]) * (variance[:, None] + 1e-5).rsqrt()


@triton.jit
def moments(x_ptr: tl.tensor, mean_ptr: tl.tensor, variance_ptr: tl.tensor, WIDTH: tl.constexpr) -> None:
    row = tl.program_id(0)
    x = tl.load(x_ptr + row * WIDTH + tl.arange(0, WIDTH))
    mean = x.sum() / WIDTH
    tl.store(mean_ptr + row, mean)
    tl.store(variance_ptr + row, tl.sum((x - mean) * (x - mean)) / (WIDTH - 1))  # The fault: the divisor must be WIDTH.


def fused(x: torch.Tensor) -> torch.Tensor:
    mean, variance = x.new_empty(len(x)), x.new_empty(len(x))
    moments[(len(x),)](x, mean, variance, WIDTH=x.shape[1])
    return (x - stage("mean", mean)[:, None]) * (stage("variance", variance)[:, None] + 1e-5).rsqrt()


if __name__ == "__main__":
    x = torch.randn(32, 128, device="cuda" if torch.cuda.is_available() else "cpu")
    report = kernelscope.check(layer_norm, fused, x)
    print(report)
    kernelscope.show(report)
