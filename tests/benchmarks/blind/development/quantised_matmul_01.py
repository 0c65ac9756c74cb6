import torch
import triton
import triton.language as tl
from torch import nn

M = 20
N = 64
K = 256
GROUP_SIZE = 32


class Model(nn.Module):
    """W4A16, with eight columns in each word, and a scale and a zero point for each group of rows."""

    def forward(self, x, qweight, qzeros, scales):
        shifts = torch.arange(0, 32, 4, device=x.device)
        codes, zeros = (((t[..., None] >> shifts) & 15).flatten(1) for t in (qweight, qzeros))
        group = len(qweight) // len(scales)
        weight = (codes - zeros.repeat_interleave(group, 0)).to(x.dtype) * scales.repeat_interleave(group, 0)
        return x @ weight


@triton.jit
def w4a16_kernel(
    x_ptr,
    w_ptr,
    zero_ptr,
    scale_ptr,
    out_ptr,
    M,
    N,
    K,
    group_size,
    stride_xm,
    stride_wk,
    stride_zg,
    stride_sg,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    mask_m = offs_m < M
    mask_n = offs_n < N
    words = offs_n // 8
    shifts = (offs_n % 8) * 4
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        offs_k = start + tl.arange(0, BLOCK_K)
        mask_k = offs_k < K
        x_ptrs = x_ptr + offs_m[:, None] * stride_xm + offs_k[None, :]
        x = tl.load(x_ptrs, mask=mask_m[:, None] & mask_k[None, :], other=0.0)
        w_ptrs = w_ptr + offs_k[:, None] * stride_wk + words[None, :]
        packed = tl.load(w_ptrs, mask=mask_k[:, None] & mask_n[None, :], other=0)
        codes = (packed >> shifts[None, :]) & 15
        group = start // group_size
        zeros = (tl.load(zero_ptr + group * stride_zg + words, mask=mask_n, other=0) >> shifts) & 15
        scales = tl.load(scale_ptr + group * stride_sg + offs_n, mask=mask_n, other=0.0)
        w = (codes - zeros[None, :]).to(x.dtype) * scales[None, :]
        acc = tl.dot(x, w, acc)
    out_ptrs = out_ptr + offs_m[:, None] * N + offs_n[None, :]
    tl.store(out_ptrs, acc.to(out_ptr.dtype.element_ty), mask=mask_m[:, None] & mask_n[None, :])


class ModelNew(nn.Module):
    def forward(self, x, qweight, qzeros, scales):
        x, scales = x.contiguous(), scales.contiguous()
        m, k = x.shape
        groups, n = scales.shape
        group_size = k // groups
        block_m = 32 if m <= 64 else 64
        block_n = 32
        block_k = 64 if m <= 64 else 32
        out = x.new_empty(m, n)
        w4a16_kernel[(triton.cdiv(m, block_m), triton.cdiv(n, block_n))](
            x,
            qweight,
            qzeros,
            scales,
            out,
            m,
            n,
            k,
            group_size,
            x.stride(0),
            qweight.stride(0),
            qzeros.stride(0),
            scales.stride(0),
            BLOCK_M=block_m,
            BLOCK_N=block_n,
            BLOCK_K=block_k,
        )
        return out


def get_inputs():
    qweight = torch.randint(-(2**31), 2**31, (K, N // 8)).int()
    zeros = torch.randint(7, 10, (K // GROUP_SIZE, N // 8, 8))
    qzeros = (zeros << torch.arange(0, 32, 4)).sum(-1).int()
    scales = (0.01 + 0.01 * torch.rand(K // GROUP_SIZE, N)).half()
    return [torch.randn(M, K).half(), qweight, qzeros, scales]


def get_init_inputs():
    return []
