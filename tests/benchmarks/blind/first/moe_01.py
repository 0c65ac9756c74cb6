"""An expert projection in which a shared expert is fused with the routed ones."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

TOKENS = 27
HIDDEN = 80
OUT_DIM = 48
EXPERTS = 5
TOP_K = 2


class Model(nn.Module):
    def __init__(self, num_experts):
        super().__init__()
        self.num_experts = num_experts

    def forward(self, x, weight, topk_weights, topk_ids):
        every = torch.einsum("tk,enk->ten", x.float(), weight.float())
        chosen = every.gather(1, topk_ids.long()[..., None].expand(-1, -1, every.shape[-1]))
        return ((chosen * topk_weights[..., None]).sum(1) + every[:, self.num_experts]).to(x.dtype)


@triton.jit
def expert_gemm_kernel(
    X,
    W,
    Y,
    Gates,
    SortedIds,
    BlockExperts,
    N,
    K,
    n_pairs,
    stride_x,
    stride_we,
    stride_wn,
    TOPK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    pid_m, pid_n = tl.program_id(0), tl.program_id(1)
    pairs = tl.load(SortedIds + pid_m * BM + tl.arange(0, BM))
    live = pairs < n_pairs
    expert = tl.load(BlockExperts + pid_m).to(tl.int64)
    cols = pid_n * BN + tl.arange(0, BN)
    ks = tl.arange(0, BK)
    x_ptrs = X + (pairs // TOPK)[:, None] * stride_x + ks[None, :]
    w_ptrs = W + expert * stride_we + cols[None, :] * stride_wn + ks[:, None]
    acc = tl.zeros([BM, BN], tl.float32)
    for k in range(0, K, BK):
        x = tl.load(x_ptrs, mask=live[:, None] & (ks[None, :] < K - k), other=0.0)
        w = tl.load(w_ptrs, mask=(cols[None, :] < N) & (ks[:, None] < K - k), other=0.0)
        acc = tl.dot(x, w, acc)
        x_ptrs += BK
        w_ptrs += BK
    acc *= tl.load(Gates + pairs, mask=live, other=0.0)[:, None]
    tl.store(Y + pairs[:, None] * N + cols[None, :], acc, mask=live[:, None] & (cols[None, :] < N))


def align_tokens(ids, block, num_experts):
    flat = ids.flatten()
    sorted_ids, block_experts = [], []
    for expert in range(num_experts):
        pairs = (flat == expert).nonzero().flatten()
        blocks = triton.cdiv(len(pairs), block)
        sorted_ids.append(F.pad(pairs, (0, blocks * block - len(pairs)), value=len(flat)))
        block_experts += [expert] * blocks
    return torch.cat(sorted_ids).int(), torch.tensor(block_experts, dtype=torch.int32, device=ids.device)


class ModelNew(nn.Module):
    def __init__(self, num_experts):
        super().__init__()
        self.num_experts = num_experts

    def forward(self, x, weight, topk_weights, topk_ids):
        x, weight = x.contiguous(), weight.contiguous()
        _, n, k = weight.shape
        block_m, block_n = 16, 32
        ids = F.pad(topk_ids, (0, 1), value=self.num_experts)
        gates = F.pad(topk_weights, (0, 1), value=1.0).contiguous()
        sorted_ids, block_experts = align_tokens(ids, block_m, self.num_experts)
        y = torch.zeros(*ids.shape, n, dtype=torch.float32, device=x.device)
        expert_gemm_kernel[(len(block_experts), triton.cdiv(n, block_n))](
            x,
            weight,
            y,
            gates,
            sorted_ids,
            block_experts,
            n,
            k,
            ids.numel(),
            x.stride(0),
            weight.stride(0),
            weight.stride(1),
            TOPK=ids.shape[1],
            BM=block_m,
            BN=block_n,
            BK=32,
        )
        return y.sum(1).to(x.dtype)


def get_inputs():
    weights, ids = torch.randn(TOKENS, EXPERTS).softmax(-1).topk(TOP_K)
    weight = torch.randn(EXPERTS + 1, OUT_DIM, HIDDEN) * HIDDEN**-0.5
    return [torch.randn(TOKENS, HIDDEN).bfloat16(), weight.bfloat16(), weights, ids.int()]


def get_init_inputs():
    return [EXPERTS]
