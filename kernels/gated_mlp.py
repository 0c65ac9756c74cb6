"""y = l3(silu(l1(x)) * l2(x)). The two inner layers share each tile of x, and only their product is stored."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.linear import as_rows, linear, load_rows, own_tile, store_tile, tiling


@triton.jit
def _gated(
    x_ptr: tl.tensor,
    l1_ptr: tl.tensor,
    l2_ptr: tl.tensor,
    hidden_ptr: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    rows, columns = own_tile(M, BLOCK_M, BLOCK_N)
    gate = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    up = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        ks = start + tl.arange(0, BLOCK_K)
        x = load_rows(x_ptr, rows, ks, M, K)
        gate = tl.dot(x, tl.trans(load_rows(l1_ptr, columns, ks, N, K)), gate, input_precision="ieee")
        up = tl.dot(x, tl.trans(load_rows(l2_ptr, columns, ks, N, K)), up, input_precision="ieee")
    # This is still in fp32, so there is one rounding where PyTorch has four.
    store_tile(hidden_ptr, gate * tl.sigmoid(gate) * up, rows, columns, M, N)


def gated_mlp(x: torch.Tensor, l1: torch.Tensor, l2: torch.Tensor, l3: torch.Tensor) -> torch.Tensor:
    if (l1.shape, l1.dtype) != (l2.shape, l2.dtype):
        raise ValueError("l1 and l2 must have one shape and one dtype")
    rows = as_rows(x, l1)
    (M, K), N = rows.shape, len(l1)
    hidden = x.new_empty(*x.shape[:-1], N)
    grid, tiles = tiling(M, N, x.dtype)
    _gated[grid](rows, l1.contiguous(), l2.contiguous(), hidden, M, K, N, **tiles)
    return linear(hidden, l3)
