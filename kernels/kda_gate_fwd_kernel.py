"""The gate is element-wise, so each program takes a flat run of elements and works out their heads."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _gate(
    g_ptr: tl.tensor,
    a_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    y_ptr: tl.tensor,
    count: tl.tensor,
    H: tl.tensor,
    D: tl.tensor,
    beta: tl.tensor,
    threshold: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    column = at % (H * D)
    x = tl.load(g_ptr + at, at < count, 0.0).to(tl.float32)
    if bias_ptr is not None:
        x += tl.load(bias_ptr + column).to(tl.float32)
    # This is log1p(e). The sum 1 + e rounds a small e, and the factor e / kept corrects for that.
    e = tl.exp(beta * x)
    kept = (1 + e) - 1
    log1p = tl.where(kept == 0, e, tl.log(1 + e) * (e / kept))
    softplus = tl.where(beta * x > threshold, x, log1p / beta)
    tl.store(y_ptr + at, -tl.exp(tl.load(a_ptr + column // D).to(tl.float32)) * softplus, at < count)


def kda_gate_fwd_kernel(
    g: Tensor, A: Tensor, g_bias: Tensor | None = None, beta: float = 1.0, threshold: float = 20.0
) -> Tensor:
    H, width = A.numel(), g.shape[-1]
    require(width % H == 0, f"{H} heads do not divide a row of {width}")
    require(g_bias is None or g_bias.shape == (width,), f"the bias must be [{width}]")
    y, bias = g.new_empty(*g.shape[:-1], H, width // H), None if g_bias is None else g_bias.contiguous()
    grid = (triton.cdiv(g.numel(), 1024),)
    _gate[grid](
        g.contiguous(), A.contiguous(), bias, y, g.numel(), H, width // H, float(beta), float(threshold), BLOCK=1024
    )
    return y
