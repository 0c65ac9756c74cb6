"""The up projection of routed tokens, with tiles scheduled in column-major order."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 40
HIDDEN = 64
INTERMEDIATE = 128
EXPERTS = 4
TOP_K = 2


class Model(nn.Module):
    def forward(self, x, weight, topk_ids):
        return torch.einsum("tk,tjnk->tjn", x.float(), weight.float()[topk_ids.long()]).to(x.dtype)


@triton.jit
def tile_of(pid, m, n, BM: tl.constexpr, BN: tl.constexpr):
    grid_m = tl.cdiv(m, BM)
    grid_n = tl.cdiv(n, BN)
    pid_m = pid % grid_n
    pid_n = (pid // grid_m) % grid_n
    return pid_m, pid_n


@triton.jit
def routed_gemm_kernel(
    A,
    B,
    C,
    SortedIds,
    ExpertIds,
    EM,
    N,
    K,
    n_valid,
    stride_am,
    stride_ak,
    stride_be,
    stride_bn,
    stride_bk,
    stride_cm,
    TOPK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    pid_m, pid_n = tile_of(tl.program_id(0), EM, N, BM, BN)
    offs_token = tl.load(SortedIds + pid_m * BM + tl.arange(0, BM))
    token_mask = offs_token < n_valid
    offs_n = pid_n * BN + tl.arange(0, BN)
    expert = tl.load(ExpertIds + pid_m)
    a_rows = A + (offs_token // TOPK)[:, None] * stride_am
    b_cols = B + expert * stride_be + (offs_n % N)[None, :] * stride_bn
    acc = tl.zeros([BM, BN], tl.float32)
    for step in range(tl.cdiv(K, BK)):
        offs_k = step * BK + tl.arange(0, BK)
        a = tl.load(a_rows + offs_k[None, :] * stride_ak, mask=token_mask[:, None] & (offs_k[None, :] < K), other=0.0)
        b = tl.load(b_cols + offs_k[:, None] * stride_bk, mask=offs_k[:, None] < K, other=0.0)
        acc += tl.dot(a, b)
    c_ptrs = C + offs_token[:, None] * stride_cm + offs_n[None, :]
    tl.store(c_ptrs, acc.to(C.dtype.element_ty), mask=token_mask[:, None] & (offs_n[None, :] < N))


def sort_by_expert(topk_ids, num_experts, block):
    experts, order = topk_ids.flatten().long().sort(stable=True)
    counts = torch.bincount(experts, minlength=num_experts)
    blocks = (counts + block - 1) // block
    padding = blocks * block - counts
    places = torch.arange(len(order), device=order.device) + (padding.cumsum(0) - padding)[experts]
    sorted_ids = order.new_full((int(blocks.sum()) * block,), len(order))
    sorted_ids[places] = order
    return sorted_ids, torch.repeat_interleave(blocks)


class ModelNew(nn.Module):
    def forward(self, x, weight, topk_ids):
        experts, n, k = weight.shape
        sorted_ids, expert_ids = sort_by_expert(topk_ids, experts, 16)
        out = torch.empty(*topk_ids.shape, n, dtype=x.dtype, device=x.device)
        grid = (len(expert_ids) * triton.cdiv(n, 32),)
        routed_gemm_kernel[grid](
            x,
            weight,
            out,
            sorted_ids,
            expert_ids,
            len(sorted_ids),
            n,
            k,
            topk_ids.numel(),
            *x.stride(),
            *weight.stride(),
            out.stride(1),
            TOPK=topk_ids.shape[1],
            BM=16,
            BN=32,
            BK=32,
        )
        return out


def get_inputs():
    weight = torch.randn(EXPERTS, INTERMEDIATE, HIDDEN) * HIDDEN**-0.5
    return [torch.randn(TOKENS, HIDDEN).half(), weight.half(), torch.randn(TOKENS, EXPERTS).topk(TOP_K).indices.int()]


def get_init_inputs():
    return []
