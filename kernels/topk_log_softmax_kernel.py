"""One program for each row reduces the whole vocabulary, and then looks up only the ids that were asked for."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require
from kernelscope.kernels.log_softmax_kernel import load_tile, row_statistics, row_tiling

Tensor = torch.Tensor


@triton.jit
def _chosen(
    logits_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    out_ptr: tl.tensor,
    V: tl.tensor,
    K: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    first = load_tile(logits_ptr + row * V, 0, V, BLOCK, LAST_USE=True)
    maximum, log_total = row_statistics(first, logits_ptr + row * V, V, BLOCK)
    for start in range(0, K, BLOCK_K):
        at = start + tl.arange(0, BLOCK_K)
        ids = tl.load(ids_ptr + row * K + at, at < K, 0)
        logits = tl.load(logits_ptr + row * V + ids, (ids >= 0) & (ids < V), 0.0)  # The host refuses other ids.
        tl.store(out_ptr + row * K + at, logits.to(tl.float32) - maximum - log_total, at < K)


def topk_log_softmax_kernel(logits: Tensor, token_ids: Tensor) -> Tensor:
    (R, V), K = logits.shape, token_ids.shape[1]
    require(len(token_ids) == R, "each row of logits needs a row of ids")
    out, fetch_ids = logits.new_empty(R, K, dtype=torch.float32), checks.fetch_later(token_ids)
    _chosen[(R,)](logits.contiguous(), token_ids.contiguous(), out, V, K, BLOCK_K=128, **row_tiling(V))
    require(checks.within(fetch_ids(), 0, V - 1), "each row needs ids within the vocabulary")
    return out
