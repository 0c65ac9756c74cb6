"""Block-sparse attention with the layout in compressed-row form."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LEN = 120
Q_HEADS = 4
KV_HEADS = 2
HEAD_DIM = 32
BLOCK_SIZE = 32


class Model(nn.Module):
    def forward(self, q, k, v, layout):
        tokens, heads, dim = q.shape
        k, v = (t.repeat_interleave(heads // t.shape[1], 1) for t in (k, v))
        keep = layout.repeat_interleave(BLOCK_SIZE, 0).repeat_interleave(BLOCK_SIZE, 1)[:tokens, :tokens]
        scores = torch.einsum("qhd,khd->hqk", q.float(), k.float()) * dim**-0.5
        p = scores.masked_fill(~keep, float("-inf")).softmax(-1)
        return torch.einsum("hqk,khd->qhd", p, v.float()).to(q.dtype)


@triton.jit
def softmax_step(scores, v, row_max, row_sum, acc):
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    shift = tl.where(new_max == float("-inf"), 0.0, new_max)
    p = tl.exp(scores - shift[:, None])
    alpha = tl.exp(row_max - shift)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return new_max, row_sum * alpha + tl.sum(p, 1), acc


@triton.jit
def block_sparse_kernel(
    Q,
    K,
    V,
    Out,
    RowPtr,
    ColIdx,
    tokens,
    scale,
    stride_qt,
    stride_qh,
    stride_kt,
    stride_kh,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
):
    q_block = tl.program_id(0)
    head = tl.program_id(1)
    rows = q_block * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    row_ok = rows < tokens
    q_offsets = rows[:, None] * stride_qt + head * stride_qh + dims[None, :]
    q = tl.load(Q + q_offsets, mask=row_ok[:, None], other=0.0)
    kv_base = head * stride_kh + dims[None, :]
    row_max = tl.full([BLOCK], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    first = tl.load(RowPtr + q_block)
    last = tl.load(RowPtr + q_block + 1)
    for entry in range(first, last):
        cols = tl.load(ColIdx + entry) * BLOCK + tl.arange(0, BLOCK)
        col_ok = cols < tokens
        k = tl.load(K + kv_base + cols[:, None] * stride_kt, mask=col_ok[:, None], other=0.0)
        v = tl.load(V + kv_base + cols[:, None] * stride_kt, mask=col_ok[:, None], other=0.0)
        scores = tl.where(col_ok[None, :], tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        row_max, row_sum, acc = softmax_step(scores, v, row_max, row_sum, acc)
    out = acc / tl.where(row_sum > 0, row_sum, 1.0)[:, None]
    tl.store(Out + q_offsets, out.to(Out.dtype.element_ty), mask=row_ok[:, None])


class ModelNew(nn.Module):
    def forward(self, q, k, v, layout):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        tokens, heads, dim = q.shape
        row_ptr = nn.functional.pad(layout.sum(1).cumsum(0), (1, 0)).int()
        col_idx = layout.nonzero()[:, 1].int().contiguous()
        out = torch.empty_like(q)
        block_sparse_kernel[(triton.cdiv(tokens, BLOCK_SIZE), heads)](
            q, k, v, out, row_ptr, col_idx, tokens, dim**-0.5, *q.stride()[:2], *k.stride()[:2], dim, BLOCK_SIZE
        )
        return out


def get_inputs():
    blocks = triton.cdiv(SEQ_LEN, BLOCK_SIZE)
    q = torch.randn(SEQ_LEN, Q_HEADS, HEAD_DIM, dtype=torch.bfloat16)
    k, v = (torch.randn(SEQ_LEN, KV_HEADS, HEAD_DIM, dtype=torch.bfloat16) for _ in range(2))
    return [q, k, v, (torch.rand(blocks, blocks) < 0.4) | torch.eye(blocks, dtype=torch.bool)]


def get_init_inputs():
    return []
