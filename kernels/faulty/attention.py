"""Flash attention with grouped heads. Each version replaces one of its three kernels by a copy with one fault."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.gqa_flash_attention import (
    LOG2_E,
    Kernels,
    causal_scores,
    gqa_flash_attention,
    online_softmax_step,
    own_tokens,
    product,
    score_gradients,
)
from kernelscope.kernels.linear import load_rows, store_tile

Tensor = torch.Tensor


@triton.jit
def _leaky_mask(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    out_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    G: tl.tensor,
    T: tl.tensor,
    D: tl.tensor,
    SCALE: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    head, first = own_tokens(T, TILE)
    own, shared = head * T * D, head // G * T * D
    queries, ds = first + tl.arange(0, TILE), tl.arange(0, BLOCK_D)
    q = load_rows(q_ptr + own, queries, ds, T, D)
    largest = tl.full((TILE,), -float("inf"), lse_ptr.dtype.element_ty)
    total, out = tl.zeros((TILE,), largest.dtype), tl.zeros((TILE, BLOCK_D), largest.dtype)
    for start in range(0, first + TILE, TILE):
        keys = start + tl.arange(0, TILE)
        k, v = load_rows(k_ptr + shared, keys, ds, T, D), load_rows(v_ptr + shared, keys, ds, T, D)
        mask = tl.where(keys[None, :] <= queries[:, None], 0.0, -100.0)  # The fault: once scaled, -100 is not -inf.
        scores = (product(q, tl.trans(k)) + mask) * (SCALE * LOG2_E)
        largest, total, out = online_softmax_step(scores, v, largest, total, out)
    store_tile(out_ptr + own, out / total[:, None], queries, ds, T, D)
    tl.store(lse_ptr + head * T + queries, largest + tl.log2(total), queries < T)


def leaky_mask(q: Tensor, k: Tensor, v: Tensor, d_out: Tensor) -> tuple[Tensor, ...]:
    return gqa_flash_attention(q, k, v, d_out, Kernels(forward=_leaky_mask))


@triton.jit
def _short_ln2(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    d_out_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    delta_ptr: tl.tensor,
    dq_ptr: tl.tensor,
    G: tl.tensor,
    T: tl.tensor,
    D: tl.tensor,
    SCALE: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    head, first = own_tokens(T, TILE)
    own, shared = head * T * D, head // G * T * D
    queries, ds = first + tl.arange(0, TILE), tl.arange(0, BLOCK_D)
    q, d_out = load_rows(q_ptr + own, queries, ds, T, D), load_rows(d_out_ptr + own, queries, ds, T, D)
    lse = tl.load(lse_ptr + head * T + queries, queries < T, 0.0)
    delta = tl.load(delta_ptr + head * T + queries, queries < T, 0.0)
    dq = tl.zeros((TILE, BLOCK_D), lse.dtype)
    for start in range(0, first + TILE, TILE):
        keys = start + tl.arange(0, TILE)
        k, v = load_rows(k_ptr + shared, keys, ds, T, D), load_rows(v_ptr + shared, keys, ds, T, D)
        weights = tl.exp2(causal_scores(q, k, queries, keys, SCALE) - lse[:, None])
        dq += product(score_gradients(weights, d_out, v, delta), k) * (SCALE * LOG2_E)
    dq *= 0.69  # The fault: the way back from base 2 is ln 2, which is 0.693147…
    store_tile(dq_ptr + own, dq, queries, ds, T, D)


def short_ln2(q: Tensor, k: Tensor, v: Tensor, d_out: Tensor) -> tuple[Tensor, ...]:
    return gqa_flash_attention(q, k, v, d_out, Kernels(dq=_short_ln2))


@triton.jit
def _lost_queries(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    d_out_ptr: tl.tensor,
    lse_ptr: tl.tensor,
    delta_ptr: tl.tensor,
    dk_ptr: tl.tensor,
    dv_ptr: tl.tensor,
    G: tl.tensor,
    T: tl.tensor,
    D: tl.tensor,
    SCALE: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    group, first = own_tokens(T, TILE)
    own = group * T * D
    keys, ds = first + tl.arange(0, TILE), tl.arange(0, BLOCK_D)
    k, v = load_rows(k_ptr + own, keys, ds, T, D), load_rows(v_ptr + own, keys, ds, T, D)
    dk = tl.zeros((TILE, BLOCK_D), lse_ptr.dtype.element_ty)
    dv = tl.zeros((TILE, BLOCK_D), lse_ptr.dtype.element_ty)
    for member in range(G):
        row = (group * G + member) * T
        for start in range(first, T // TILE * TILE, TILE):  # The fault: the last, partial tile is left out.
            queries = start + tl.arange(0, TILE)
            q = load_rows(q_ptr + row * D, queries, ds, T, D)
            d_out = load_rows(d_out_ptr + row * D, queries, ds, T, D)
            lse = tl.load(lse_ptr + row + queries, queries < T, 0.0)
            delta = tl.load(delta_ptr + row + queries, queries < T, 0.0)
            weights = tl.exp2(causal_scores(q, k, queries, keys, SCALE) - lse[:, None])
            dv += product(tl.trans(weights), d_out)
            dk += product(tl.trans(score_gradients(weights, d_out, v, delta)), q)
    store_tile(dk_ptr + own, dk * SCALE, keys, ds, T, D)
    store_tile(dv_ptr + own, dv, keys, ds, T, D)


def lost_queries(q: Tensor, k: Tensor, v: Tensor, d_out: Tensor) -> tuple[Tensor, ...]:
    return gqa_flash_attention(q, k, v, d_out, Kernels(dk_dv=_lost_queries))
