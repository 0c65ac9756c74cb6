import torch
import triton
import triton.language as tl
from torch import nn

M = 20
N = 32
K = 96
GROUP = 32


class Model(nn.Module):
    """A product with 4-bit weights, two to a byte along K, with a scale and a scaled zero for each group."""

    def forward(self, x, packed, scales, zeros):
        codes = torch.stack([packed & 15, packed >> 4], 1).flatten(0, 1).float()
        weight = codes * scales.repeat_interleave(GROUP, 0) + zeros.repeat_interleave(GROUP, 0)
        return (x.float() @ weight.to(x.dtype).float()).to(x.dtype)


@triton.jit
def load_weight(w_ptr, scale_ptr, zero_ptr, group, cols, n, G: tl.constexpr):
    inner = group * G + tl.arange(0, G)[:, None]
    live = cols[None, :] < n
    byte = tl.load(w_ptr + (inner // 2) * n + cols[None, :], mask=live, other=0)
    codes = (byte.to(tl.int32) >> (inner % 2 * 4)) & 15
    scale = tl.load(scale_ptr + group * n + cols[None, :], mask=live, other=0.0)
    zero = tl.load(zero_ptr + group * n + cols[None, :], mask=live, other=0.0)
    return codes.to(tl.float32) * scale + zero


@triton.jit
def gemv_kernel(x_ptr, w_ptr, scale_ptr, zero_ptr, out_ptr, n, k, G: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    acc = tl.zeros([BLOCK], tl.float32)
    for group in range(k // G):
        x = tl.load(x_ptr + row * k + group * G + tl.arange(0, G)).to(tl.float32)
        acc += tl.sum(x[:, None] * load_weight(w_ptr, scale_ptr, zero_ptr, group, cols, n, G), 0)
    tl.store(out_ptr + row * n + cols, acc.to(out_ptr.dtype.element_ty), mask=cols < n)


@triton.jit
def gemm_kernel(x_ptr, w_ptr, scale_ptr, zero_ptr, out_ptr, m, n, k, G: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for group in range(k // G):
        x = tl.load(x_ptr + rows[:, None] * k + group * G + tl.arange(0, G)[None, :], mask=row_ok, other=0.0)
        acc += tl.dot(x, load_weight(w_ptr, scale_ptr, zero_ptr, group, cols, n, G).to(x.dtype))
    out = acc.to(out_ptr.dtype.element_ty)
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], out, mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, x, packed, scales, zeros):
        x, packed, scales, zeros = (t.contiguous() for t in (x, packed, scales, zeros))
        (m, k), n = x.shape, packed.shape[1]
        out = x.new_empty(m, n)
        if m < 8:
            gemv_kernel[(m, triton.cdiv(n, 16))](x, packed, scales, zeros, out, n, k, G=GROUP, BLOCK=16)
        else:
            grid = (triton.cdiv(m, 16), triton.cdiv(n, 16))
            gemm_kernel[grid](x, packed, scales, zeros - 8 * scales, out, m, n, k, G=GROUP, BLOCK=16)
        return out


def get_inputs():
    packed = torch.randint(0, 256, (K // 2, N), dtype=torch.uint8)
    scales = 0.01 + 0.03 * torch.rand(K // GROUP, N)
    return [torch.randn(M, K).half(), packed, scales, -scales * torch.randint(4, 12, scales.shape)]


def get_init_inputs():
    return []
