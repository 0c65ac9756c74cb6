"""Softmax and attention as fast kernels compute them."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.launchers import TILE, by_queries, by_rows, load_row, store_row
from kernelscope.kernels.linear import load_rows, store_tile

Tensor = torch.Tensor
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _online_softmax(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0) * width
    largest, total = -float("inf"), 0.0
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < width, -float("inf")).to(tl.float32)
        before, largest = largest, tl.maximum(largest, tl.max(x))
        total = total * tl.exp(before - largest) + tl.sum(tl.exp(x - largest))
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < width).to(tl.float32)
        tl.store(y_ptr + row + at, tl.exp(x - largest - tl.log(total)), at < width)


def online_softmax(x: Tensor) -> Tensor:
    return by_rows(_online_softmax, x, block=256)


@triton.jit
def _masked_log_softmax(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    x = load_row(x_ptr, width, BLOCK, -float("inf"))
    shifted = x - tl.max(x)
    store_row(y_ptr, shifted - tl.log(tl.sum(tl.exp(shifted))), width, BLOCK)


def masked_log_softmax(x: Tensor) -> Tensor:
    return by_rows(_masked_log_softmax, x)


@triton.jit
def attend(
    out_ptr: tl.tensor,
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    T: tl.tensor,
    D: tl.tensor,
    scale: tl.tensor,
    AHEAD: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Each query sees the keys up to `AHEAD` past its own position. The weights are rounded to v's dtype."""
    queries, ds = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, BLOCK_D)
    q = load_rows(q_ptr, queries, ds, T, D)
    largest, total = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    out = tl.zeros((TILE, BLOCK_D), tl.float32)
    for start in range(0, T, TILE):
        keys = start + tl.arange(0, TILE)
        scores = tl.dot(q, tl.trans(load_rows(k_ptr, keys, ds, T, D)), input_precision="ieee") * (scale * LOG2_E)
        scores = tl.where((keys[None, :] <= queries[:, None] + AHEAD) & (keys[None, :] < T), scores, -float("inf"))
        before, largest = largest, tl.maximum(largest, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - largest[:, None]), tl.exp2(before - largest)
        total = total * shrink + tl.sum(weights, 1)
        v = load_rows(v_ptr, keys, ds, T, D)
        out = tl.dot(weights.to(v.dtype), v, out * shrink[:, None], input_precision="ieee")
    store_tile(out_ptr, out / total[:, None], queries, ds, T, D)


@triton.jit
def _flash_attention(
    out_ptr: tl.tensor,
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    T: tl.tensor,
    D: tl.tensor,
    BLOCK_D: tl.constexpr,
) -> None:
    attend(out_ptr, q_ptr, k_ptr, v_ptr, T, D, tl.rsqrt(D * 1.0), 0, BLOCK_D)


def flash_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return by_queries(_flash_attention, q, k, v)
