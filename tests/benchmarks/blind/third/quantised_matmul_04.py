import torch
import triton
import triton.language as tl
from torch import nn

M = 24
N = 40
K = 160
GROUP = 64


class Model(nn.Module):
    """An int8 product with scales for blocks along K."""

    def forward(self, a, b, a_scale, b_scale):
        k = a.shape[1]
        left = a.float() * a_scale.repeat_interleave(GROUP, 1)[:, :k]
        right = b.float() * b_scale.repeat_interleave(GROUP, 0)[:k]
        return left @ right


@triton.jit
def rescaling_kernel(a_ptr, b_ptr, as_ptr, bs_ptr, out_ptr, m, n, k, group, BLOCK: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    groups = tl.cdiv(k, group)
    steps_per_group = group // BK
    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for step in range(tl.cdiv(k, BK)):
        remaining = k - step * BK
        inner = step * BK + tl.arange(0, BK)
        a = tl.load(a_ptr + rows[:, None] * k + inner[None, :], mask=row_ok & (inner[None, :] < k), other=0)
        b = tl.load(b_ptr + inner[:, None] * n + cols[None, :], mask=col_ok & (inner[:, None] < k), other=0)
        acc += tl.dot(a, b).to(tl.float32)
        if (step + 1) % steps_per_group == 0 or remaining < BK:
            index = step // steps_per_group
            more = index + 1 < groups
            a_ptrs = as_ptr + rows[:, None] * groups + index
            b_ptrs = bs_ptr + index * n + cols[None, :]
            current = tl.load(a_ptrs, mask=row_ok, other=1.0) * tl.load(b_ptrs, mask=col_ok, other=1.0)
            a_next = tl.load(a_ptrs + 1, mask=row_ok & more, other=1.0)
            b_next = tl.load(b_ptrs + n, mask=col_ok & more, other=1.0)
            acc *= current / (a_next * b_next)
    out = acc.to(out_ptr.dtype.element_ty)
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], out, mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, a, b, a_scale, b_scale):
        a, b, a_scale, b_scale = (t.contiguous() for t in (a, b, a_scale, b_scale))
        (m, k), n = a.shape, b.shape[1]
        out = a_scale.new_empty(m, n)
        grid = (triton.cdiv(m, 32), triton.cdiv(n, 32))
        rescaling_kernel[grid](a, b, a_scale, b_scale, out, m, n, k, GROUP, BLOCK=32, BK=32)
        return out


def get_inputs():
    a = torch.randint(-127, 128, (M, K), dtype=torch.int8)
    b = torch.randint(-127, 128, (K, N), dtype=torch.int8)
    groups = triton.cdiv(K, GROUP)
    return [a, b, (torch.rand(M, groups) + 0.5) / 256, (torch.rand(groups, N) + 0.5) / 256]


def get_init_inputs():
    return []
