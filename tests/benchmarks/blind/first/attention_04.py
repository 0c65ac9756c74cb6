"""Attention of new tokens over a prefix and themselves, under a mask given by the caller."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

BATCH = 2
HEADS = 2
PREFIX_LEN = 21
NEW_LEN = 72
SPAN = 12
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, q, k_new, v_new, k_prefix, v_prefix, mask):
        k = torch.cat([k_prefix, k_new], 2).float()
        v = torch.cat([v_prefix, v_new], 2).float()
        allowed = F.pad(mask, (k_prefix.shape[2], 0), value=True)[:, None]
        scores = q.float() @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
        return (scores.masked_fill(~allowed, float("-inf")).softmax(-1) @ v).to(q.dtype)


@triton.jit
def attend_tile(q, k_ptrs, v_ptrs, col_ok, keep, acc, top, denom, sm_scale):
    k = tl.load(k_ptrs, mask=col_ok[:, None], other=0.0)
    v = tl.load(v_ptrs, mask=col_ok[:, None], other=0.0)
    s = tl.where(keep, tl.dot(q, tl.trans(k)) * sm_scale, float("-inf"))
    new_top = tl.maximum(top, tl.max(s, 1))
    shrink = tl.exp(top - new_top)
    p = tl.exp(s - new_top[:, None])
    acc = acc * shrink[:, None] + tl.dot(p.to(v.dtype), v)
    return acc, new_top, denom * shrink + tl.sum(p, 1)


@triton.jit
def extend_kernel(
    Q,
    KNew,
    VNew,
    KPre,
    VPre,
    Mask,
    Out,
    heads,
    n_pre,
    n_new,
    sm_scale,
    IS_CAUSAL: tl.constexpr,
    HAS_MASK: tl.constexpr,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    tile, bh = tl.program_id(0), tl.program_id(1)
    rows = tile * BLOCK_M + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, D)
    row_ok = rows < n_new
    q_offs = (bh * n_new + rows[:, None]) * D + dims[None, :]
    q = tl.load(Q + q_offs, mask=row_ok[:, None], other=0.0)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    top = tl.full([BLOCK_M], -1e20, tl.float32)
    denom = tl.zeros([BLOCK_M], tl.float32)
    for start in range(0, n_pre, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        col_ok = cols < n_pre
        offs = (bh * n_pre + cols[:, None]) * D + dims[None, :]
        acc, top, denom = attend_tile(q, KPre + offs, VPre + offs, col_ok, col_ok[None, :], acc, top, denom, sm_scale)
    end = tl.minimum(n_new, (tile + 1) * BLOCK_M) if IS_CAUSAL else n_new
    for start in range(0, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        col_ok = cols < end
        keep = row_ok[:, None] & col_ok[None, :]
        if HAS_MASK:
            mask_offs = (bh // heads * n_new + rows[:, None]) * n_new + cols[None, :]
            keep &= tl.load(Mask + mask_offs, mask=keep, other=0) != 0
        elif IS_CAUSAL:
            keep &= rows[:, None] >= cols[None, :]
        offs = (bh * n_new + cols[:, None]) * D + dims[None, :]
        acc, top, denom = attend_tile(q, KNew + offs, VNew + offs, col_ok, keep, acc, top, denom, sm_scale)
    tl.store(Out + q_offs, (acc / denom[:, None]).to(Out.dtype.element_ty), mask=row_ok[:, None])


def extend_attention(q, k_new, v_new, k_prefix, v_prefix, mask=None, is_causal=True):
    tensors = [t.contiguous() for t in (q, k_new, v_new, k_prefix, v_prefix)]
    batch, heads, n_new, dim = q.shape
    out = torch.empty_like(tensors[0])
    if mask is not None:
        mask = mask.to(torch.uint8).contiguous()
    extend_kernel[(triton.cdiv(n_new, 32), batch * heads)](
        *tensors,
        mask,
        out,
        heads,
        k_prefix.shape[2],
        n_new,
        dim**-0.5,
        IS_CAUSAL=is_causal,
        HAS_MASK=mask is not None,
        D=dim,
        BLOCK_M=32,
        BLOCK_N=32,
    )
    return out


class ModelNew(nn.Module):
    def forward(self, q, k_new, v_new, k_prefix, v_prefix, mask):
        return extend_attention(q, k_new, v_new, k_prefix, v_prefix, mask)


def get_inputs():
    new = [torch.randn(BATCH, HEADS, NEW_LEN, HEAD_DIM).half() for _ in range(3)]
    prefix = [torch.randn(BATCH, HEADS, PREFIX_LEN, HEAD_DIM).half() for _ in range(2)]
    span = torch.arange(NEW_LEN) // SPAN
    return [*new, *prefix, (span[:, None] >= span[None, :]).repeat(BATCH, 1, 1)]


def get_init_inputs():
    return []
