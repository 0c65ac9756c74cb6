"""Kernels that map element to element, each with one fault."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.launchers import (
    ELEMENTS,
    by_elements,
    own_elements,
)

Tensor = torch.Tensor


@triton.jit
def _tanh_gelu(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    x = tl.load(x_ptr + at, at < count).to(tl.float32)
    # The fault: this is the tanh approximation, and the reference has erf.
    tl.store(y_ptr + at, x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x)), at < count)


def tanh_gelu(x: Tensor) -> Tensor:
    return by_elements(_tanh_gelu, x)


@triton.jit
def _silu(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    x = tl.load(x_ptr + at, at < count).to(tl.float32)
    tl.store(y_ptr + at, x * tl.sigmoid(x), at < count)


def ignored_stride(x: Tensor) -> Tensor:
    y = x.new_empty(x.shape)
    _silu[(triton.cdiv(x.numel(), ELEMENTS.value),)](y, x, x.numel())  # The fault: x need not be contiguous.
    return y


def short_grid(x: Tensor) -> Tensor:
    y = x.new_empty(x.shape)
    _silu[(x.numel() // ELEMENTS.value,)](y, x.contiguous(), x.numel())  # The fault: // should be triton.cdiv.
    return y


@triton.jit
def _unmasked_store(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    x = tl.load(x_ptr + at, at < count, 0.0).to(tl.float32)
    tl.store(y_ptr + at, x * tl.sigmoid(x))  # The fault: the store has no mask.


def unmasked_store(x: Tensor) -> Tensor:
    return by_elements(_unmasked_store, x)


@triton.jit
def _scratch_in_input(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    x = tl.load(x_ptr + at, at < count).to(tl.float32)
    tl.store(x_ptr + at, tl.sigmoid(x), at < count)  # The fault: it saves the gate over the caller's x.
    tl.store(y_ptr + at, x * tl.sigmoid(x), at < count)


def scratch_in_input(x: Tensor) -> Tensor:
    return by_elements(_scratch_in_input, x)


@triton.jit
def _truncating_cast(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    x = tl.load(x_ptr + at, at < count).to(tl.float32)
    upper_half = (x * tl.sigmoid(x)).to(tl.int32, bitcast=True) & -65536  # The fault: bf16 should be rounded.
    tl.store(y_ptr + at, upper_half.to(tl.float32, bitcast=True), at < count)


def truncating_cast(x: Tensor) -> Tensor:
    return by_elements(_truncating_cast, x)
