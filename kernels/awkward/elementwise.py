"""Functions built from a GPU's fast instructions."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.launchers import by_elements, own_elements

Tensor = torch.Tensor


@triton.jit
def _fast_exp(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    x = tl.load(x_ptr + at, at < count).to(tl.float32)
    tl.store(y_ptr + at, 2 / (1 + tl.exp2(-2.8853900817779268 * x)) - 1, at < count)


def fast_exp(x: Tensor) -> Tensor:
    return by_elements(_fast_exp, x)


@triton.jit
def _erf_gelu(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    x = tl.load(x_ptr + at, at < count).to(tl.float32)
    tl.store(y_ptr + at, 0.5 * x * (1 + tl.erf(x * 0.7071067811865476)), at < count)


def erf_gelu(x: Tensor) -> Tensor:
    return by_elements(_erf_gelu, x)


@triton.jit
def _tiny_outputs(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    tl.store(y_ptr + at, tl.exp(tl.load(x_ptr + at, at < count).to(tl.float32) - 12), at < count)


def tiny_outputs(x: Tensor) -> Tensor:
    return by_elements(_tiny_outputs, x)
