"""y = x @ weightᵀ, each with one fault."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.awkward.sums import own_split, products
from kernelscope.kernels.launchers import (
    TILE,
    by_tiles,
    own_output_tile,
)
from kernelscope.kernels.linear import load_rows, store_tile

Tensor = torch.Tensor


@triton.jit
def _silent_tf32(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> None:
    rows, columns = own_output_tile()
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, 64):
        ks = start + tl.arange(0, 64)
        weight = tl.trans(load_rows(weight_ptr, columns, ks, N, K))
        total = tl.dot(load_rows(x_ptr, rows, ks, M, K), weight, total)  # The fault: TF32 is the default here.
    store_tile(y_ptr, total, rows, columns, M, N)


def silent_tf32(x: Tensor, weight: Tensor) -> Tensor:
    return by_tiles(_silent_tf32, x, weight, x.new_empty(len(x), len(weight)))


@triton.jit
def _short_reduction(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> None:
    rows, columns = own_output_tile()
    total = products(x_ptr, weight_ptr, rows, columns, 0, K // 64 * 64, M, K, N)  # The fault: it should end at K.
    store_tile(y_ptr, total, rows, columns, M, N)


def short_reduction(x: Tensor, weight: Tensor) -> Tensor:
    return by_tiles(_short_reduction, x, weight, x.new_empty(len(x), len(weight)))


@triton.jit
def _swapped_axes(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> None:
    rows, columns = own_output_tile()
    total = products(x_ptr, weight_ptr, rows, columns, 0, K, M, K, N)
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(y_ptr + rows[:, None] + columns[None, :] * M, total, inside)  # The fault: y is row-major.


def swapped_axes(x: Tensor, weight: Tensor) -> Tensor:
    return by_tiles(_swapped_axes, x, weight, x.new_empty(len(x), len(weight)))


@triton.jit
def _racing_splits(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> None:
    pointers, inside, part = own_split(y_ptr, x_ptr, weight_ptr, M, K, N)
    tl.store(pointers, tl.load(pointers, inside) + part, inside)  # The fault: this should be tl.atomic_add.


def racing_splits(x: Tensor, weight: Tensor) -> Tensor:
    return by_tiles(_racing_splits, x, weight, x.new_zeros(len(x), len(weight), dtype=torch.float32), splits=4)


@triton.jit
def _unzeroed_splits(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> None:
    pointers, inside, part = own_split(y_ptr, x_ptr, weight_ptr, M, K, N)
    tl.atomic_add(pointers, part, inside)


def unzeroed_splits(x: Tensor, weight: Tensor) -> Tensor:
    y = x.new_empty(len(x), len(weight), dtype=torch.float32)  # The fault: this should be new_zeros.
    return by_tiles(_unzeroed_splits, x, weight, y, splits=4)
