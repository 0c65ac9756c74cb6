"""A persistent int8 linear layer, whose leftover tiles are shared out along K."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

M = 60
N = 150
K = 128
WORKERS = 4


class Model(nn.Module):
    def forward(self, a, b, scale_a, scale_b, bias):
        return F.linear(a.float() * scale_a[:, None], b.float() * scale_b[:, None], bias.float()).to(bias.dtype)


@triton.jit
def tile_indices(tile, n, T: tl.constexpr):
    return tile // tl.cdiv(n, T) * T + tl.arange(0, T), tile % tl.cdiv(n, T) * T + tl.arange(0, T)


@triton.jit
def multiply(A, B, rows, cols, m, n, k, first, step, T: tl.constexpr):
    acc = tl.zeros([T, T], tl.int32)
    for start in range(first * T, k, step * T):
        ks = start + tl.arange(0, T)
        a = tl.load(A + rows[:, None] * k + ks[None, :], mask=(rows[:, None] < m) & (ks[None, :] < k), other=0)
        b = tl.load(B + cols[None, :] * k + ks[:, None], mask=(cols[None, :] < n) & (ks[:, None] < k), other=0)
        acc += tl.dot(a, b, out_dtype=tl.int32)
    return acc


@triton.jit
def dequantise(acc, ScaleA, ScaleB, rows, cols, m, n):
    scale_a = tl.load(ScaleA + rows, mask=rows < m, other=0.0)
    scale_b = tl.load(ScaleB + cols, mask=cols < n, other=0.0)
    return acc.to(tl.float32) * scale_a[:, None] * scale_b[None, :]


@triton.jit
def store_tile(C, values, rows, cols, m, n):
    mask = (rows[:, None] < m) & (cols[None, :] < n)
    tl.store(C + rows[:, None] * n + cols[None, :], values.to(C.dtype.element_ty), mask=mask)


@triton.jit
def stream_kernel(A, B, ScaleA, ScaleB, Bias, C, Work, m, n, k, whole, tiles, T: tl.constexpr):
    pid, workers = tl.program_id(0), tl.num_programs(0)
    for tile in range(pid, whole, workers):
        rows, cols = tile_indices(tile, n, T)
        y = dequantise(multiply(A, B, rows, cols, m, n, k, 0, 1, T), ScaleA, ScaleB, rows, cols, m, n)
        y += tl.load(Bias + cols, mask=cols < n, other=0.0).to(tl.float32)[None, :]
        store_tile(C, y, rows, cols, m, n)
    cells = tl.arange(0, T)[:, None] * T + tl.arange(0, T)[None, :]
    for tile in range(whole, tiles):
        rows, cols = tile_indices(tile, n, T)
        part = multiply(A, B, rows, cols, m, n, k, pid, workers, T)
        tl.store(Work + ((tile - whole) * workers + pid) * T * T + cells, part)


@triton.jit
def fixup_kernel(Work, ScaleA, ScaleB, C, m, n, whole, workers, T: tl.constexpr):
    index = tl.program_id(0)
    rows, cols = tile_indices(whole + index, n, T)
    cells = tl.arange(0, T)[:, None] * T + tl.arange(0, T)[None, :]
    acc = tl.zeros([T, T], tl.int32)
    for worker in range(workers):
        acc += tl.load(Work + (index * workers + worker) * T * T + cells)
    total = dequantise(acc, ScaleA, ScaleB, rows, cols, m, n)
    store_tile(C, total, rows, cols, m, n)


class ModelNew(nn.Module):
    def forward(self, a, b, scale_a, scale_b, bias):
        (m, k), n = a.shape, len(b)
        size = 32
        tiles = triton.cdiv(m, size) * triton.cdiv(n, size)
        shared = tiles % WORKERS
        whole = tiles - shared
        c = torch.empty(m, n, dtype=bias.dtype, device=a.device)
        work = torch.empty(max(shared, 1), WORKERS, size, size, dtype=torch.int32, device=a.device)
        stream_kernel[(WORKERS,)](a, b, scale_a, scale_b, bias, c, work, m, n, k, whole, tiles, T=size)
        if shared:
            fixup_kernel[(shared,)](work, scale_a, scale_b, c, m, n, whole, WORKERS, T=size)
        return c


def get_inputs():
    a, b = (torch.randint(-127, 128, (rows, K), dtype=torch.int8) for rows in (M, N))
    return [a, b, 0.01 + 0.02 * torch.rand(M), 0.001 + 0.001 * torch.rand(N), torch.randn(N).half()]


def get_init_inputs():
    return []
