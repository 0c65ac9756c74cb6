"""Top-k routing whose weights are always right, and whose indices are right until two experts tie."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.linear import store_tile
from kernelscope.kernels.topk_routing import UNAVAILABLE, first_match, probabilities, sortable, topk_routing

Tensor = torch.Tensor


@triton.jit
def _repeated_expert(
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
        best = tl.max(left, 1)
        chosen = first_match(scores, best, experts, E)  # The fault: it should search those that are left.
        taken = experts[None, :] == first_match(left, best, experts, E)[:, None]
        left = tl.where(taken, UNAVAILABLE, left)
        weights = tl.where(slots[None, :] == slot, tl.sum(tl.where(taken, scores, 0.0), 1)[:, None], weights)
        indices = tl.where(slots[None, :] == slot, chosen[:, None], indices)
    if RENORMALISE:
        weights /= tl.sum(weights, 1)[:, None]
    store_tile(weights_ptr, weights, tokens, slots, T, K)
    store_tile(indices_ptr, indices, tokens, slots, T, K)


def repeated_expert(logits: Tensor, k: int, renormalise: bool) -> tuple[Tensor, Tensor]:
    return topk_routing(logits, k, renormalise, kernel=_repeated_expert)
