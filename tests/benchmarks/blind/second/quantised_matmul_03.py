"""Product of bf16 activations and MXFP4 weights."""

import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 24
IN_DIM = 128
OUT_DIM = 48
GROUP = 32


class Model(nn.Module):
    def forward(self, x, packed, exponents):
        values = torch.tensor([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0], device=x.device)
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).long()
        w = torch.cat([values, -values])[codes] * torch.exp2(exponents.float() - 127).repeat_interleave(GROUP, 1)
        return (x.float() @ w.T).to(x.dtype)


@triton.jit
def decode_e2m1(code):
    sign = (code >> 3) & 1
    exponent = (code >> 1) & 3
    mantissa = code & 1
    magnitude = ((exponent + 126) << 23) | (mantissa << 22)
    return ((sign << 31) | magnitude).to(tl.float32, bitcast=True)


@triton.jit
def mxfp4_kernel(
    X,
    W,
    Exponents,
    Out,
    M,
    N,
    K,
    stride_x,
    stride_w,
    stride_e,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_ok = rows[:, None] < M
    col_ok = cols[None, :] < N
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for group in range(K // BLOCK_K):
        depth = group * BLOCK_K + tl.arange(0, BLOCK_K)
        x = tl.load(X + rows[:, None] * stride_x + depth[None, :], mask=row_ok, other=0.0)
        packed = tl.load(W + cols[None, :] * stride_w + depth[:, None] // 2, mask=col_ok, other=0).to(tl.int32)
        codes = (packed >> (depth[:, None] % 2 * 4)) & 15
        biased = tl.load(Exponents + cols[None, :] * stride_e + group, mask=col_ok, other=127).to(tl.int32)
        scale = (biased << 23).to(tl.float32, bitcast=True)
        w = decode_e2m1(codes) * scale
        acc = tl.dot(x, w.to(x.dtype), acc)
    tl.store(Out + rows[:, None] * N + cols[None, :], acc.to(Out.dtype.element_ty), mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, x, packed, exponents):
        x, packed, exponents = x.contiguous(), packed.contiguous(), exponents.contiguous()
        (m, k), n = x.shape, len(packed)
        out = x.new_empty(m, n)
        strides = (x.stride(0), packed.stride(0), exponents.stride(0))
        mxfp4_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 32))](
            x, packed, exponents, out, m, n, k, *strides, 16, 32, GROUP
        )
        return out


def get_inputs():
    packed = torch.randint(0, 256, (OUT_DIM, IN_DIM // 2), dtype=torch.uint8)
    exponents = torch.randint(120, 124, (OUT_DIM, IN_DIM // GROUP), dtype=torch.uint8)
    return [torch.randn(ROWS, IN_DIM, dtype=torch.bfloat16), packed, exponents]


def get_init_inputs():
    return []
