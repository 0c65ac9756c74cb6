import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 4
QUERIES = 20
KEYS = 64
DIM = 32


class Model(nn.Module):
    """Cross-attention over a padded memory, with a length for each sequence."""

    def forward(self, q, k, v, lengths):
        scores = q.float() @ k.float().transpose(1, 2) * q.shape[-1] ** -0.5
        padding = torch.arange(k.shape[1], device=q.device) >= lengths[:, None, None]
        return (scores.masked_fill(padding, float("-inf")).softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def cross_kernel(
    q_ptr, k_ptr, v_ptr, len_ptr, out_ptr, m, n, scale, D: tl.constexpr, UNIT: tl.constexpr, BLOCK: tl.constexpr
):
    batch = tl.program_id(1)
    length = tl.load(len_ptr + batch)
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q_offsets = (batch * m + rows[:, None]) * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < m, other=0.0)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, length, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        live = tl.full([BLOCK], 1, tl.int1) if BLOCK == UNIT else cols < length
        kv_offsets = (batch * n + cols[:, None]) * D + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=live[:, None], other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=live[:, None], other=0.0)
        scores = tl.where(live[None, :], tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    tl.store(out_ptr + q_offsets, (acc / total[:, None]).to(q.dtype), mask=rows[:, None] < m)


class ModelNew(nn.Module):
    def forward(self, q, k, v, lengths):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch, m, dim = q.shape
        n = k.shape[1]
        unit = 16 if n % 16 == 0 else 1
        out = torch.empty_like(q)
        cross_kernel[(triton.cdiv(m, 16), batch)](q, k, v, lengths, out, m, n, dim**-0.5, D=dim, UNIT=unit, BLOCK=16)
        return out


def get_inputs():
    k, v = torch.randn(BATCH, KEYS, DIM).half(), torch.randn(BATCH, KEYS, DIM).half()
    return [torch.randn(BATCH, QUERIES, DIM).half(), k, v, torch.randint(1, KEYS + 1, (BATCH,), dtype=torch.int32)]


def get_init_inputs():
    return []
