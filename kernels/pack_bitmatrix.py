"""Each program builds one word for a tile of tokens, taking their experts one by one."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _pack(
    ids_ptr: tl.tensor, words_ptr: tl.tensor, R: tl.tensor, K: tl.tensor, words: tl.tensor, ROWS: tl.constexpr
) -> None:
    rows, word = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    bits = tl.zeros((ROWS,), tl.int32)
    for k in range(K):
        ids = tl.load(ids_ptr + rows * K + k, rows < R, -1).to(tl.int32)
        # It is an OR and not a sum, since an id may repeat. The shift is arithmetic, so a negative id is in no word.
        bits |= tl.where(ids >> 5 == word, 1 << (ids & 31), 0)
    tl.store(words_ptr + rows * words + word, bits, rows < R)


def pack_bitmatrix(topk_ids: Tensor, n_experts: int) -> Tensor:
    (R, K), words = topk_ids.shape, triton.cdiv(n_experts, 32)
    require((topk_ids < n_experts).all(), f"an id is not below the number of experts, {n_experts}")
    packed = topk_ids.new_empty(R, words, dtype=torch.int32)
    _pack[triton.cdiv(R, 128), words](topk_ids.contiguous(), packed, R, K, words, ROWS=128)
    return packed
