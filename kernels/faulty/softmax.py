"""Softmax and attention, each with one fault."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.awkward.softmax import attend
from kernelscope.kernels.launchers import (
    by_queries,
    by_rows,
    load_row,
    store_row,
)

Tensor = torch.Tensor


@triton.jit
def _unshifted_softmax(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    weights = tl.exp(load_row(x_ptr, width, BLOCK, -float("inf")))  # The fault: the maximum is not subtracted.
    store_row(y_ptr, weights / tl.sum(weights), width, BLOCK)


def unshifted_softmax(x: Tensor) -> Tensor:
    return by_rows(_unshifted_softmax, x)


@triton.jit
def _zero_padded_softmax(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    x = load_row(x_ptr, width, BLOCK, 0.0)  # The fault: masked lanes should load -inf.
    weights = tl.exp(x - tl.max(x))
    store_row(y_ptr, weights / tl.sum(weights), width, BLOCK)


def zero_padded_softmax(x: Tensor) -> Tensor:
    return by_rows(_zero_padded_softmax, x)


@triton.jit
def _unscaled_total(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0) * width
    largest, total = -float("inf"), 0.0
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < width, -float("inf")).to(tl.float32)
        largest = tl.maximum(largest, tl.max(x))
        total += tl.sum(tl.exp(x - largest))  # The fault: the total so far is not rescaled to the new maximum.
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < width).to(tl.float32)
        tl.store(y_ptr + row + at, tl.exp(x - largest) / total, at < width)


def unscaled_total(x: Tensor) -> Tensor:
    return by_rows(_unscaled_total, x, block=256)


@triton.jit
def _peeking_attention(
    out_ptr: tl.tensor,
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    T: tl.tensor,
    D: tl.tensor,
    BLOCK_D: tl.constexpr,
) -> None:
    attend(out_ptr, q_ptr, k_ptr, v_ptr, T, D, tl.rsqrt(D * 1.0), 1, BLOCK_D)  # The fault: it sees 1 key ahead.


def peeking_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return by_queries(_peeking_attention, q, k, v)


@triton.jit
def _padded_scale(
    out_ptr: tl.tensor,
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    T: tl.tensor,
    D: tl.tensor,
    BLOCK_D: tl.constexpr,
) -> None:
    attend(out_ptr, q_ptr, k_ptr, v_ptr, T, D, BLOCK_D**-0.5, 0, BLOCK_D)  # The fault: it should scale by D.


def padded_scale(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return by_queries(_padded_scale, q, k, v)
