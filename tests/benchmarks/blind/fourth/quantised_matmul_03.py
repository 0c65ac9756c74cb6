import torch
import triton
import triton.language as tl
from torch import nn

M = 20
N_TILES = 2
K_TILES = 3
TILE = 32


class Model(nn.Module):
    """An int8 product with scales for strips of the activations and for tiles of the weights."""

    def forward(self, a, b, a_scale, b_scale):
        a = a.float() * a_scale.repeat_interleave(TILE, 1)
        b = b.float() * b_scale.repeat_interleave(TILE, 0).repeat_interleave(TILE, 1)
        return a @ b


@triton.jit
def blockwise_kernel(
    a_ptr, b_ptr, as_ptr, bs_ptr, out_ptr, m, n, k, tile, stride_am, stride_ak, stride_bk, stride_bn, BT: tl.constexpr
):
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    tile_n = tl.program_id(1)
    lanes = tl.arange(0, BT)
    cols = tile_n * tile + lanes
    a_mask = (rows[:, None] < m) & (lanes[None, :] < tile)
    b_mask = (lanes[:, None] < tile) & (lanes[None, :] < tile)
    k_tiles = k // tile
    acc = tl.zeros([16, BT], tl.float32)
    for tile_k in range(k_tiles):
        inner = tile_k * tile + lanes
        a = tl.load(a_ptr + rows[:, None] * k + inner[None, :], mask=a_mask, other=0)
        b = tl.load(b_ptr + inner[:, None] * n + cols[None, :], mask=b_mask, other=0)
        a_scale = tl.load(as_ptr + rows * k_tiles + tile_k, mask=rows < m, other=0.0)
        b_scale = tl.load(bs_ptr + tile_k * stride_bk + tile_n * stride_bn)
        acc += tl.dot(a, b).to(tl.float32) * a_scale[:, None] * b_scale
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], acc, mask=a_mask)


class ModelNew(nn.Module):
    def forward(self, a, b, a_scale, b_scale):
        a, b = a.contiguous(), b.contiguous()
        (m, k), n = a.shape, b.shape[1]
        out = a.new_empty(m, n, dtype=torch.float32)
        strides = (*a_scale.stride(), *b_scale.stride())
        block = max(32, triton.next_power_of_2(TILE))
        grid = (triton.cdiv(m, 16), n // TILE)
        blockwise_kernel[grid](a, b, a_scale, b_scale, out, m, n, k, TILE, *strides, BT=block)
        return out


def get_inputs():
    a = torch.randint(-127, 128, (M, K_TILES * TILE), dtype=torch.int8)
    b = torch.randint(-127, 128, (K_TILES * TILE, N_TILES * TILE), dtype=torch.int8)
    a_scale = ((torch.rand(K_TILES, M) + 0.5) / 256).t()
    b_scale = ((torch.rand(N_TILES, K_TILES) + 0.5) / 256).t()
    return [a, b, a_scale, b_scale]


def get_init_inputs():
    return []
