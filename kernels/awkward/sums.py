"""Sums in another order than PyTorch's."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.launchers import ELEMENTS, TILE, by_rows, by_tiles, own_elements, own_output_tile
from kernelscope.kernels.linear import load_rows

Tensor = torch.Tensor


@triton.jit
def products(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
) -> tl.tensor:
    """Returns a tile of x @ weightᵀ, summed along K from `first` to `end`, in steps of 64."""
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(first, end, 64):
        ks = start + tl.arange(0, 64)
        weight = tl.trans(load_rows(weight_ptr, columns, ks, N, K))
        total = tl.dot(load_rows(x_ptr, rows, ks, M, K), weight, total, input_precision="ieee")
    return total


@triton.jit
def own_split(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns the pointers of this program's tile, their mask, and its share of the sum."""
    rows, columns = own_output_tile()
    share = tl.cdiv(K, 64 * tl.num_programs(2)) * 64
    part = products(x_ptr, weight_ptr, rows, columns, tl.program_id(2) * share, (tl.program_id(2) + 1) * share, M, K, N)
    return y_ptr + rows[:, None] * N + columns[None, :], (rows[:, None] < M) & (columns[None, :] < N), part


@triton.jit
def _atomic_splits(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> None:
    pointers, inside, part = own_split(y_ptr, x_ptr, weight_ptr, M, K, N)
    tl.atomic_add(pointers, part, inside)


def atomic_splits(x: Tensor, weight: Tensor) -> Tensor:
    return by_tiles(_atomic_splits, x, weight, x.new_zeros(len(x), len(weight), dtype=torch.float32), splits=4)


@triton.jit
def _running_sum(y_ptr: tl.tensor, x_ptr: tl.tensor, rows: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for row in range(rows):
        total += tl.load(x_ptr + row * width + at, at < width, 0.0).to(tl.float32)
    tl.store(y_ptr + at, total, at < width)


def running_sum(x: Tensor) -> Tensor:
    y = x.new_empty(x.shape[1])
    _running_sum[(triton.cdiv(len(y), 128),)](y, x.contiguous(), *x.shape, BLOCK=128)
    return y


@triton.jit
def _sum_of_parts(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    tl.store(y_ptr + tl.program_id(0), tl.sum(tl.load(x_ptr + at, at < count, 0.0).to(tl.float32)))


def scratch_buffer(x: Tensor) -> Tensor:
    """Each round sums groups of 1024, into a workspace that is never written in full."""
    values = x.contiguous().view(-1)
    while len(values) > 1:
        parts = triton.cdiv(len(values), ELEMENTS.value)
        workspace = torch.empty(parts + 100, dtype=torch.float32, device=x.device)
        _sum_of_parts[(parts,)](workspace, values, len(values))
        values = workspace[:parts]
    return (values[0] / x.numel()).to(x.dtype)


@triton.jit
def _blocked_scan(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    row, carried = tl.program_id(0) * width, 0.0
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < width, 0.0).to(tl.float32)
        tl.store(y_ptr + row + at, carried + tl.cumsum(x), at < width)
        carried += tl.sum(x)


def blocked_scan(x: Tensor) -> Tensor:
    return by_rows(_blocked_scan, x, block=256)
