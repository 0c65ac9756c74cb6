"""One program for each token picks its cosines and sines once, and rotates all its heads with them."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _rotate(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    count: tl.tensor,
    D: tl.tensor,
    half: tl.tensor,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    j, features = tl.arange(0, BLOCK // 2)[None, :], tl.arange(0, BLOCK)[None, :]
    for start in range(0, count, HEADS):
        heads = (start + tl.arange(0, HEADS))[:, None]
        at, inside = heads * D + j, (heads < count) & (j < half)
        x1, x2 = tl.load(x_ptr + at, inside).to(tl.float32), tl.load(x_ptr + at + half, inside).to(tl.float32)
        tl.store(out_ptr + at, x1 * cos - x2 * sin, inside)
        tl.store(out_ptr + at + half, x2 * cos + x1 * sin, inside)
        rest = (heads < count) & (features >= 2 * half) & (features < D)
        tl.store(out_ptr + heads * D + features, tl.load(x_ptr + heads * D + features, rest), rest)


@triton.jit
def _mrope(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    q_out_ptr: tl.tensor,
    k_out_ptr: tl.tensor,
    T: tl.tensor,
    Hq: tl.tensor,
    Hk: tl.tensor,
    D: tl.tensor,
    half: tl.tensor,
    time: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    INTERLEAVED: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token, j = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK // 2)[None, :]
    if INTERLEAVED:
        axis = tl.where((j % 3 == 1) & (j < 3 * height), 1, tl.where((j % 3 == 2) & (j < 3 * width), 2, 0))
    else:
        axis = (j >= time).to(tl.int32) + (j >= time + height).to(tl.int32)
    at = (axis * T + token) * half + j
    cos, sin = tl.load(cos_ptr + at, j < half).to(tl.float32), tl.load(sin_ptr + at, j < half).to(tl.float32)
    _rotate(q_ptr + token * Hq * D, q_out_ptr + token * Hq * D, cos, sin, Hq, D, half, HEADS, BLOCK)
    _rotate(k_ptr + token * Hk * D, k_out_ptr + token * Hk * D, cos, sin, Hk, D, half, HEADS, BLOCK)


def triton_mrope(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    mrope_section: tuple[int, int, int],
    head_size: int,
    rotary_dim: int,
    interleaved: bool = False,
) -> tuple[Tensor, Tensor]:
    T, half = len(q), rotary_dim // 2
    require(rotary_dim % 2 == 0 and rotary_dim <= head_size, "rotary_dim must be even, and at most the head's size")
    require(len(k) == T and q.shape[1] % head_size == k.shape[1] % head_size == 0, "q and k must hold whole heads")
    require(cos.shape == sin.shape == (3, T, half), f"cos and sin must be [3, {T}, {half}]")
    rotated = q.new_empty(q.shape), k.new_empty(k.shape)
    heads = q.shape[1] // head_size, k.shape[1] // head_size
    _mrope[(T,)](
        *(each.contiguous() for each in (q, k, cos, sin)),
        *rotated,
        T,
        *heads,
        head_size,
        half,
        *mrope_section,
        INTERLEAVED=interleaved,
        HEADS=8,
        BLOCK=triton.next_power_of_2(head_size),
    )
    return rotated
