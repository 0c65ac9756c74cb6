"""A routed two-layer expert network."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 36
HIDDEN = 64
INNER = 48
EXPERTS = 4
TOP_K = 1


class Model(nn.Module):
    def forward(self, x, w_up, w_down, gates, ids):
        routed = x.float()[:, None] * gates[..., None]
        h = nn.functional.silu(torch.einsum("tsk,tsnk->tsn", routed, w_up[ids.long()].float()))
        return torch.einsum("tsk,tsnk->tsn", h, w_down[ids.long()].float()).sum(1).to(x.dtype)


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
    GATE: tl.constexpr,
    SILU: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    block = tl.program_id(0)
    pairs = tl.load(Sorted + block * BLOCK_M + tl.arange(0, BLOCK_M))
    live = pairs < total
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    expert = tl.load(Owners + block)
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
    if GATE:
        acc *= tl.load(Gates + pairs, mask=live, other=0.0)[:, None]
    if SILU:
        acc *= tl.sigmoid(acc)
    y_ptrs = Y + pairs[:, None] * N + cols[None, :]
    tl.store(y_ptrs, acc.to(Y.dtype.element_ty), mask=live[:, None] & (cols[None, :] < N))


def align_to_blocks(ids, experts, block):
    """Sort the (token, slot) pairs by expert and pad each expert's run to whole blocks."""
    flat = ids.flatten()
    runs, owners = [], []
    for expert in range(experts):
        pairs = (flat == expert).nonzero().flatten()
        runs.append(nn.functional.pad(pairs, (0, -len(pairs) % block), value=len(flat)))
        owners += [expert] * triton.cdiv(len(pairs), block)
    return torch.cat(runs).int(), torch.tensor(owners, dtype=torch.int32, device=ids.device)


def project(x, w, gates, plan, top_k, gate, silu):
    order, owners = plan
    _, n, k = w.shape
    y = x.new_empty(gates.numel(), n)
    grid = (len(owners), triton.cdiv(n, 32))
    expert_gemm_kernel[grid](x, w.contiguous(), y, gates, order, owners, len(y), n, k, top_k, gate, silu, 16, 32, 32)
    return y


class ModelNew(nn.Module):
    def forward(self, x, w_up, w_down, gates, ids):
        x, gates = x.contiguous(), gates.contiguous()
        tokens, top_k = ids.shape
        plan = align_to_blocks(ids, len(w_up), 16)
        h = project(x, w_up, gates, plan, top_k, gate=False, silu=True)
        y = project(h, w_down, gates, plan, 1, gate=True, silu=False)
        return y.view(tokens, top_k, -1).sum(1)


def get_inputs():
    x = torch.randn(TOKENS, HIDDEN, dtype=torch.float16)
    w_up = (torch.randn(EXPERTS, INNER, HIDDEN) * HIDDEN**-0.5).half()
    w_down = (torch.randn(EXPERTS, HIDDEN, INNER) * INNER**-0.5).half()
    top, ids = torch.randn(TOKENS, EXPERTS).topk(TOP_K, -1)
    return [x, w_up, w_down, top.sigmoid(), ids.int()]


def get_init_inputs():
    return []
