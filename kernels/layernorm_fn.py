"""Layer norm and RMS norm, with a gate. One program for each group of each row."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _silu_of(ptr: tl.tensor, inside: tl.tensor) -> tl.tensor:
    z = tl.load(ptr, inside, 0.0).to(tl.float32)
    return z * tl.sigmoid(z)


@triton.jit
def _load(x_ptr: tl.tensor, z_ptr: tl.tensor, at: tl.tensor, inside: tl.tensor, GATE_FIRST: tl.constexpr) -> tl.tensor:
    x = tl.load(x_ptr + at, inside, 0.0).to(tl.float32)
    if GATE_FIRST:
        x *= _silu_of(z_ptr + at, inside)
    return x


@triton.jit
def _norm(
    x_ptr: tl.tensor,
    z_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    y_ptr: tl.tensor,
    groups: tl.tensor,
    size: tl.tensor,
    eps: tl.tensor,
    CENTRE: tl.constexpr,
    GATE_FIRST: tl.constexpr,
    GATE_LAST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    first, column = tl.program_id(0).to(tl.int64) * size, tl.program_id(0) % groups * size
    mean = 0.0
    if CENTRE:
        total = tl.zeros((BLOCK,), tl.float32)
        for start in range(0, size, BLOCK):
            at = start + tl.arange(0, BLOCK)
            total += _load(x_ptr, z_ptr, first + at, at < size, GATE_FIRST)
        mean = tl.div_rn(tl.sum(total), size * 1.0)  # It must be exact for a constant row, or ε magnifies a last bit.
    # The variance has a pass of its own: E[x²] - E[x]² would cancel where the mean is large.
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        centred = tl.where(at < size, _load(x_ptr, z_ptr, first + at, at < size, GATE_FIRST) - mean, 0.0)
        squares += centred * centred
    scale = tl.rsqrt(tl.sum(squares) / size + eps)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        y = (_load(x_ptr, z_ptr, first + at, at < size, GATE_FIRST) - mean) * scale
        y *= tl.load(weight_ptr + column + at, at < size).to(tl.float32)
        if bias_ptr is not None:
            y += tl.load(bias_ptr + column + at, at < size).to(tl.float32)
        if GATE_LAST:
            y *= _silu_of(z_ptr + first + at, at < size)
        tl.store(y_ptr + first + at, y, at < size)


def layernorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
    centre: bool = True,
) -> Tensor:
    """Runs the layer norm, or without `centre` an RMS norm."""
    D = x.shape[-1]
    size = group_size or D
    require(D % size == 0, f"groups of {size} do not divide a row of {D}")
    require(weight.shape == (D,) and (bias is None or bias.shape == (D,)), f"weight and bias must be [{D}]")
    require(z is None or z.shape == x.shape, "the gate must have the shape of x")
    y, gated = x.new_empty(x.shape), z is not None
    z, bias = (None if each is None else each.contiguous() for each in (z, bias))
    _norm[(x.numel() // size,)](
        x.contiguous(),
        x if z is None else z,
        weight.contiguous(),
        bias,
        y,
        D // size,
        size,
        eps,
        CENTRE=centre,
        GATE_FIRST=gated and not norm_before_gate,
        GATE_LAST=gated and norm_before_gate,
        BLOCK=min(triton.next_power_of_2(size), 4096),
    )
    return y
