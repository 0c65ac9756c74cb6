import torch
import triton
import triton.language as tl
from torch import nn

M = 20
N = 48
K = 128
GROUP = 32


class Model(nn.Module):
    """An int8 product with a scale for each group along K, on both sides."""

    def forward(self, a, b, a_scale, b_scale):
        left = a.float() * a_scale.repeat_interleave(GROUP, 1)
        right = b.float() * b_scale.repeat_interleave(GROUP, 0)
        return (left @ right).half()


@triton.jit
def block_matmul_kernel(a_ptr, b_ptr, as_ptr, bs_ptr, out_ptr, m, n, k, group, BLOCK: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    groups = tl.cdiv(k, group)
    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, BK):
        inner = start + tl.arange(0, BK)
        a = tl.load(a_ptr + rows[:, None] * k + inner[None, :], mask=row_ok & (inner[None, :] < k), other=0)
        b = tl.load(b_ptr + inner[:, None] * n + cols[None, :], mask=col_ok & (inner[:, None] < k), other=0)
        index = start // group
        a_scale = tl.load(as_ptr + rows[:, None] * groups + index, mask=row_ok, other=0.0)
        b_scale = tl.load(bs_ptr + index * n + cols[None, :], mask=col_ok, other=0.0)
        acc += tl.dot(a, b).to(tl.float32) * a_scale * b_scale
    out = acc.to(out_ptr.dtype.element_ty)
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], out, mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, a, b, a_scale, b_scale):
        a, b, a_scale, b_scale = (t.contiguous() for t in (a, b, a_scale, b_scale))
        (m, k), n = a.shape, b.shape[1]
        out = a.new_empty(m, n, dtype=torch.float16)
        grid = (triton.cdiv(m, 32), triton.cdiv(n, 32))
        block_matmul_kernel[grid](a, b, a_scale, b_scale, out, m, n, k, GROUP, BLOCK=32, BK=64)
        return out


def get_inputs():
    a = torch.randint(-127, 128, (M, K), dtype=torch.int8)
    b = torch.randint(-127, 128, (K, N), dtype=torch.int8)
    a_scale = (torch.rand(M, K // GROUP) + 0.2) / 127
    b_scale = (torch.rand(K // GROUP, N) + 0.2) / 127
    return [a, b, a_scale, b_scale]


def get_init_inputs():
    return []
