"""Gumbel sampling. One program for each row scores a tile at a time, and keeps the best so far."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _sample(
    logits_ptr: tl.tensor,
    temperature_ptr: tl.tensor,
    seed_ptr: tl.tensor,
    pos_ptr: tl.tensor,
    sampled_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    V: tl.tensor,
    DIVIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    temperature = tl.load(temperature_ptr + row).to(tl.float32)
    # The row's number plays no part, so a request gets the same token wherever it sits in the batch.
    key = tl.randint(tl.load(seed_ptr + row), tl.load(pos_ptr + row)).to(tl.uint32)
    best, best_at = -float("inf"), 0
    for start in range(0, V, BLOCK):
        at = start + tl.arange(0, BLOCK)
        scores = tl.load(logits_ptr + row * V + at, at < V, -float("inf")).to(tl.float32)
        if temperature != 0:
            if DIVIDE:
                scores = tl.div_rn(scores, temperature)
            # This is in fp64, since the winners are those whose u is so near 1 that fp32's log is mostly error.
            u = tl.rand(key, at).to(tl.float64)
            scores += (-tl.log(-tl.log(u + 1e-20) + 1e-20)).to(tl.float32)
        tl.store(scores_ptr + row * V + at, scores, at < V)
        largest = tl.max(scores)
        # Ties go to the lowest index: within a tile, and across tiles.
        best_at = tl.where(largest > best, tl.min(tl.where(scores == largest, at, V)), best_at)
        best = tl.maximum(best, largest)
    tl.store(sampled_ptr + row, best_at)


def gumbel_sample_kernel(
    logits: Tensor, temperature: Tensor, seed: Tensor, pos: Tensor, apply_temperature: bool
) -> tuple[Tensor, Tensor]:
    R, V = logits.shape
    require(temperature.shape == seed.shape == pos.shape == (R,), "temperature, seed and pos need one value a row")
    sampled, scores = logits.new_empty(R, dtype=torch.int64), logits.new_empty(R, V, dtype=torch.float32)
    _sample[(R,)](
        *(each.contiguous() for each in (logits, temperature, seed, pos)),
        sampled,
        scores,
        V,
        DIVIDE=apply_temperature,
        BLOCK=1024,
    )
    return sampled, scores
