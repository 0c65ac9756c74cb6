import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 20
ROUTED_EXPERTS = 4
SHARED_EXPERTS = 1
TOP_K = 2
HIDDEN = 48
WIDTH = 64


class Model(nn.Module):
    """Routed and shared experts, whose weights lie in one tensor with the shared ones last."""

    def __init__(self, num_experts):
        super().__init__()
        self.num_experts = num_experts

    def forward(self, x, weight, topk_ids, topk_weights):
        every = nn.functional.silu(torch.einsum("tk,enk->ten", x.float(), weight.float()))
        chosen = every[torch.arange(len(x), device=x.device)[:, None], topk_ids.long()]
        return ((chosen * topk_weights[..., None]).sum(1) + every[:, self.num_experts :].sum(1)).to(x.dtype)


@triton.jit
def bucket_kernel(ids_ptr, bucket_ptr, count_ptr, num_pairs, BLOCK: tl.constexpr):
    expert = tl.program_id(0)
    count = 0
    for start in range(0, num_pairs, BLOCK):
        pairs = start + tl.arange(0, BLOCK)
        mine = tl.load(ids_ptr + pairs, mask=pairs < num_pairs, other=-1) == expert
        ranks = count + tl.cumsum(mine.to(tl.int32), 0) - 1
        tl.store(bucket_ptr + expert * num_pairs + ranks, pairs, mask=mine)
        count += tl.sum(mine.to(tl.int32), 0)
    tl.store(count_ptr + expert, count)


@triton.jit
def expert_kernel(
    x_ptr,
    w_ptr,
    gate_ptr,
    bucket_ptr,
    count_ptr,
    out_ptr,
    num_pairs,
    N,
    K,
    SLOTS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    expert = tl.program_id(0)
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    count = tl.load(count_ptr + expert)
    for first in range(0, count, BLOCK_M):
        ranks = first + tl.arange(0, BLOCK_M)
        live = ranks < count
        pairs = tl.load(bucket_ptr + expert * num_pairs + ranks, mask=live, other=0)
        acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
        for k in range(0, K, BLOCK_K):
            offs_k = k + tl.arange(0, BLOCK_K)
            x_ptrs = x_ptr + (pairs // SLOTS)[:, None] * K + offs_k[None, :]
            w_ptrs = w_ptr + (expert * N + offs_n[None, :]) * K + offs_k[:, None]
            x = tl.load(x_ptrs, mask=live[:, None] & (offs_k[None, :] < K), other=0.0)
            w = tl.load(w_ptrs, mask=(offs_n[None, :] < N) & (offs_k[:, None] < K), other=0.0)
            acc = tl.dot(x, w, acc)
        gate = tl.load(gate_ptr + pairs, mask=live, other=0.0)
        out = acc * tl.sigmoid(acc) * gate[:, None]
        tl.store(out_ptr + pairs[:, None] * N + offs_n[None, :], out, mask=live[:, None] & (offs_n[None, :] < N))


def bucket_pairs(ids, experts):
    buckets = ids.new_empty(experts, ids.numel())
    counts = ids.new_empty(experts)
    bucket_kernel[(experts,)](ids, buckets, counts, ids.numel(), BLOCK=64)
    return buckets, counts


class ModelNew(nn.Module):
    def __init__(self, num_experts):
        super().__init__()
        self.num_experts = num_experts

    def forward(self, x, weight, topk_ids, topk_weights):
        x, weight = x.contiguous(), weight.contiguous()
        tokens, k = x.shape
        n = weight.shape[1]
        shared = torch.arange(self.num_experts, len(weight), dtype=topk_ids.dtype, device=x.device).expand(tokens, -1)
        ids = torch.cat([topk_ids, shared], 1)
        gates = torch.cat([topk_weights, topk_weights.new_ones(shared.shape)], 1)
        buckets, counts = bucket_pairs(ids, self.num_experts)
        partial = torch.zeros(*ids.shape, n, dtype=torch.float32, device=x.device)
        expert_kernel[(len(counts), triton.cdiv(n, 32))](
            x,
            weight,
            gates,
            buckets,
            counts,
            partial,
            ids.numel(),
            n,
            k,
            SLOTS=ids.shape[1],
            BLOCK_M=16,
            BLOCK_N=32,
            BLOCK_K=32,
        )
        return partial.sum(1).to(x.dtype)


def get_inputs():
    x = torch.randn(TOKENS, HIDDEN).bfloat16()
    weight = (torch.randn(ROUTED_EXPERTS + SHARED_EXPERTS, WIDTH, HIDDEN) * HIDDEN**-0.5).bfloat16()
    logits, ids = torch.randn(TOKENS, ROUTED_EXPERTS).topk(TOP_K)
    return [x, weight, ids.int(), logits.softmax(-1)]


def get_init_inputs():
    return [ROUTED_EXPERTS]
