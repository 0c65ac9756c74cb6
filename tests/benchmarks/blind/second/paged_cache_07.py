"""Extend attention: a prefix in an int8 token pool, then the new tokens."""

import torch
import triton
import triton.language as tl
from torch import nn

PREFIX_LENS = (40, 0, 23)
NEW_LEN = 16
HEADS = 2
HEAD_DIM = 32
POOL_SIZE = 128
MAX_PREFIX = 40
K_SCALE = 0.02
V_SCALE = 0.03


class Model(nn.Module):
    def forward(self, q, k, v, k_pool, v_pool, token_map, lens):
        outs = []
        for i, length in enumerate(lens.tolist()):
            slots = token_map[i, :length].long()
            keys = torch.cat([k_pool[slots].float() * K_SCALE, k[i].float()])
            values = torch.cat([v_pool[slots].float() * V_SCALE, v[i].float()])
            scores = torch.einsum("qhd,khd->hqk", q[i].float(), keys) * q.shape[-1] ** -0.5
            future = torch.ones_like(scores, dtype=torch.bool).triu(length + 1)
            outs.append(torch.einsum("hqk,khd->qhd", scores.masked_fill(future, float("-inf")).softmax(-1), values))
        return torch.stack(outs).to(q.dtype)


@triton.jit
def softmax_step(scores, v, row_max, row_sum, acc):
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    shift = tl.where(new_max == float("-inf"), 0.0, new_max)
    p = tl.exp(scores - shift[:, None])
    alpha = tl.exp(row_max - shift)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return new_max, row_sum * alpha + tl.sum(p, 1), acc


@triton.jit
def extend_kernel(
    Q,
    K,
    V,
    KPool,
    VPool,
    TokenMap,
    Lens,
    Out,
    scale,
    k_scale,
    v_scale,
    new_len,
    stride_map,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
):
    seq, head, tile = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    stride_token = tl.num_programs(1) * D
    lanes = tl.arange(0, BLOCK)
    dims = head * D + tl.arange(0, D)
    rows = tile * BLOCK + lanes
    q_offsets = (seq * new_len + rows)[:, None] * stride_token + dims[None, :]
    q = tl.load(Q + q_offsets, mask=rows[:, None] < new_len, other=0.0)
    prefix = tl.load(Lens + seq)
    row_max = tl.full([BLOCK], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, prefix, BLOCK):
        live = start + lanes < prefix
        slots = tl.load(TokenMap + seq * stride_map + start + lanes, mask=live, other=0)
        pool_offsets = slots[:, None] * stride_token + dims[None, :]
        old_k = tl.load(KPool + pool_offsets, mask=live[:, None], other=0).to(q.dtype)
        old_v = tl.load(VPool + pool_offsets, mask=live[:, None], other=0)
        old_v = (old_v.to(tl.float32) * v_scale).to(q.dtype)
        old_scores = tl.dot(q, tl.trans(old_k)) * scale
        old_scores = tl.where(live[None, :], old_scores, float("-inf"))
        row_max, row_sum, acc = softmax_step(old_scores, old_v, row_max, row_sum, acc)
    for start in range(0, (tile + 1) * BLOCK, BLOCK):
        cols = start + lanes
        offsets = (seq * new_len + cols)[:, None] * stride_token + dims[None, :]
        k = tl.load(K + offsets, mask=cols[:, None] < new_len, other=0.0)
        v = tl.load(V + offsets, mask=cols[:, None] < new_len, other=0.0)
        scores = tl.where(cols[None, :] <= rows[:, None], tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        row_max, row_sum, acc = softmax_step(scores, v, row_max, row_sum, acc)
    tl.store(Out + q_offsets, (acc / row_sum[:, None]).to(Out.dtype.element_ty), mask=rows[:, None] < new_len)


class ModelNew(nn.Module):
    def forward(self, q, k, v, k_pool, v_pool, token_map, lens):
        q, k, v, k_pool, v_pool = (t.contiguous() for t in (q, k, v, k_pool, v_pool))
        seqs, new_len, heads, dim = q.shape
        out = torch.empty_like(q)
        scales = (dim**-0.5, K_SCALE, V_SCALE)
        extend_kernel[(seqs, heads, triton.cdiv(new_len, 16))](
            q, k, v, k_pool, v_pool, token_map, lens, out, *scales, new_len, token_map.stride(0), dim, 16
        )
        return out


def get_inputs():
    seqs = len(PREFIX_LENS)
    q, k, v = (torch.randn(seqs, NEW_LEN, HEADS, HEAD_DIM, dtype=torch.float16) for _ in range(3))
    pools = [torch.randint(-100, 101, (POOL_SIZE, HEADS, HEAD_DIM), dtype=torch.int8) for _ in range(2)]
    token_map = torch.randperm(POOL_SIZE)[: seqs * MAX_PREFIX].view(seqs, MAX_PREFIX).int()
    return [q, k, v, *pools, token_map, torch.tensor(PREFIX_LENS, dtype=torch.int32)]


def get_init_inputs():
    return []
