"""Decode attention in two parts, a context and a suffix, that are merged by their log-sum-exp."""

import torch
import triton
import triton.language as tl
from torch import nn

CONTEXT_LENS = (60, 0, 33, 0, 47, 5)
SUFFIX_LENS = (7, 19, 0, 0, 24, 1)
HEADS = 4
HEAD_DIM = 48


class Model(nn.Module):
    def forward(self, q, k_ctx, v_ctx, ctx_lens, k_suf, v_suf, suf_lens):
        outs = []
        for b, (n, m) in enumerate(zip(ctx_lens.tolist(), suf_lens.tolist(), strict=True)):
            k = torch.cat([k_ctx[b, :n], k_suf[b, :m]]).float()
            v = torch.cat([v_ctx[b, :n], v_suf[b, :m]]).float()
            probs = (torch.einsum("hd,nhd->hn", q[b].float(), k) * q.shape[-1] ** -0.5).softmax(-1)
            outs.append(torch.einsum("hn,nhd->hd", probs, v))
        return torch.stack(outs).to(q.dtype)


@triton.jit
def partial_kernel(Q, K, V, Lens, Out, Lse, stride_kb, stride_kt, dim, scale, BD: tl.constexpr, BN: tl.constexpr):
    b, h = tl.program_id(0), tl.program_id(1)
    row = b * tl.num_programs(1) + h
    dims = tl.arange(0, BD)
    length = tl.load(Lens + b)
    q = tl.load(Q + row * dim + dims, mask=dims < dim, other=0.0).to(tl.float32) * scale
    m = float("-inf")
    denom = 0.0
    acc = tl.zeros([BD], tl.float32)
    for start in range(0, length, BN):
        pos = start + tl.arange(0, BN)
        offs = b * stride_kb + pos[:, None] * stride_kt + h * dim + dims[None, :]
        ok = (pos[:, None] < length) & (dims[None, :] < dim)
        k = tl.load(K + offs, mask=ok, other=0.0).to(tl.float32)
        v = tl.load(V + offs, mask=ok, other=0.0).to(tl.float32)
        s = tl.where(pos < length, tl.sum(k * q[None, :], 1), float("-inf"))
        m_new = tl.maximum(tl.max(s, 0), m)
        p = tl.exp(s - m_new)
        alpha = tl.exp(m - m_new)
        acc = acc * alpha + tl.sum(p[:, None] * v, 0)
        denom = denom * alpha + tl.sum(p, 0)
        m = m_new
    denom = tl.where(length > 0, denom, 1.0)
    tl.store(Out + row * dim + dims, acc / denom, mask=dims < dim)
    tl.store(Lse + row, m + tl.log(denom))


@triton.jit
def merge_kernel(OutA, LseA, OutB, LseB, Out, dim, BD: tl.constexpr):
    row = tl.program_id(0)
    dims = tl.arange(0, BD)
    lse_a = tl.load(LseA + row)
    lse_b = tl.load(LseB + row)
    top = tl.maximum(lse_a, lse_b)
    w_a = tl.exp(lse_a - top)
    w_b = tl.exp(lse_b - top)
    total = w_a + w_b
    out_a = tl.load(OutA + row * dim + dims, mask=dims < dim)
    out_b = tl.load(OutB + row * dim + dims, mask=dims < dim)
    out = out_a * (w_a / total) + out_b * (w_b / total)
    tl.store(Out + row * dim + dims, out.to(Out.dtype.element_ty), mask=dims < dim)


def partial_attention(q, k, v, lens):
    k, v = k.contiguous(), v.contiguous()
    batch, heads, dim = q.shape
    out = torch.empty(batch, heads, dim, dtype=torch.float32, device=q.device)
    lse = torch.empty(batch, heads, dtype=torch.float32, device=q.device)
    partial_kernel[(batch, heads)](
        q, k, v, lens, out, lse, k.stride(0), k.stride(1), dim, dim**-0.5, BD=triton.next_power_of_2(dim), BN=32
    )
    return out, lse


class ModelNew(nn.Module):
    def forward(self, q, k_ctx, v_ctx, ctx_lens, k_suf, v_suf, suf_lens):
        q = q.contiguous()
        batch, heads, dim = q.shape
        context = partial_attention(q, k_ctx, v_ctx, ctx_lens)
        suffix = partial_attention(q, k_suf, v_suf, suf_lens)
        out = torch.empty_like(q)
        merge_kernel[(batch * heads,)](*context, *suffix, out, dim, BD=triton.next_power_of_2(dim))
        return out


def get_inputs():
    inputs = [torch.randn(len(CONTEXT_LENS), HEADS, HEAD_DIM).bfloat16()]
    for lens in (CONTEXT_LENS, SUFFIX_LENS):
        inputs += [torch.randn(len(lens), max(lens), HEADS, HEAD_DIM).bfloat16() for _ in range(2)]
        inputs.append(torch.tensor(lens, dtype=torch.int32))
    return inputs


def get_init_inputs():
    return []
