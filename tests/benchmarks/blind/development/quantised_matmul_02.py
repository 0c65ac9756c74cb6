import torch
import triton
import triton.language as tl
from torch import nn

M = 36
N = 72
K = 160


class Model(nn.Module):
    """W8A8, with a scale for each token and each output channel."""

    def forward(self, a, b, a_scale, b_scale, bias):
        out = (a.float() * a_scale[:, None]) @ (b.float() * b_scale[:, None]).T
        return (out + bias.float()).to(bias.dtype)


@triton.jit
def int8_gemm_kernel(
    a_ptr,
    b_ptr,
    a_scale_ptr,
    b_scale_ptr,
    bias_ptr,
    out_ptr,
    M,
    N,
    K,
    stride_am,
    stride_bn,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
):
    pid = tl.program_id(0)
    group_tiles = GROUP_M * tl.cdiv(N, BLOCK_N)
    first_m = (pid // group_tiles) * GROUP_M
    group_rows = tl.minimum(tl.cdiv(M, BLOCK_M) - first_m, GROUP_M)
    pid_m = first_m + (pid % group_tiles) % group_rows
    pid_n = (pid % group_tiles) // group_rows
    offs_m = pid_m * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = pid_n * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    mask_m = offs_m < M
    mask_n = offs_n < N
    a_ptrs = a_ptr + offs_m[:, None] * stride_am + offs_k[None, :]
    b_ptrs = b_ptr + offs_n[None, :] * stride_bn + offs_k[:, None]

    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.int32)
    for start in range(0, K, BLOCK_K):
        a = tl.load(a_ptrs, mask=mask_m[:, None] & (offs_k[None, :] < K - start), other=0)
        b = tl.load(b_ptrs, mask=mask_n[None, :] & (offs_k[:, None] < K - start), other=0)
        acc += tl.dot(a, b, out_dtype=tl.int32)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K
    a_scale = tl.load(a_scale_ptr + offs_m, mask=mask_m, other=0.0)
    b_scale = tl.load(b_scale_ptr + offs_n, mask=mask_n, other=0.0)
    out = acc.to(tl.float32) * a_scale[:, None] * b_scale[None, :]
    out += tl.load(bias_ptr + offs_n, mask=mask_n, other=0.0).to(tl.float32)[None, :]
    out_ptrs = out_ptr + offs_m[:, None] * N + offs_n[None, :]
    tl.store(out_ptrs, out.to(out_ptr.dtype.element_ty), mask=mask_m[:, None] & mask_n[None, :])


def int8_gemm(a, b, a_scale, b_scale, bias):
    m, k = a.shape
    n = len(b)
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    int8_gemm_kernel[(triton.cdiv(m, 16) * triton.cdiv(n, 32),)](
        a,
        b,
        a_scale,
        b_scale,
        bias,
        out,
        m,
        n,
        k,
        a.stride(0),
        b.stride(0),
        BLOCK_M=16,
        BLOCK_N=32,
        BLOCK_K=64,
        GROUP_M=2,
    )
    return out


class ModelNew(nn.Module):
    def forward(self, a, b, a_scale, b_scale, bias):
        return int8_gemm(a.contiguous(), b.contiguous(), a_scale, b_scale, bias).to(bias.dtype)


def get_inputs():
    a, b = (torch.randint(-127, 128, (rows, K), dtype=torch.int8) for rows in (M, N))
    return [a, b, 0.02 + 0.02 * torch.rand(M), 0.002 + 0.002 * torch.rand(N), torch.randn(N).half()]


def get_init_inputs():
    return []
