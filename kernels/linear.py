"""y = x @ weightᵀ. A program owns a tile of y, and walks along K."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def load_rows(ptr: tl.tensor, rows: tl.tensor, ks: tl.tensor, count: tl.tensor, K: tl.tensor) -> tl.tensor:
    """Loads a tile of a contiguous [count, K] matrix. Past an edge it reads 0, which adds nothing to a dot product."""
    inside = (rows[:, None] < count) & (ks[None, :] < K)
    return tl.load(ptr + rows[:, None].to(tl.int64) * K + ks[None, :], inside, 0.0)


@triton.jit
def store_tile(
    ptr: tl.tensor, tile: tl.tensor, rows: tl.tensor, columns: tl.tensor, M: tl.tensor, N: tl.tensor
) -> None:
    """Stores a tile into a contiguous [M, N] matrix, rounding to its dtype."""
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(ptr + rows[:, None].to(tl.int64) * N + columns[None, :], tile.to(ptr.dtype.element_ty), inside)


@triton.jit
def own_tile(M: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Returns this program's rows and columns. The grid is flat, since a GPU allows only 65,535 on its other axes."""
    down = tl.cdiv(M, BLOCK_M)
    rows = (tl.program_id(0) % down) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = (tl.program_id(0) // down) * BLOCK_N + tl.arange(0, BLOCK_N)
    return rows, columns


@triton.jit
def _linear(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    y_ptr: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    rows, columns = own_tile(M, BLOCK_M, BLOCK_N)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        ks = start + tl.arange(0, BLOCK_K)
        x = load_rows(x_ptr, rows, ks, M, K)
        weight = load_rows(weight_ptr, columns, ks, N, K)
        # Without "ieee", a GPU cuts fp32 operands to the 11 bits of TF32.
        total = tl.dot(x, tl.trans(weight), total, input_precision="ieee")
    store_tile(y_ptr, total, rows, columns, M, N)


@triton.jit
def _large_linear(
    x: tl.tensor,
    weight: tl.tensor,
    y: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Runs a persistent program on each multiprocessor. Descriptors fill and clip the tiles at the edges."""
    down, across = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        # Programs go down bands of 8 tiles, so that those which run at one time share their operands in the cache.
        band, place = tile // (8 * across) * 8, tile % (8 * across)
        height = tl.minimum(down - band, 8)
        row, column = (band + place % height) * BLOCK_M, place // height * BLOCK_N
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(tl.cdiv(K, BLOCK_K)):
            total = tl.dot(x.load([row, step * BLOCK_K]), tl.trans(weight.load([column, step * BLOCK_K])), total)
        y.store([row, column], total.to(y.dtype))


def _suits_descriptors(*matrices: torch.Tensor) -> bool:
    """Says whether the large kernel applies.

    Descriptors need rows that start on 16 bytes, and tiles this large need the shared memory of an H100 or a B200.
    """
    x = matrices[0]
    aligned = all(each.numel() and each.data_ptr() % 16 == each.shape[1] % 8 == 0 for each in matrices)
    fits = x.device.type == "cpu" or torch.cuda.get_device_properties(x.device).major in (9, 10)
    return aligned and fits and len(x) >= 256 and x.element_size() == 2


def as_rows(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Returns x as a contiguous [M, K] matrix, if it fits the weight."""
    if weight.dim() != 2 or x.shape[-1] != weight.shape[1]:
        raise ValueError(f"x is {list(x.shape)} and weight is {list(weight.shape)}: their K must be equal")
    if (x.dtype, x.device) != (weight.dtype, weight.device):
        raise ValueError("x and weight must have one dtype and be on one device")
    return x.reshape(-1, x.shape[-1]).contiguous()


def tiling(M: int, N: int, dtype: torch.dtype) -> tuple[tuple[int], dict[str, int]]:
    """Returns the grid and its tile sizes. With few rows only the weight's bandwidth counts, so tiles are narrow."""
    if M <= 16:
        m, n, k, warps = 16, 32, 512 // dtype.itemsize, 4
    elif M < 256 or dtype == torch.float32:
        m, n, k, warps = 64, 64, 32, 4
    else:
        m, n, k, warps = 128, 128, 64, 8
    return (triton.cdiv(M, m) * triton.cdiv(N, n),), {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "num_warps": warps}


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows = as_rows(x, weight)
    (M, K), N = rows.shape, len(weight)
    y = x.new_empty(*x.shape[:-1], N)
    matrices = rows, weight.contiguous(), y.view(M, N)
    if _suits_descriptors(*matrices):
        described = map(TensorDescriptor.from_tensor, matrices, ([128, 64], [256, 64], [128, 256]))
        tile_count = triton.cdiv(M, 128) * triton.cdiv(N, 256)
        programs = 4 if x.device.type == "cpu" else torch.cuda.get_device_properties(x.device).multi_processor_count
        _large_linear[(min(tile_count, programs),)](*described, M, K, N, 128, 256, 64, num_warps=8, num_stages=3)
    else:
        grid, tiles = tiling(M, N, x.dtype)
        _linear[grid](*matrices, M, K, N, **tiles)
    return y
