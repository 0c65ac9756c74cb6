import torch
import triton
import triton.language as tl
from torch import nn

M = 24
N = 80
K = 128
GROUP_SIZE = -1


class Model(nn.Module):
    """W8A16. A group size of -1 means one scale for each output channel."""

    def __init__(self, group_size):
        super().__init__()
        self.group_size = group_size

    def forward(self, x, qweight, scales, bias):
        weight = (qweight.float() - 128) * scales.float().repeat_interleave(len(qweight) // len(scales), 0)
        return (x.float() @ weight + bias.float()).to(x.dtype)


@triton.jit
def w8a16_kernel(
    x_ptr,
    w_ptr,
    scale_ptr,
    bias_ptr,
    out_ptr,
    M,
    N,
    K,
    group_size,
    stride_xm,
    stride_wk,
    stride_sg,
    stride_om,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    mask_m = offs_m[:, None] < M
    mask_n = offs_n[None, :] < N
    x_ptrs = x_ptr + offs_m[:, None] * stride_xm + offs_k[None, :]
    w_ptrs = w_ptr + offs_k[:, None] * stride_wk + offs_n[None, :]
    scale_ptrs = scale_ptr + offs_n[None, :]

    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        x = tl.load(x_ptrs, mask=mask_m & (offs_k[None, :] < K - start), other=0.0)
        codes = tl.load(w_ptrs, mask=mask_n & (offs_k[:, None] < K - start), other=128)
        group = start // group_size
        scales = tl.load(scale_ptrs + group * stride_sg, mask=mask_n, other=0.0)
        centred = (codes.to(tl.int32) - 128).to(x.dtype)
        acc += tl.dot(x, centred) * scales.to(tl.float32)
        x_ptrs += BLOCK_K
        w_ptrs += BLOCK_K * stride_wk
    acc += tl.load(bias_ptr + offs_n[None, :], mask=mask_n, other=0.0).to(tl.float32)
    out_ptrs = out_ptr + offs_m[:, None] * stride_om + offs_n[None, :]
    tl.store(out_ptrs, acc.to(out_ptr.dtype.element_ty), mask=mask_m & mask_n)


def w8a16_linear(x, qweight, scales, bias, group_size):
    m, k = x.shape
    n = qweight.shape[1]
    assert len(scales) == 1 or group_size % 32 == 0
    out = x.new_empty(m, n)
    w8a16_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 32))](
        x,
        qweight,
        scales,
        bias,
        out,
        m,
        n,
        k,
        group_size,
        x.stride(0),
        qweight.stride(0),
        scales.stride(0),
        out.stride(0),
        BLOCK_M=16,
        BLOCK_N=32,
        BLOCK_K=32,
    )
    return out


class ModelNew(nn.Module):
    def __init__(self, group_size):
        super().__init__()
        self.group_size = group_size

    def forward(self, x, qweight, scales, bias):
        flat = x.reshape(-1, x.shape[-1]).contiguous()
        out = w8a16_linear(flat, qweight, scales.contiguous(), bias, self.group_size)
        return out.view(*x.shape[:-1], -1)


def get_inputs():
    groups = K // GROUP_SIZE if GROUP_SIZE > 0 else 1
    qweight = torch.randint(0, 256, (K, N), dtype=torch.uint8)
    scales = (0.001 + 0.001 * torch.rand(groups, N)).half()
    return [torch.randn(M, K).half(), qweight, scales, torch.randn(N).half()]


def get_init_inputs():
    return [GROUP_SIZE]
