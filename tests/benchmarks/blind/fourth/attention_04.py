import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 4
QUERIES = 10
PREFIX = 24
DIM = 32


class Model(nn.Module):
    """Queries attend to a prefix of varying length and to all the new tokens."""

    def forward(self, q, k, v, prefix_k, prefix_v, prefix_lens):
        keys, values = torch.cat([prefix_k, k], 1), torch.cat([prefix_v, v], 1)
        pos = torch.arange(keys.shape[1], device=q.device)
        visible = (pos < prefix_lens[:, None]) | (pos >= prefix_k.shape[1])
        scores = q @ keys.transpose(1, 2) * q.shape[-1] ** -0.5
        return scores.masked_fill(~visible[:, None], float("-inf")).softmax(-1) @ values


@triton.jit
def partial_kernel(q_ptr, k_ptr, v_ptr, len_ptr, out_ptr, lse_ptr, m, n, dim, scale, BD: tl.constexpr):
    batch = tl.program_id(1)
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    feats = tl.arange(0, BD)[None, :]
    length = tl.load(len_ptr + batch)
    q_offsets = (batch * m + rows[:, None]) * dim + feats
    q_mask = (rows[:, None] < m) & (feats < dim)
    q = tl.load(q_ptr + q_offsets, mask=q_mask, other=0.0)
    top = tl.full([16], float("-inf"), tl.float32)
    total = tl.zeros([16], tl.float32)
    acc = tl.zeros([16, BD], tl.float32)
    for start in range(0, length, 16):
        cols = start + tl.arange(0, 16)
        offsets = (batch * n + cols[:, None]) * dim + feats
        mask = (cols[:, None] < length) & (feats < dim)
        k = tl.load(k_ptr + offsets, mask=mask, other=0.0)
        v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(cols[None, :] < length, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p, v, input_precision="ieee")
        top = new_top
    norm = tl.where(total > 0, total, 1.0)
    lse = tl.where(total > 0, top + tl.log(norm), float("inf"))
    tl.store(out_ptr + q_offsets, acc / norm[:, None], mask=q_mask)
    tl.store(lse_ptr + batch * m + rows, lse, mask=rows < m)


@triton.jit
def combine_kernel(a_ptr, a_lse_ptr, b_ptr, b_lse_ptr, out_ptr, dim, BD: tl.constexpr):
    row = tl.program_id(0)
    feats = tl.arange(0, BD)
    share = tl.sigmoid(tl.load(a_lse_ptr + row) - tl.load(b_lse_ptr + row))
    a = tl.load(a_ptr + row * dim + feats, mask=feats < dim)
    b = tl.load(b_ptr + row * dim + feats, mask=feats < dim)
    tl.store(out_ptr + row * dim + feats, a * share + b * (1 - share), mask=feats < dim)


def attend(q, k, v, lens, block):
    batch, m, dim = q.shape
    k, v = k.contiguous(), v.contiguous()
    out, lse = torch.empty_like(q), q.new_empty(batch, m)
    partial_kernel[(triton.cdiv(m, 16), batch)](q, k, v, lens, out, lse, m, k.shape[1], dim, dim**-0.5, BD=block)
    return out, lse


class ModelNew(nn.Module):
    def forward(self, q, k, v, prefix_k, prefix_v, prefix_lens):
        q, prefix_lens = q.contiguous(), prefix_lens.contiguous()
        batch, m, dim = q.shape
        block = max(16, triton.next_power_of_2(dim))
        old, old_lse = attend(q, prefix_k, prefix_v, prefix_lens, block)
        new, new_lse = attend(q, k, v, torch.full_like(prefix_lens, m), block)
        out = torch.empty_like(q)
        combine_kernel[(batch * m,)](old, old_lse, new, new_lse, out, dim, BD=block)
        return out


def get_inputs():
    fresh = [torch.randn(BATCH, QUERIES, DIM) for _ in range(3)]
    cached = [torch.randn(BATCH, PREFIX, DIM) for _ in range(2)]
    lens = (torch.arange(BATCH, dtype=torch.int32) * 19 + 6) % (PREFIX + 1)
    return [*fresh, *cached, lens]


def get_init_inputs():
    return []
