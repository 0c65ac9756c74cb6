import torch
import triton
import triton.language as tl
from torch import nn

M = 80
N = 32
K = 64
DIES = 4


class Model(nn.Module):
    """An int8 linear layer with a scale for each token and each channel."""

    def forward(self, x, w, x_scale, w_scale, bias):
        return (x.float() @ w.float().t()) * x_scale[:, None] * w_scale + bias


@triton.jit
def tile_of(pid, tiles, dies):
    per_die = tl.cdiv(tiles, dies)
    die = pid % dies
    first = die * per_die
    return first + pid // dies


@triton.jit
def w8a8_kernel(x_ptr, w_ptr, xs_ptr, ws_ptr, b_ptr, out_ptr, m, n, k, dies, BLOCK: tl.constexpr, BK: tl.constexpr):
    tiles_n = tl.cdiv(n, BLOCK)
    tile = tile_of(tl.program_id(0), tl.num_programs(0), dies)
    rows = tile // tiles_n * BLOCK + tl.arange(0, BLOCK)
    cols = tile % tiles_n * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros([BLOCK, BLOCK], tl.int32)
    for start in range(0, k, BK):
        inner = start + tl.arange(0, BK)
        x = tl.load(x_ptr + rows[:, None] * k + inner[None, :], mask=row_ok & (inner[None, :] < k), other=0)
        w = tl.load(w_ptr + cols[None, :] * k + inner[:, None], mask=col_ok & (inner[:, None] < k), other=0)
        acc += tl.dot(x, w)
    x_scale = tl.load(xs_ptr + rows[:, None], mask=row_ok, other=0.0)
    w_scale = tl.load(ws_ptr + cols[None, :], mask=col_ok, other=0.0)
    bias = tl.load(b_ptr + cols[None, :], mask=col_ok, other=0.0)
    out = acc.to(tl.float32) * x_scale * w_scale + bias
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], out, mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, x, w, x_scale, w_scale, bias):
        tensors = [t.contiguous() for t in (x, w, x_scale, w_scale, bias)]
        (m, k), n = x.shape, w.shape[0]
        out = bias.new_empty(m, n)
        grid = (triton.cdiv(m, 16) * triton.cdiv(n, 16),)
        w8a8_kernel[grid](*tensors, out, m, n, k, DIES, BLOCK=16, BK=32)
        return out


def get_inputs():
    x = torch.randint(-127, 128, (M, K), dtype=torch.int8)
    w = torch.randint(-127, 128, (N, K), dtype=torch.int8)
    return [x, w, (torch.rand(M) + 0.5) / 256, (torch.rand(N) + 0.5) / 256, torch.randn(N)]


def get_init_inputs():
    return []
