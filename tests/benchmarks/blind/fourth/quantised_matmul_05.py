import torch
import triton
import triton.language as tl
from torch import nn

M = 8
N = 40
K = 128
SPLITS = 4


class Model(nn.Module):
    """Two linear layers that share int8 weights with a scale for each channel."""

    def forward(self, x, y, w, scale):
        w = w.float() * scale
        return nn.functional.silu(x @ w) * (y @ w)


@triton.jit
def split_kernel(x_ptr, w_ptr, s_ptr, out_ptr, m, n, k, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(tl.program_id(2) * BLOCK, k, tl.num_programs(2) * BLOCK):
        inner = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + rows[:, None] * k + inner[None, :], mask=row_ok & (inner[None, :] < k), other=0.0)
        w = tl.load(w_ptr + inner[:, None] * n + cols[None, :], mask=col_ok & (inner[:, None] < k), other=0)
        acc += tl.dot(x, w.to(tl.float32), input_precision="ieee")
    scale = tl.load(s_ptr + cols[None, :], mask=col_ok, other=0.0)
    tl.atomic_add(out_ptr + rows[:, None] * n + cols[None, :], acc * scale, mask=row_ok & col_ok)


@triton.jit
def gate_kernel(gate_ptr, up_ptr, out_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + offsets, mask=offsets < count, other=0.0)
    up = tl.load(up_ptr + offsets, mask=offsets < count, other=0.0)
    tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=offsets < count)


def linear(x, w, scale):
    (m, k), n = x.shape, w.shape[1]
    product = x.new_empty(m, n)
    grid = (triton.cdiv(m, 16), triton.cdiv(n, 16), SPLITS)
    split_kernel[grid](x, w, scale, product, m, n, k, BLOCK=16)
    return product


class ModelNew(nn.Module):
    def forward(self, x, y, w, scale):
        x, y, w, scale = (t.contiguous() for t in (x, y, w, scale))
        gate, up = linear(x, w, scale), linear(y, w, scale)
        out = torch.empty_like(gate)
        gate_kernel[(triton.cdiv(out.numel(), 128),)](gate, up, out, out.numel(), BLOCK=128)
        return out


def get_inputs():
    w = torch.randint(-127, 128, (K, N), dtype=torch.int8)
    return [torch.randn(M, K), torch.randn(M, K), w, (torch.rand(N) + 0.5) / 800]


def get_init_inputs():
    return []
