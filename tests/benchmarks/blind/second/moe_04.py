"""One expert-parallel rank's part of a routed projection."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 30
IN_DIM = 64
OUT_DIM = 48
EXPERTS = 8
LOCAL_EXPERTS = 4
FIRST_EXPERT = 4
TOP_K = 2


class Model(nn.Module):
    def forward(self, x, w, gates, ids, expert_map):
        local = expert_map[ids.long()].long()
        y = torch.einsum("tk,tsnk->tsn", x.float(), w[local.clamp(min=0)].float())
        return (y * (gates * (local >= 0))[..., None]).sum(1).to(x.dtype)


@triton.jit
def expert_gemm_kernel(
    X,
    W,
    Y,
    Gates,
    Sorted,
    Owners,
    total,
    N,
    K,
    top_k,
    ExpertMap,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    block = tl.program_id(0)
    pairs = tl.load(Sorted + block * BLOCK_M + tl.arange(0, BLOCK_M))
    live = pairs < total
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    expert = tl.load(Owners + block)
    if tl.load(ExpertMap + expert) < 0:
        return
    depth = tl.arange(0, BLOCK_K)
    x_ptrs = X + (pairs // top_k)[:, None] * K + depth[None, :]
    w_ptrs = W + expert.to(tl.int64) * N * K + cols[None, :] * K + depth[:, None]
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        in_k = start + depth < K
        x = tl.load(x_ptrs, mask=live[:, None] & in_k[None, :], other=0.0)
        w = tl.load(w_ptrs, mask=in_k[:, None] & (cols[None, :] < N), other=0.0)
        acc = tl.dot(x, w, acc)
        x_ptrs += BLOCK_K
        w_ptrs += BLOCK_K
    acc *= tl.load(Gates + pairs, mask=live, other=0.0)[:, None]
    y_ptrs = Y + pairs[:, None] * N + cols[None, :]
    tl.store(y_ptrs, acc.to(Y.dtype.element_ty), mask=live[:, None] & (cols[None, :] < N))


@triton.jit
def combine_kernel(Y, Out, N, factor, TOP: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for slot in tl.static_range(TOP):
        total += tl.load(Y + (token * TOP + slot) * N + cols, mask=cols < N, other=0.0).to(tl.float32)
    tl.store(Out + token * N + cols, (total * factor).to(Out.dtype.element_ty), mask=cols < N)


def align_to_blocks(ids, experts, block):
    """Sort the (token, slot) pairs by expert and pad each expert's run to whole blocks."""
    flat = ids.flatten()
    runs, owners = [], []
    for expert in range(experts):
        pairs = (flat == expert).nonzero().flatten()
        runs.append(nn.functional.pad(pairs, (0, -len(pairs) % block), value=len(flat)))
        owners += [expert] * triton.cdiv(len(pairs), block)
    return torch.cat(runs).int(), torch.tensor(owners, dtype=torch.int32, device=ids.device)


class ModelNew(nn.Module):
    def forward(self, x, w, gates, ids, expert_map):
        x, w, gates = x.contiguous(), w.contiguous(), gates.contiguous()
        tokens, top_k = ids.shape
        _, n, k = w.shape
        order, owners = align_to_blocks(ids, len(expert_map), 16)
        y = x.new_zeros(tokens, top_k, n)
        grid = (len(owners), triton.cdiv(n, 32))
        expert_gemm_kernel[grid](x, w, y, gates, order, owners, ids.numel(), n, k, top_k, expert_map, 16, 32, 32)
        out = x.new_empty(tokens, n)
        combine_kernel[(tokens, triton.cdiv(n, 64))](y, out, n, 1.0, top_k, 64)
        return out


def get_inputs():
    x = torch.randn(TOKENS, IN_DIM, dtype=torch.float16)
    w = (torch.randn(LOCAL_EXPERTS, OUT_DIM, IN_DIM) * IN_DIM**-0.5).to(torch.float16)
    gates, ids = torch.randn(TOKENS, EXPERTS).softmax(-1).topk(TOP_K, -1)
    expert_map = torch.full((EXPERTS,), -1, dtype=torch.int32)
    expert_map[FIRST_EXPERT : FIRST_EXPERT + LOCAL_EXPERTS] = torch.arange(LOCAL_EXPERTS)
    return [x, w, gates, ids.int(), expert_map]


def get_init_inputs():
    return []
