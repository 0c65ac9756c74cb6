import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 22
GLOBAL_EXPERTS = 8
LOCAL_EXPERTS = 4
TOP_K = 3
HIDDEN = 64
WIDTH = 48


class Model(nn.Module):
    """One rank's share of an expert-parallel layer. A negative id is a slot with no expert."""

    def forward(self, x, weight, topk_ids, topk_weights, expert_map):
        out = torch.zeros_like(x[:, :1]).float()
        for expert, local in enumerate(expert_map.tolist()):
            if local >= 0:
                gate = (topk_weights * (topk_ids == expert)).sum(1, keepdim=True)
                out = out + gate * (x.float() @ weight[local].float().T)
        return out.to(x.dtype)


@triton.jit
def local_experts_kernel(
    x_ptr,
    w_ptr,
    ids_ptr,
    gate_ptr,
    out_ptr,
    M,
    N,
    K,
    experts,
    stride_xm,
    stride_we,
    stride_wn,
    TOP_K: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_t = tl.arange(0, BLOCK_T)
    slots = offs_m[:, None] * TOP_K + offs_t[None, :]
    slot_mask = (offs_m[:, None] < M) & (offs_t[None, :] < TOP_K)
    ids = tl.load(ids_ptr + slots, mask=slot_mask, other=-1)
    gates = tl.load(gate_ptr + slots, mask=slot_mask, other=0.0)

    out = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for expert in range(experts):
        hits = ids == expert
        routed = tl.max(hits.to(tl.int32), 1) > 0
        if tl.max(routed.to(tl.int32), 0) > 0:
            acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
            for k in range(0, K, BLOCK_K):
                offs_k = k + tl.arange(0, BLOCK_K)
                x_ptrs = x_ptr + offs_m[:, None] * stride_xm + offs_k[None, :]
                w_ptrs = w_ptr + expert * stride_we + offs_n[None, :] * stride_wn + offs_k[:, None]
                x = tl.load(x_ptrs, mask=routed[:, None] & (offs_k[None, :] < K), other=0.0)
                w = tl.load(w_ptrs, mask=(offs_n[None, :] < N) & (offs_k[:, None] < K), other=0.0)
                acc = tl.dot(x, w, acc)
            out += acc * tl.sum(tl.where(hits, gates, 0.0), 1)[:, None]
    mask = (offs_m[:, None] < M) & (offs_n[None, :] < N)
    tl.store(out_ptr + offs_m[:, None] * N + offs_n[None, :], out.to(out_ptr.dtype.element_ty), mask=mask)


class ModelNew(nn.Module):
    def forward(self, x, weight, topk_ids, topk_weights, expert_map):
        x, weight, topk_weights = x.contiguous(), weight.contiguous(), topk_weights.contiguous()
        experts, n, k = weight.shape
        m, top_k = topk_ids.shape
        local_ids = expert_map[topk_ids]
        out = x.new_empty(m, n)
        local_experts_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 32))](
            x,
            weight,
            local_ids,
            topk_weights,
            out,
            m,
            n,
            k,
            experts,
            x.stride(0),
            weight.stride(0),
            weight.stride(1),
            TOP_K=top_k,
            BLOCK_T=triton.next_power_of_2(top_k),
            BLOCK_M=16,
            BLOCK_N=32,
            BLOCK_K=32,
        )
        return out


def get_inputs():
    x = torch.randn(TOKENS, HIDDEN).bfloat16()
    weight = (torch.randn(LOCAL_EXPERTS, WIDTH, HIDDEN) * HIDDEN**-0.5).bfloat16()
    logits, ids = torch.randn(TOKENS, GLOBAL_EXPERTS).topk(TOP_K)
    ids[torch.rand(TOKENS, TOP_K) < 0.15] = -1
    expert_map = (torch.arange(GLOBAL_EXPERTS) - (GLOBAL_EXPERTS - LOCAL_EXPERTS)).clamp(min=-1).int()
    return [x, weight, ids, logits.softmax(-1), expert_map]


def get_init_inputs():
    return []
