import torch
import triton
import triton.language as tl
from torch import nn

M = 18
N = 48
K = 96
GROUP = 32


class Model(nn.Module):
    """A product with asymmetric 4-bit weights, eight to a word along K."""

    def forward(self, x, packed, zeros, scales):
        shifts = torch.arange(0, 32, 4, device=x.device)
        codes = ((packed[:, None, :] >> shifts[None, :, None]) & 15).flatten(0, 1)
        weight = (codes - zeros.repeat_interleave(GROUP, 0)) * scales.float().repeat_interleave(GROUP, 0)
        return (x.float() @ weight).to(x.dtype)


@triton.jit
def gptq_kernel(x_ptr, w_ptr, zero_ptr, scale_ptr, out_ptr, m, n, k, G: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for group in range(k // G):
        inner = group * G + tl.arange(0, G)
        x = tl.load(x_ptr + rows[:, None] * k + inner[None, :], mask=row_ok, other=0.0)
        words = tl.load(w_ptr + (inner[:, None] // 8) * n + cols[None, :], mask=col_ok, other=0)
        codes = (words >> (inner[:, None] % 8 * 4)) & 15
        zero = tl.load(zero_ptr + group * n + cols[None, :], mask=col_ok, other=0) + 1
        scale = tl.load(scale_ptr + group * n + cols[None, :], mask=col_ok, other=0.0)
        acc += tl.dot(x, (codes - zero).to(x.dtype)) * scale.to(tl.float32)
    out = acc.to(out_ptr.dtype.element_ty)
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], out, mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, x, packed, zeros, scales):
        x, packed, scales = x.contiguous(), packed.contiguous(), scales.contiguous()
        points = zeros.to(torch.int32).contiguous()
        (m, k), n = x.shape, packed.shape[1]
        out = x.new_empty(m, n)
        grid = (triton.cdiv(m, 32), triton.cdiv(n, 32))
        gptq_kernel[grid](x, packed, points, scales, out, m, n, k, G=GROUP, BLOCK=32)
        return out


def get_inputs():
    packed = torch.randint(-(2**31), 2**31 - 1, (K // 8, N), dtype=torch.int32)
    zeros = torch.randint(4, 12, (K // GROUP, N), dtype=torch.int8)
    scales = (0.01 + 0.03 * torch.rand(K // GROUP, N)).half()
    return [torch.randn(M, K).half(), packed, zeros, scales]


def get_init_inputs():
    return []
