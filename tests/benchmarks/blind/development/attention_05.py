import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 4
HEADS = 2
Q_LEN = 12
PREFIX_LEN = 40
SUFFIX_LEN = 24
HEAD_DIM = 32


class Model(nn.Module):
    """Attention over two padded runs of keys. A request with no keys gives zeros."""

    def forward(self, q, prefix_kv, suffix_kv, prefix_lens, suffix_lens):
        k, v = torch.cat([prefix_kv, suffix_kv], 3).float()
        runs = ((prefix_kv, prefix_lens), (suffix_kv, suffix_lens))
        valid = torch.cat([torch.arange(kv.shape[3], device=q.device) < lens[:, None] for kv, lens in runs], 1)
        valid = valid[:, None, None, :]
        scores = q.float() @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
        weights = scores.masked_fill(~valid, -1e30).softmax(-1) * valid
        return (weights @ v).to(q.dtype)


@triton.jit
def partial_attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    lens_ptr,
    out_ptr,
    lse_ptr,
    stride_kh,
    heads,
    q_len,
    sm_scale,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    bh = tl.program_id(1)
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, D)
    length = tl.load(lens_ptr + bh // heads)
    q_offsets = (bh * q_len + rows[:, None]) * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < q_len, other=0.0)
    m_i = tl.full([BLOCK_M], float("-inf"), tl.float32)
    l_i = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    for start in range(0, length, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        offsets = bh * stride_kh + cols[:, None] * D + dims[None, :]
        k = tl.load(k_ptr + offsets, mask=cols[:, None] < length, other=0.0)
        v = tl.load(v_ptr + offsets, mask=cols[:, None] < length, other=0.0)
        scores = tl.where(cols[None, :] < length, tl.dot(q, tl.trans(k)) * sm_scale, float("-inf"))
        m_new = tl.maximum(m_i, tl.max(scores, 1))
        p = tl.exp(scores - m_new[:, None])
        alpha = tl.exp(m_i - m_new)
        l_i = l_i * alpha + tl.sum(p, 1)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        m_i = m_new
    l_i = tl.where(l_i > 0, l_i, 1.0)
    tl.store(out_ptr + q_offsets, acc / l_i[:, None], mask=rows[:, None] < q_len)
    tl.store(lse_ptr + bh * q_len + rows, m_i + tl.log(l_i), mask=rows < q_len)


@triton.jit
def merge_kernel(a_ptr, a_lse_ptr, b_ptr, b_lse_ptr, out_ptr, num_rows, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = rows < num_rows
    a_lse = tl.load(a_lse_ptr + rows, mask=live, other=0.0)
    b_lse = tl.load(b_lse_ptr + rows, mask=live, other=0.0)
    top = tl.maximum(a_lse, b_lse)
    a_weight = tl.exp(a_lse - top)
    b_weight = tl.exp(b_lse - top)
    total = a_weight + b_weight
    offsets = rows[:, None] * D + tl.arange(0, D)[None, :]
    a = tl.load(a_ptr + offsets, mask=live[:, None], other=0.0)
    b = tl.load(b_ptr + offsets, mask=live[:, None], other=0.0)
    out = a * (a_weight / total)[:, None] + b * (b_weight / total)[:, None]
    tl.store(out_ptr + offsets, out.to(out_ptr.dtype.element_ty), mask=live[:, None])


def partial_attention(q, kv, lens):
    batch, heads, q_len, dim = q.shape
    k, v = kv.contiguous()
    out = torch.empty_like(q, dtype=torch.float32)
    lse = torch.empty(batch, heads, q_len, dtype=torch.float32, device=q.device)
    partial_attention_kernel[(triton.cdiv(q_len, 16), batch * heads)](
        q, k, v, lens, out, lse, k.stride(1), heads, q_len, dim**-0.5, D=dim, BLOCK_M=16, BLOCK_N=32
    )
    return out, lse


class ModelNew(nn.Module):
    def forward(self, q, prefix_kv, suffix_kv, prefix_lens, suffix_lens):
        q = q.contiguous()
        a, a_lse = partial_attention(q, prefix_kv, prefix_lens)
        b, b_lse = partial_attention(q, suffix_kv, suffix_lens)
        out = torch.empty_like(q)
        rows = a_lse.numel()
        merge_kernel[(triton.cdiv(rows, 32),)](a, a_lse, b, b_lse, out, rows, D=q.shape[-1], BLOCK=32)
        return out


def get_inputs():
    q = torch.randn(BATCH, HEADS, Q_LEN, HEAD_DIM).half()
    prefix_kv = torch.randn(2, BATCH, HEADS, PREFIX_LEN, HEAD_DIM).half()
    suffix_kv = torch.randn(2, BATCH, HEADS, SUFFIX_LEN, HEAD_DIM).half()
    prefix_lens = torch.randint(PREFIX_LEN // 2, PREFIX_LEN + 1, (BATCH,), dtype=torch.int32)
    suffix_lens = torch.randint(1, SUFFIX_LEN + 1, (BATCH,), dtype=torch.int32)
    prefix_lens[1::2] = 0
    suffix_lens[-1] = 0
    return [q, prefix_kv, suffix_kv, prefix_lens, suffix_lens]


def get_init_inputs():
    return []
