"""Top-k routing. A program holds all experts of a few tokens, and takes the best that is left, k times."""

from typing import Any

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require
from kernelscope.kernels.linear import load_rows, store_tile

Tensor = torch.Tensor
UNAVAILABLE = tl.constexpr(-1.0)  # This is below any probability, even one that underflowed to 0.
_MOST_EXPERTS = 4096


@triton.jit
def probabilities(
    logits_ptr: tl.tensor, tokens: tl.tensor, experts: tl.tensor, T: tl.tensor, E: tl.tensor
) -> tl.tensor:
    """Returns each token's softmax in fp32, and UNAVAILABLE past the last expert."""
    exists = experts[None, :] < E
    logits = tl.where(exists, load_rows(logits_ptr, tokens, experts, T, E).to(tl.float32), -float("inf"))
    shifted = tl.exp(logits - tl.max(logits, 1)[:, None])
    return tl.where(exists, shifted / tl.sum(shifted, 1)[:, None], UNAVAILABLE)


@triton.jit
def first_match(scores: tl.tensor, wanted: tl.tensor, experts: tl.tensor, E: tl.tensor) -> tl.tensor:
    """Returns each token's lowest expert with the wanted score."""
    return tl.min(tl.where(scores == wanted[:, None], experts[None, :], E), 1)


@triton.jit
def sortable(scores: tl.tensor) -> tl.tensor:
    """Takes NaN for 0, so that a token with NaN logits still goes to distinct experts that exist."""
    return tl.where(scores == scores, scores, 0.0)


@triton.jit
def _topk_routing(
    logits_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    T: tl.tensor,
    E: tl.tensor,
    K: tl.constexpr,
    RENORMALISE: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    tokens = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    experts, slots = tl.arange(0, BLOCK_E), tl.arange(0, BLOCK_K)
    scores = probabilities(logits_ptr, tokens, experts, T, E)
    left = sortable(scores)
    weights, indices = tl.zeros((BLOCK_T, BLOCK_K), tl.float32), tl.zeros((BLOCK_T, BLOCK_K), tl.int32)
    for slot in range(K):
        chosen = first_match(left, tl.max(left, 1), experts, E)
        # It is removed by its index, since others with the same score must stay.
        taken = experts[None, :] == chosen[:, None]
        left = tl.where(taken, UNAVAILABLE, left)
        weights = tl.where(slots[None, :] == slot, tl.sum(tl.where(taken, scores, 0.0), 1)[:, None], weights)
        indices = tl.where(slots[None, :] == slot, chosen[:, None], indices)
    if RENORMALISE:
        weights /= tl.sum(weights, 1)[:, None]
    store_tile(weights_ptr, weights, tokens, slots, T, K)
    store_tile(indices_ptr, indices, tokens, slots, T, K)


def topk_routing(
    logits: Tensor, k: int, renormalise: bool = True, *, kernel: Any = _topk_routing
) -> tuple[Tensor, Tensor]:
    """Takes logits as [T, E]. Returns fp32 weights and int32 indices, best first; a tie goes to the lowest index."""
    require(logits.dim() == 2, "logits must be a matrix, with a row for each token")
    T, E = logits.shape
    require(E <= _MOST_EXPERTS, f"there may be at most {_MOST_EXPERTS} experts")
    require(1 <= k <= E, f"k must be from 1 to the number of experts, {E}")
    weights, indices = logits.new_empty(T, k, dtype=torch.float32), logits.new_empty(T, k, dtype=torch.int32)
    block_e = triton.next_power_of_2(E)
    block_t = min(16, _MOST_EXPERTS // block_e)  # The tile then fits in registers.
    kernel[(triton.cdiv(T, block_t),)](
        logits.contiguous(),
        weights,
        indices,
        T,
        E,
        K=k,
        RENORMALISE=renormalise,
        BLOCK_T=block_t,
        BLOCK_E=block_e,
        BLOCK_K=triton.next_power_of_2(k),
    )
    return weights, indices
