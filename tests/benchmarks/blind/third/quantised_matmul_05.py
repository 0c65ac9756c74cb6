import torch
import triton
import triton.language as tl
from torch import nn

M = 26
N = 32
K = 128
SPLITS = 2


class Model(nn.Module):
    """An int8 product with a scale for each row and each column."""

    def forward(self, a, b, a_scale, b_scale):
        return ((a.float() @ b.float()) * a_scale[:, None] * b_scale).half()


@triton.jit
def partial_kernel(a_ptr, b_ptr, work_ptr, m, n, k, region, BLOCK: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    split = tl.program_id(2)
    acc = tl.zeros([BLOCK, BLOCK], tl.int32)
    for start in range(split * BK, k, tl.num_programs(2) * BK):
        inner = start + tl.arange(0, BK)
        a = tl.load(a_ptr + rows[:, None] * k + inner[None, :], mask=row_ok & (inner[None, :] < k), other=0)
        b = tl.load(b_ptr + inner[:, None] * n + cols[None, :], mask=col_ok & (inner[:, None] < k), other=0)
        acc += tl.dot(a, b)
    tl.store(work_ptr + (split * region + rows[:, None]) * n + cols[None, :], acc, mask=col_ok)


@triton.jit
def reduce_kernel(work_ptr, as_ptr, bs_ptr, out_ptr, m, n, region, splits, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    total = tl.zeros([BLOCK, BLOCK], tl.int32)
    for split in range(splits):
        offsets = (split * region + rows[:, None]) * n + cols[None, :]
        total += tl.load(work_ptr + offsets, mask=row_ok & col_ok, other=0)
    a_scale = tl.load(as_ptr + rows[:, None], mask=row_ok, other=0.0)
    b_scale = tl.load(bs_ptr + cols[None, :], mask=col_ok, other=0.0)
    acc = total.to(tl.float32) * a_scale * b_scale
    out = acc.to(out_ptr.dtype.element_ty)
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], out, mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, a, b, a_scale, b_scale):
        a, b, a_scale, b_scale = (t.contiguous() for t in (a, b, a_scale, b_scale))
        (m, k), n = a.shape, b.shape[1]
        tiles_m, tiles_n = triton.cdiv(m, 16), triton.cdiv(n, 16)
        region = m
        work = a.new_empty(SPLITS * tiles_m * 16, n, dtype=torch.int32)
        out = a.new_empty(m, n, dtype=torch.float16)
        partial_kernel[(tiles_m, tiles_n, SPLITS)](a, b, work, m, n, k, region, BLOCK=16, BK=32)
        reduce_kernel[(tiles_m, tiles_n)](work, a_scale, b_scale, out, m, n, region, SPLITS, BLOCK=16)
        return out


def get_inputs():
    a = torch.randint(-127, 128, (M, K), dtype=torch.int8)
    b = torch.randint(-127, 128, (K, N), dtype=torch.int8)
    return [a, b, (torch.rand(M) + 0.5) / 256, (torch.rand(N) + 0.5) / 256]


def get_init_inputs():
    return []
