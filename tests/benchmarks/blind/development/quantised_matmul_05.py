import torch
import triton
import triton.language as tl
from torch import nn

M = 40
N = 48
K = 160
SCALE_K = 64


class Model(nn.Module):
    """An fp8 product, with a scale for each run of SCALE_K elements in a row of either factor."""

    def __init__(self, scale_k):
        super().__init__()
        self.scale_k = scale_k

    def forward(self, a, b, a_scale, b_scale):
        k = a.shape[1]
        a = a.float() * a_scale.repeat_interleave(self.scale_k, 1)[:, :k]
        b = b.float() * b_scale.repeat_interleave(self.scale_k, 1)[:, :k]
        return (a @ b.T).bfloat16()


@triton.jit
def block_scaled_kernel(
    a_ptr,
    b_ptr,
    a_scale_ptr,
    b_scale_ptr,
    out_ptr,
    M,
    N,
    K,
    stride_am,
    stride_bn,
    stride_as,
    stride_bs,
    SCALE_K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    STEPS_PER_SCALE: tl.constexpr = SCALE_K // BLOCK_K
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    rows = offs_m % M
    cols = offs_n % N
    a_ptrs = a_ptr + rows[:, None] * stride_am + offs_k[None, :]
    b_ptrs = b_ptr + cols[None, :] * stride_bn + offs_k[:, None]
    a_scale_ptrs = a_scale_ptr + rows * stride_as
    b_scale_ptrs = b_scale_ptr + cols * stride_bs
    last_group = tl.cdiv(K, SCALE_K) - 1

    # The accumulator is kept in the units of the current group.
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        remaining = K - step * BLOCK_K
        a = tl.load(a_ptrs, mask=offs_k[None, :] < remaining, other=0.0)
        b = tl.load(b_ptrs, mask=offs_k[:, None] < remaining, other=0.0)
        acc = tl.dot(a, b, acc)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K
        if ((step + 1) % STEPS_PER_SCALE == 0) or (remaining < BLOCK_K):
            group = step // STEPS_PER_SCALE
            a_ratio = tl.load(a_scale_ptrs + group)
            b_ratio = tl.load(b_scale_ptrs + group)
            if group < last_group:
                a_ratio /= tl.load(a_scale_ptrs + group + 1)
                b_ratio /= tl.load(b_scale_ptrs + group + 1)
            acc *= a_ratio[:, None] * b_ratio[None, :]
    mask = (offs_m[:, None] < M) & (offs_n[None, :] < N)
    tl.store(out_ptr + offs_m[:, None] * N + offs_n[None, :], acc.to(out_ptr.dtype.element_ty), mask=mask)


class ModelNew(nn.Module):
    def __init__(self, scale_k):
        super().__init__()
        self.scale_k = scale_k

    def forward(self, a, b, a_scale, b_scale):
        a, b, a_scale, b_scale = (t.contiguous() for t in (a, b, a_scale, b_scale))
        m, k = a.shape
        n = len(b)
        out = torch.empty(m, n, dtype=torch.bfloat16, device=a.device)
        block_scaled_kernel[(triton.cdiv(m, 32), triton.cdiv(n, 32))](
            a,
            b,
            a_scale,
            b_scale,
            out,
            m,
            n,
            k,
            a.stride(0),
            b.stride(0),
            a_scale.stride(0),
            b_scale.stride(0),
            SCALE_K=self.scale_k,
            BLOCK_M=32,
            BLOCK_N=32,
            BLOCK_K=32,
        )
        return out


def get_inputs():
    a, b = ((100 * torch.randn(rows, K)).clamp(-448, 448).to(torch.float8_e4m3fn) for rows in (M, N))
    a_scale, b_scale = (0.004 + 0.004 * torch.rand(rows, triton.cdiv(K, SCALE_K)) for rows in (M, N))
    return [a, b, a_scale, b_scale]


def get_init_inputs():
    return [SCALE_K]
