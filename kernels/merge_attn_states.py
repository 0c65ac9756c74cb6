"""A weighted mean of two attention results. Each program takes a few (token, head) rows."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _load_lse(ptr: tl.tensor, at: tl.tensor, inside: tl.tensor) -> tl.tensor:
    lse = tl.load(ptr + at, inside, 0.0)
    return tl.where(lse == float("inf"), -float("inf"), lse)


@triton.jit
def _merge(
    prefix_ptr: tl.tensor,
    prefix_lse_ptr: tl.tensor,
    suffix_ptr: tl.tensor,
    suffix_lse_ptr: tl.tensor,
    out_ptr: tl.tensor,
    out_lse_ptr: tl.tensor,
    T: tl.tensor,
    H: tl.tensor,
    D: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    real = rows // H < T
    # The outputs are token-major, but the lse tensors are head-major.
    lse_at = rows % H * T + rows // H
    p, s = _load_lse(prefix_lse_ptr, lse_at, real), _load_lse(suffix_lse_ptr, lse_at, real)
    largest = tl.maximum(p, s)
    a, b = tl.exp(p - largest), tl.exp(s - largest)
    tl.store(out_lse_ptr + lse_at, largest + tl.log(a + b), real)
    for start in range(0, D, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        at, inside = rows[:, None] * D + columns[None, :], real[:, None] & (columns[None, :] < D)
        prefix, suffix = (
            tl.load(prefix_ptr + at, inside).to(tl.float32),
            tl.load(suffix_ptr + at, inside).to(tl.float32),
        )
        tl.store(out_ptr + at, prefix * (a / (a + b))[:, None] + suffix * (b / (a + b))[:, None], inside)


def merge_attn_states(
    prefix_output: Tensor, prefix_lse: Tensor, suffix_output: Tensor, suffix_lse: Tensor
) -> tuple[Tensor, Tensor]:
    T, H, D = prefix_output.shape
    require(suffix_output.shape == (T, H, D), "both outputs must have one shape")
    require(prefix_lse.shape == suffix_lse.shape == (H, T), f"each lse must be [{H}, {T}]: heads first")
    output, lse = prefix_output.new_empty(T, H, D), prefix_lse.new_empty(H, T)
    given = (each.contiguous() for each in (prefix_output, prefix_lse, suffix_output, suffix_lse))
    _merge[(triton.cdiv(T * H, 16),)](*given, output, lse, T, H, D, ROWS=16, BLOCK=min(triton.next_power_of_2(D), 128))
    return output, lse
