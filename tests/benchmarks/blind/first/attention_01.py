"""Window attention over an image grid, with decomposed relative position terms."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
HEADS = 2
GRID_H = 7
GRID_W = 10
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, q, k, v, rel_h, rel_w):
        bias = (rel_h.float()[..., :, None] + rel_w.float()[..., None, :]).flatten(-2)
        scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5 + bias
        return (scores.softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def grid_attention_kernel(
    Q,
    K,
    V,
    RelH,
    RelW,
    Out,
    stride_z,
    stride_t,
    stride_hz,
    stride_ht,
    stride_wz,
    stride_wt,
    n_ctx,
    grid_w,
    sm_scale,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    z = tl.program_id(1)
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, D)
    row_ok = rows < n_ctx
    base = z * stride_z
    q = tl.load(Q + base + rows[:, None] * stride_t + dims[None, :], mask=row_ok[:, None], other=0.0)
    h_rows = RelH + z * stride_hz + rows[:, None] * stride_ht
    w_rows = RelW + z * stride_wz + rows[:, None] * stride_wt
    qk_scale = sm_scale * 1.4426950408889634
    m_i = tl.full([BLOCK_M], float("-inf"), tl.float32)
    l_i = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    for start in range(0, n_ctx, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        col_ok = cols < n_ctx
        tile_ok = row_ok[:, None] & col_ok[None, :]
        k = tl.load(K + base + cols[None, :] * stride_t + dims[:, None], mask=col_ok[None, :], other=0.0)
        s = tl.dot(q, k) * qk_scale
        bias_h = tl.load(h_rows + (cols // grid_w)[None, :], mask=tile_ok, other=0.0).to(tl.float32)
        bias_w = tl.load(w_rows + (cols % grid_w)[None, :], mask=tile_ok, other=0.0).to(tl.float32)
        s += bias_h + bias_w
        s = tl.where(col_ok[None, :], s, float("-inf"))
        m_new = tl.maximum(m_i, tl.max(s, 1))
        alpha = tl.exp2(m_i - m_new)
        p = tl.exp2(s - m_new[:, None])
        v = tl.load(V + base + cols[:, None] * stride_t + dims[None, :], mask=col_ok[:, None], other=0.0)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        l_i = l_i * alpha + tl.sum(p, 1)
        m_i = m_new
    out = acc / l_i[:, None]
    tl.store(Out + base + rows[:, None] * stride_t + dims[None, :], out.to(Out.dtype.element_ty), mask=row_ok[:, None])


class ModelNew(nn.Module):
    def forward(self, q, k, v, rel_h, rel_w):
        q, k, v, rel_h, rel_w = (t.contiguous() for t in (q, k, v, rel_h, rel_w))
        batch, heads, n_ctx, dim = q.shape
        out = torch.empty_like(q)
        grid = (triton.cdiv(n_ctx, 32), batch * heads)
        grid_attention_kernel[grid](
            q,
            k,
            v,
            rel_h,
            rel_w,
            out,
            q.stride(1),
            q.stride(2),
            rel_h.stride(1),
            rel_h.stride(2),
            rel_w.stride(1),
            rel_w.stride(2),
            n_ctx,
            rel_w.shape[-1],
            dim**-0.5,
            D=dim,
            BLOCK_M=32,
            BLOCK_N=32,
        )
        return out


def get_inputs():
    lead = (BATCH, HEADS, GRID_H * GRID_W)
    q, k, v = (torch.randn(*lead, HEAD_DIM).half() for _ in range(3))
    return [q, k, v, (0.5 * torch.randn(*lead, GRID_H)).half(), (0.5 * torch.randn(*lead, GRID_W)).half()]


def get_init_inputs():
    return []
