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
    """Attention over an image's patches, with a bias for each row and each column of keys."""

    def forward(self, q, k, v, row_bias, col_bias):
        scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
        bias = row_bias.float()[..., :, None] + col_bias.float()[..., None, :]
        return ((scores + bias.flatten(-2)).softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def patch_attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    row_bias_ptr,
    col_bias_ptr,
    out_ptr,
    stride_bh,
    stride_token,
    tokens,
    grid_h,
    grid_w,
    sm_scale,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    batch_head = tl.program_id(1)
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_d = tl.arange(0, D)
    mask_m = offs_m < tokens
    base = batch_head * stride_bh
    q_offsets = base + offs_m[:, None] * stride_token + offs_d[None, :]
    q = tl.load(q_ptr + q_offsets, mask=mask_m[:, None], other=0.0)
    bias_rows = (batch_head * tokens + offs_m)[:, None]
    qk_scale = sm_scale * 1.4426950408889634

    m_i = tl.full([BLOCK_M], float("-inf"), tl.float32)
    l_i = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    for start in range(0, tokens, BLOCK_N):
        offs_n = start + tl.arange(0, BLOCK_N)
        mask_n = offs_n < tokens
        kv_offsets = base + offs_n[:, None] * stride_token + offs_d[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=mask_n[:, None], other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=mask_n[:, None], other=0.0)
        inside = mask_m[:, None] & mask_n[None, :]
        by_row = tl.load(row_bias_ptr + bias_rows * grid_h + offs_n[None, :] // grid_w, mask=inside, other=0.0)
        by_col = tl.load(col_bias_ptr + bias_rows * grid_w + offs_n[None, :] % grid_w, mask=inside, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * qk_scale
        scores += by_row.to(tl.float32) + by_col.to(tl.float32)
        scores = tl.where(mask_n[None, :], scores, float("-inf"))
        m_new = tl.maximum(m_i, tl.max(scores, 1))
        alpha = tl.exp2(m_i - m_new)
        p = tl.exp2(scores - m_new[:, None])
        l_i = l_i * alpha + tl.sum(p, 1)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        m_i = m_new
    acc = acc / l_i[:, None]
    tl.store(out_ptr + q_offsets, acc.to(out_ptr.dtype.element_ty), mask=mask_m[:, None])


class ModelNew(nn.Module):
    def forward(self, q, k, v, row_bias, col_bias):
        q, k, v, row_bias, col_bias = (t.contiguous() for t in (q, k, v, row_bias, col_bias))
        batch, heads, tokens, dim = q.shape
        out = torch.empty_like(q)
        grid = (triton.cdiv(tokens, 32), batch * heads)
        patch_attention_kernel[grid](
            q,
            k,
            v,
            row_bias,
            col_bias,
            out,
            q.stride(1),
            q.stride(2),
            tokens,
            row_bias.shape[-1],
            col_bias.shape[-1],
            dim**-0.5,
            D=dim,
            BLOCK_M=32,
            BLOCK_N=32,
        )
        return out


def get_inputs():
    shape = (BATCH, HEADS, GRID_H * GRID_W)
    q, k, v = (torch.randn(*shape, HEAD_DIM).half() for _ in range(3))
    return [q, k, v, (0.5 * torch.randn(*shape, GRID_H)).half(), (0.5 * torch.randn(*shape, GRID_W)).half()]


def get_init_inputs():
    return []
