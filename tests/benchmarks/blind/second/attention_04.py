"""Split-KV decode attention with a learned sink logit for each head."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
HEADS = 4
KV_LEN = 150
HEAD_DIM = 64
SPLITS = 4


class Model(nn.Module):
    def forward(self, q, k, v, sinks):
        scores = torch.einsum("bhd,bhkd->bhk", q.float(), k.float()) * q.shape[-1] ** -0.5
        scores = torch.cat([scores, sinks[None, :, None].expand(len(q), -1, 1)], -1)
        return torch.einsum("bhk,bhkd->bhd", scores.softmax(-1)[..., :-1], v.float()).to(q.dtype)


@triton.jit
def decode_split_kernel(Q, K, V, Sinks, Part, Lse, heads, kv_len, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    batch_head = tl.program_id(0)
    split = tl.program_id(1)
    splits = tl.num_programs(1)
    span = tl.cdiv(kv_len, splits)
    end = tl.minimum((split + 1) * span, kv_len)
    dims = tl.arange(0, D)
    q = tl.load(Q + batch_head * D + dims).to(tl.float32) * scale
    top = tl.load(Sinks + batch_head % heads)
    total = 1.0
    acc = tl.zeros([D], tl.float32)
    for start in range(split * span, end, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        offsets = (batch_head * kv_len + cols)[:, None] * D + dims[None, :]
        k = tl.load(K + offsets, mask=cols[:, None] < end, other=0.0).to(tl.float32)
        v = tl.load(V + offsets, mask=cols[:, None] < end, other=0.0).to(tl.float32)
        scores = tl.where(cols < end, tl.sum(k * q[None, :], 1), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        p = tl.exp(scores - new_top)
        alpha = tl.exp(top - new_top)
        acc = acc * alpha + tl.sum(p[:, None] * v, 0)
        total = total * alpha + tl.sum(p, 0)
        top = new_top
    slot = batch_head * splits + split
    tl.store(Part + slot * D + dims, tl.where(total > 0, acc / total, 0.0))
    tl.store(Lse + slot, top + tl.log(total))


@triton.jit
def decode_merge_kernel(Part, Lse, Out, D: tl.constexpr, S: tl.constexpr):
    batch_head = tl.program_id(0)
    slots = batch_head * S + tl.arange(0, S)
    dims = tl.arange(0, D)
    lse = tl.load(Lse + slots)
    weights = tl.exp(lse - tl.max(lse, 0))
    parts = tl.load(Part + slots[:, None] * D + dims[None, :])
    out = tl.sum(parts * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(Out + batch_head * D + dims, out.to(Out.dtype.element_ty))


class ModelNew(nn.Module):
    def forward(self, q, k, v, sinks):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch, heads, kv_len, dim = k.shape
        part = q.new_empty(batch * heads, SPLITS, dim, dtype=torch.float32)
        lse = q.new_empty(batch * heads, SPLITS, dtype=torch.float32)
        out = torch.empty_like(q)
        decode_split_kernel[(batch * heads, SPLITS)](q, k, v, sinks, part, lse, heads, kv_len, dim**-0.5, dim, 32)
        decode_merge_kernel[(batch * heads,)](part, lse, out, dim, SPLITS)
        return out


def get_inputs():
    q = torch.randn(BATCH, HEADS, HEAD_DIM, dtype=torch.float16)
    k, v = (torch.randn(BATCH, HEADS, KV_LEN, HEAD_DIM, dtype=torch.float16) for _ in range(2))
    return [q, k, v, 2.5 + torch.randn(HEADS)]


def get_init_inputs():
    return []
