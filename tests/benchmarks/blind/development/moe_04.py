import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 37
TOP_K = 4
HIDDEN = 160


class Model(nn.Module):
    """Sums each token's expert outputs by their routing weights, onto the residual."""

    def __init__(self, routed_scale):
        super().__init__()
        self.routed_scale = routed_scale

    def forward(self, expert_out, rows, topk_weights, residual):
        mixed = (expert_out[rows.long()].float() * topk_weights[..., None]).sum(1)
        return (residual.float() + self.routed_scale * mixed).to(residual.dtype)


@triton.jit
def combine_kernel(
    src_ptr,
    row_ptr,
    weight_ptr,
    residual_ptr,
    out_ptr,
    M,
    N,
    stride_src,
    stride_res,
    stride_out,
    routed_scale,
    TOP_K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    tiles_n = tl.cdiv(N, BLOCK_N)
    tiles = tl.cdiv(M, BLOCK_M) * tiles_n
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        offs_m = (tile // tiles_n) * BLOCK_M + tl.arange(0, BLOCK_M)
        offs_n = (tile % tiles_n) * BLOCK_N + tl.arange(0, BLOCK_N)
        mask_m = offs_m < M
        mask = mask_m[:, None] & (offs_n[None, :] < N)
        acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
        for choice in tl.static_range(TOP_K):
            rows = tl.load(row_ptr + offs_m * TOP_K + choice, mask=mask_m, other=0).to(tl.int64)
            values = tl.load(src_ptr + rows[:, None] * stride_src + offs_n[None, :], mask=mask, other=0.0)
            weights = tl.load(weight_ptr + offs_m + choice, mask=mask_m, other=0.0)
            acc += values.to(tl.float32) * weights[:, None]
        residual = tl.load(residual_ptr + offs_m[:, None] * stride_res + offs_n[None, :], mask=mask, other=0.0)
        out = residual.to(tl.float32) + routed_scale * acc
        out_ptrs = out_ptr + offs_m[:, None] * stride_out + offs_n[None, :]
        tl.store(out_ptrs, out.to(out_ptr.dtype.element_ty), mask=mask)


class ModelNew(nn.Module):
    def __init__(self, routed_scale):
        super().__init__()
        self.routed_scale = routed_scale

    def forward(self, expert_out, rows, topk_weights, residual):
        expert_out, rows, topk_weights, residual = (t.contiguous() for t in (expert_out, rows, topk_weights, residual))
        m, n = residual.shape
        out = torch.empty_like(residual)
        programs = min(4, triton.cdiv(m, 16) * triton.cdiv(n, 64))
        combine_kernel[(programs,)](
            expert_out,
            rows,
            topk_weights,
            residual,
            out,
            m,
            n,
            expert_out.stride(0),
            residual.stride(0),
            out.stride(0),
            self.routed_scale,
            TOP_K=rows.shape[1],
            BLOCK_M=16,
            BLOCK_N=64,
        )
        return out


def get_inputs():
    expert_out = torch.randn(TOKENS * TOP_K, HIDDEN).bfloat16()
    rows = torch.randperm(TOKENS * TOP_K).int().view(TOKENS, TOP_K)
    return [expert_out, rows, torch.randn(TOKENS, TOP_K).softmax(-1), torch.randn(TOKENS, HIDDEN).bfloat16()]


def get_init_inputs():
    return [2.5]
