"""Each program owns a tile of one token's row, and adds one expert after another."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _identity(
    hidden_ptr: tl.tensor, scales_ptr: tl.tensor, out_ptr: tl.tensor, D: tl.tensor, K: tl.tensor, BLOCK: tl.constexpr
) -> None:
    tiles = tl.cdiv(D, BLOCK)
    token = (tl.program_id(0) // tiles).to(tl.int64)
    at = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    hidden = tl.load(hidden_ptr + token * D + at, at < D).to(tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    for j in range(K):
        total += hidden * tl.load(scales_ptr + token * K + j).to(tl.float32)
    tl.store(out_ptr + token * D + at, total, at < D)


def compute_identity_kernel(hidden_states: Tensor, expert_scales: Tensor) -> Tensor:
    (T, D), K = hidden_states.shape, expert_scales.shape[1]
    require(len(expert_scales) == T, "each token needs a row of scales")
    out = hidden_states.new_empty(T, D)
    _identity[(T * triton.cdiv(D, 1024),)](
        hidden_states.contiguous(), expert_scales.contiguous(), out, D, K, BLOCK=1024
    )
    return out
