"""A linear layer whose error grows with K."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.linear import as_rows, load_rows, own_tile, store_tile


@triton.jit
def _linear(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, y_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> None:
    rows, columns = own_tile(M, 64, 64)
    total = tl.zeros((64, 64), tl.bfloat16)  # The fault: this belongs in fp32.
    for start in range(0, K, 32):
        ks = start + tl.arange(0, 32)
        weight = tl.trans(load_rows(weight_ptr, columns, ks, N, K))
        total += tl.dot(load_rows(x_ptr, rows, ks, M, K), weight, input_precision="ieee").to(tl.bfloat16)
    store_tile(y_ptr, total, rows, columns, M, N)


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    (M, K), N = as_rows(x, weight).shape, len(weight)
    y = x.new_empty(M, N)
    _linear[(triton.cdiv(M, 64) * triton.cdiv(N, 64),)](x, weight, y, M, K, N)
    return y
