"""What the gallery's small kernels share, so that each shows only its own point."""

from typing import Any

import torch
import triton
import triton.language as tl

ELEMENTS = tl.constexpr(1024)
TILE = tl.constexpr(32)


@triton.jit
def load_row(ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr, other: tl.constexpr = 0.0) -> tl.tensor:
    """Loads this program's row, in fp32."""
    at = tl.arange(0, BLOCK)
    return tl.load(ptr + tl.program_id(0) * width + at, at < width, other).to(tl.float32)


@triton.jit
def load_weight(ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    return tl.load(ptr + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < width, 0.0).to(tl.float32)


@triton.jit
def store_row(ptr: tl.tensor, row: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    tl.store(ptr + tl.program_id(0) * width + at, row, at < width)


@triton.jit
def own_elements() -> tl.tensor:
    return tl.program_id(0) * ELEMENTS + tl.arange(0, ELEMENTS)


@triton.jit
def own_output_tile() -> tuple[tl.tensor, tl.tensor]:
    return tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)


def by_rows(kernel: Any, x: torch.Tensor, *others: torch.Tensor, block: int | None = None) -> torch.Tensor:
    """Launches `kernel(y, x, *others, width, BLOCK)` with one program for each row of x."""
    y, width = x.new_empty(x.shape), x.shape[1]
    tensors = (each.contiguous() for each in (x, *others))
    kernel[(len(x),)](y, *tensors, width, BLOCK=block or triton.next_power_of_2(width))
    return y


def by_elements(kernel: Any, x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
    """Launches `kernel(y, x, *others, count)` with one program for each 1024 elements."""
    y = x.new_empty(x.shape)
    kernel[(triton.cdiv(x.numel(), ELEMENTS.value),)](y, *(each.contiguous() for each in (x, *others)), x.numel())
    return y


def by_tiles(kernel: Any, x: torch.Tensor, weight: torch.Tensor, y: torch.Tensor, splits: int = 1) -> torch.Tensor:
    """Launches `kernel(y, x, weight, M, K, N)` with `splits` programs for each tile of y."""
    (M, K), N = x.shape, len(weight)
    kernel[triton.cdiv(M, TILE.value), triton.cdiv(N, TILE.value), splits](
        y, x.contiguous(), weight.contiguous(), M, K, N
    )
    return y.to(x.dtype)


def by_queries(kernel: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Launches `kernel(out, q, k, v, T, D, BLOCK_D)` with one program for each 32 queries."""
    out, (T, D) = q.new_empty(q.shape), q.shape
    tensors = (each.contiguous() for each in (q, k, v))
    kernel[(triton.cdiv(T, TILE.value),)](out, *tensors, T, D, BLOCK_D=max(16, triton.next_power_of_2(D)))
    return out
