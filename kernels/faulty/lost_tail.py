"""A linear layer that is right only when 64 divides both M and N."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.linear import as_rows, load_rows, store_tile


@triton.jit
def _linear(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, y_ptr: tl.tensor, M: tl.tensor, K: tl.tensor, N: tl.tensor
) -> None:
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        ks = start + tl.arange(0, 64)
        weight = tl.trans(load_rows(weight_ptr, columns, ks, N, K))
        total = tl.dot(load_rows(x_ptr, rows, ks, M, K), weight, total, input_precision="ieee")
    store_tile(y_ptr, total, rows, columns, M, N)


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    (M, K), N = as_rows(x, weight).shape, len(weight)
    y = x.new_zeros(M, N)
    _linear[(M // 64, N // 64)](x, weight, y, M, K, N)  # The fault: // should be triton.cdiv.
    return y
