import torch
import triton
import triton.language as tl
from torch import nn

M = 6
N = 64
K = 320
SCALE_BLOCK = 32


class Model(nn.Module):
    """W8A8, with a scale for each run of an activation's row and each square of the weight."""

    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, a, b, a_scale, b_scale):
        a = a.float() * a_scale.repeat_interleave(self.block, 1)
        b = b.float() * b_scale.repeat_interleave(self.block, 0).repeat_interleave(self.block, 1)
        return (a @ b.T).bfloat16()


@triton.jit
def split_k_kernel(
    a_ptr,
    b_ptr,
    a_scale_ptr,
    b_scale_ptr,
    partial_ptr,
    M,
    N,
    K,
    span,
    stride_am,
    stride_bn,
    stride_as,
    stride_bs,
    GROUP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    split = tl.program_id(2)
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    mask_m = offs_m < M
    mask_n = offs_n < N
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for step in range(tl.cdiv(span, BLOCK_K)):
        start = split * span + step * BLOCK_K
        offs_k = start + tl.arange(0, BLOCK_K)
        a_mask = mask_m[:, None] & (offs_k[None, :] < K)
        b_mask = mask_n[None, :] & (offs_k[:, None] < K)
        a = tl.load(a_ptr + offs_m[:, None] * stride_am + offs_k[None, :], mask=a_mask, other=0)
        b = tl.load(b_ptr + offs_n[None, :] * stride_bn + offs_k[:, None], mask=b_mask, other=0)
        group = tl.minimum(start, K - 1) // GROUP
        a_scale = tl.load(a_scale_ptr + offs_m * stride_as + group, mask=mask_m, other=0.0)
        b_scale = tl.load(b_scale_ptr + (offs_n // GROUP) * stride_bs + group, mask=mask_n, other=0.0)
        acc += tl.dot(a, b, out_dtype=tl.int32).to(tl.float32) * a_scale[:, None] * b_scale[None, :]
    partial_ptrs = partial_ptr + (split * M + offs_m[:, None]) * N + offs_n[None, :]
    tl.store(partial_ptrs, acc, mask=mask_m[:, None] & mask_n[None, :])


@triton.jit
def reduce_kernel(partial_ptr, out_ptr, size, SPLITS: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    splits = tl.arange(0, SPLITS)
    parts = tl.load(partial_ptr + splits[:, None] * size + offsets[None, :], mask=offsets[None, :] < size, other=0.0)
    tl.store(out_ptr + offsets, tl.sum(parts, 0).to(out_ptr.dtype.element_ty), mask=offsets < size)


class ModelNew(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, a, b, a_scale, b_scale):
        a_scale, b_scale = a_scale.contiguous(), b_scale.contiguous()
        m, k = a.shape
        n = len(b)
        splits = 4 if m <= 8 else 1
        span = triton.cdiv(k, splits)
        partial = torch.empty(splits, m, n, dtype=torch.float32, device=a.device)
        split_k_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 32), splits)](
            a,
            b,
            a_scale,
            b_scale,
            partial,
            m,
            n,
            k,
            span,
            a.stride(0),
            b.stride(0),
            a_scale.stride(0),
            b_scale.stride(0),
            GROUP=self.block,
            BLOCK_M=16,
            BLOCK_N=32,
            BLOCK_K=self.block,
        )
        out = torch.empty(m, n, dtype=torch.bfloat16, device=a.device)
        reduce_kernel[(triton.cdiv(m * n, 256),)](partial, out, m * n, SPLITS=splits, BLOCK=256)
        return out


def get_inputs():
    a = torch.randint(-127, 128, (M, K), dtype=torch.int8)
    b = torch.randint(-127, 128, (N, K), dtype=torch.int8)
    a_scale = 0.01 + 0.01 * torch.rand(M, K // SCALE_BLOCK)
    b_scale = 0.001 + 0.001 * torch.rand(N // SCALE_BLOCK, K // SCALE_BLOCK)
    return [a, b, a_scale, b_scale]


def get_init_inputs():
    return [SCALE_BLOCK]
