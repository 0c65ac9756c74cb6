"""Causal flash attention with grouped heads.

No kernel holds a whole row of scores. The forward pass keeps each row's log-sum-exp, from which the two backward
kernels recompute the weights. Each program owns the tile that it writes, so there are no atomics.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

from kernelscope.kernels.checks import require
from kernelscope.kernels.linear import load_rows, store_tile
from kernelscope.references.gradients import with_gradients

Tensor = torch.Tensor
LOG2_E = tl.constexpr(1.4426950408889634)  # Scores are kept in base 2, since exp2 is one instruction.
_WIDEST_HEAD = 128  # Wider tiles would not fit shared memory in float64.


@triton.jit
def own_tokens(T: tl.tensor, TILE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Returns this program's head, counted over all sequences, and the first token of its tile."""
    tiles = tl.cdiv(T, TILE)
    return (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles * TILE


@triton.jit
def product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Multiplies two tiles in b's dtype. Without "ieee", a GPU would cut fp32 operands to TF32."""
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@triton.jit
def causal_scores(q: tl.tensor, k: tl.tensor, queries: tl.tensor, keys: tl.tensor, SCALE: tl.constexpr) -> tl.tensor:
    """Returns scores in base 2. Keys past the end lie in every real query's future, so one mask hides both."""
    return tl.where(keys[None, :] <= queries[:, None], product(q, tl.trans(k)) * (SCALE * LOG2_E), -float("inf"))


@triton.jit
def online_softmax_step(
    scores: tl.tensor, v: tl.tensor, largest: tl.tensor, total: tl.tensor, out: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Adds a tile of keys to each row's total and output, which are first rescaled to the row's new maximum."""
    new_largest = tl.maximum(largest, tl.max(scores, 1))
    weights, shrink = tl.exp2(scores - new_largest[:, None]), tl.exp2(largest - new_largest)
    return new_largest, total * shrink + tl.sum(weights, 1), out * shrink[:, None] + product(weights, v)


@triton.jit
def score_gradients(weights: tl.tensor, d_out: tl.tensor, v: tl.tensor, delta: tl.tensor) -> tl.tensor:
    """Differentiates the softmax. `delta` is each row's mean of d_out·vᵀ under its weights, which is d_out·out."""
    return weights * (product(d_out, tl.trans(v)) - delta[:, None])


@triton.jit
def _attention_forward(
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
    """Owns a tile of queries, and walks the keys up to them."""
    head, first = own_tokens(T, TILE)
    own, shared = head * T * D, head // G * T * D
    queries, ds = first + tl.arange(0, TILE), tl.arange(0, BLOCK_D)
    q = load_rows(q_ptr + own, queries, ds, T, D)
    largest = tl.full((TILE,), -float("inf"), lse_ptr.dtype.element_ty)
    total, out = tl.zeros((TILE,), largest.dtype), tl.zeros((TILE, BLOCK_D), largest.dtype)
    for start in range(0, first + TILE, TILE):
        keys = start + tl.arange(0, TILE)
        k, v = load_rows(k_ptr + shared, keys, ds, T, D), load_rows(v_ptr + shared, keys, ds, T, D)
        largest, total, out = online_softmax_step(causal_scores(q, k, queries, keys, SCALE), v, largest, total, out)
    store_tile(out_ptr + own, out / total[:, None], queries, ds, T, D)
    tl.store(lse_ptr + head * T + queries, largest + tl.log2(total), queries < T)


@triton.jit
def _attention_dq(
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
    """Owns a tile of queries, and walks the keys up to them."""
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
        dq += product(score_gradients(weights, d_out, v, delta), k)
    store_tile(dq_ptr + own, dq * SCALE, queries, ds, T, D)


@triton.jit
def _attention_dk_dv(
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
    """Owns a tile of keys, and walks the queries from them on, in each head of the group."""
    group, first = own_tokens(T, TILE)
    own = group * T * D
    keys, ds = first + tl.arange(0, TILE), tl.arange(0, BLOCK_D)
    k, v = load_rows(k_ptr + own, keys, ds, T, D), load_rows(v_ptr + own, keys, ds, T, D)
    dk = tl.zeros((TILE, BLOCK_D), lse_ptr.dtype.element_ty)
    dv = tl.zeros((TILE, BLOCK_D), lse_ptr.dtype.element_ty)
    for member in range(G):
        row = (group * G + member) * T
        for start in range(first, T, TILE):
            # A query past the end loads zeros for d_out and delta, so it adds nothing.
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


class Kernels(NamedTuple):
    """The three kernels. Each of the gallery's faulty versions replaces one."""

    forward: Any = _attention_forward
    dq: Any = _attention_dq
    dk_dv: Any = _attention_dk_dv


def _launch(kernel: Any, owned: Tensor, q: Tensor, k: Tensor, *others: Tensor) -> None:
    """Launches one program for each tile of tokens in each head of `owned`."""
    B, heads, T, D = owned.shape
    tile, stages = (64, 2) if q.element_size() == 2 else (32, 1)
    kernel[(B * heads * triton.cdiv(T, tile),)](
        q,
        k,
        *others,
        q.shape[1] // k.shape[1],
        T,
        D,
        SCALE=D**-0.5,  # As a run-time argument it would be rounded to fp32, even beside float64.
        TILE=tile,
        BLOCK_D=max(16, triton.next_power_of_2(D)),
        num_stages=stages,
    )


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernels: Kernels, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out = q.new_empty(q.shape)
        # The kernels accumulate in the dtype of lse.
        lse = q.new_empty(q.shape[:-1], dtype=torch.promote_types(q.dtype, torch.float32))
        _launch(kernels.forward, out, q, k, v, out, lse)
        context.kernels = kernels
        context.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_out: Tensor) -> tuple[None, Tensor, Tensor, Tensor]:
        q, k, v, out, lse = context.saved_tensors
        d_out = d_out.contiguous()
        delta = (d_out.to(lse.dtype) * out).sum(-1)
        dq, dk, dv = (each.new_empty(each.shape) for each in (q, k, v))
        _launch(context.kernels.dq, dq, q, k, v, d_out, lse, delta, dq)
        _launch(context.kernels.dk_dv, dk, q, k, v, d_out, lse, delta, dk, dv)
        return None, dq, dk, dv


_RIGHT = Kernels()


def attention(q: Tensor, k: Tensor, v: Tensor, kernels: Kernels = _RIGHT) -> Tensor:
    """Takes q as [B, H, T, D], and k and v as [B, HKV, T, D]. Autograd can differentiate the result once."""
    require(q.dim() == k.dim() == 4 and k.shape == v.shape, "q, k and v must have four axes, and k and v one shape")
    (B, H, T, D), HKV = q.shape, k.shape[1]
    require(k.shape == (B, HKV, T, D), "q and k may differ only in their number of heads")
    require(HKV and H % HKV == 0, f"{HKV} key heads do not divide {H} query heads")
    require(0 < D <= _WIDEST_HEAD, f"the width of a head must be from 1 to {_WIDEST_HEAD}")
    require(len({(each.dtype, each.device) for each in (q, k, v)}) == 1, "q, k and v need one dtype and one device")
    apply: Any = _Attention.apply
    out: Tensor = apply(kernels, q.contiguous(), k.contiguous(), v.contiguous())
    return out


def gqa_flash_attention(
    q: Tensor, k: Tensor, v: Tensor, d_out: Tensor, kernels: Kernels = _RIGHT
) -> tuple[Tensor, ...]:
    """Returns out, dq, dk and dv."""
    require(d_out.shape == q.shape, "d_out must have the shape of q")
    return with_gradients(partial(attention, kernels=kernels), (q, k, v), d_out)
