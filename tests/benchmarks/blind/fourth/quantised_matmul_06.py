import torch
import triton
import triton.language as tl
from torch import nn

M = 14
N = 24
GROUPS = 3
GROUP = 32


class Model(nn.Module):
    """A linear layer with 8-bit unsigned weights in groups."""

    def __init__(self, symmetric):
        super().__init__()
        self.symmetric = symmetric

    def forward(self, x, codes, scales, zeros):
        centre = 128 if self.symmetric else zeros.float().repeat_interleave(GROUP, 0)
        return x @ ((codes.float() - centre) * scales.repeat_interleave(GROUP, 0))


@triton.jit
def w8_kernel(x_ptr, w_ptr, s_ptr, z_ptr, out_ptr, m, n, k, group, HAS_ZEROS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        mask = col_ok & (inner[:, None] < k)
        x = tl.load(x_ptr + rows[:, None] * k + inner[None, :], mask=row_ok & (inner[None, :] < k), other=0.0)
        w = tl.load(w_ptr + inner[:, None] * n + cols[None, :], mask=mask, other=0).to(tl.float32)
        groups = (inner[:, None] // group) * n + cols[None, :]
        if HAS_ZEROS:
            w -= tl.load(z_ptr + groups, mask=mask, other=0).to(tl.float32)
        else:
            w -= 128.0
        w *= tl.load(s_ptr + groups, mask=mask, other=0.0)
        acc += tl.dot(x, w, input_precision="ieee")
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], acc, mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def __init__(self, symmetric):
        super().__init__()
        self.symmetric = symmetric

    def forward(self, x, codes, scales, zeros):
        tensors = [t.contiguous() for t in (x, codes, scales, zeros)]
        (m, k), n = x.shape, codes.shape[1]
        has_zeros = zeros.numel() > 0
        out = x.new_empty(m, n)
        grid = (triton.cdiv(m, 16), triton.cdiv(n, 16))
        w8_kernel[grid](*tensors, out, m, n, k, GROUP, HAS_ZEROS=has_zeros, BLOCK=16)
        return out


def get_inputs():
    codes = torch.randint(0, 256, (GROUPS * GROUP, N), dtype=torch.uint8)
    zeros = torch.full((GROUPS, N), 127, dtype=torch.uint8)
    return [torch.randn(M, GROUPS * GROUP), codes, (torch.rand(GROUPS, N) + 0.5) / 500, zeros]


def get_init_inputs():
    return [True]
