import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 4
KV_HEADS = 2
SEQ = 28
DIM = 32
CAP = 5


class Model(nn.Module):
    """Causal grouped-query attention with capped logits."""

    def forward(self, q, k, v):
        k, v = (t.repeat_interleave(q.shape[0] // t.shape[0], 0) for t in (k, v))
        scores = CAP * torch.tanh(q @ k.transpose(1, 2) * q.shape[-1] ** -0.5 / CAP)
        future = torch.ones_like(scores[0], dtype=torch.bool).triu(1)
        return scores.masked_fill(future, float("-inf")).softmax(-1) @ v


@triton.jit
def tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def gqa_kernel(q_ptr, k_ptr, v_ptr, out_ptr, seq, dim, group, scale, cap, BLOCK: tl.constexpr, BD: tl.constexpr):
    tile = tl.program_id(0)
    head = tl.program_id(1)
    kv_head = head // group
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    feats = tl.arange(0, BD)
    q_offsets = (head * seq + rows[:, None]) * dim + feats[None, :]
    q_mask = (rows[:, None] < seq) & (feats[None, :] < dim)
    q = tl.load(q_ptr + q_offsets, mask=q_mask, other=0.0)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, BD], tl.float32)
    for step in range(tile + 1):
        cols = step * BLOCK + tl.arange(0, BLOCK)
        offsets = (kv_head * seq + cols[:, None]) * dim + feats[None, :]
        mask = (cols[:, None] < seq) & (feats[None, :] < dim)
        k = tl.load(k_ptr + offsets, mask=mask, other=0.0)
        logits = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        logits = logits * tanh(logits / cap)
        logits = tl.where(rows[:, None] >= cols[None, :], logits, float("-inf"))
        new_top = tl.maximum(top, tl.max(logits, 1))
        p = tl.exp(logits - new_top[:, None])
        decay = tl.exp(top - new_top)
        v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
        acc = acc * decay[:, None] + tl.dot(p, v, input_precision="ieee")
        total = total * decay + tl.sum(p, 1)
        top = new_top
    tl.store(out_ptr + q_offsets, acc / total[:, None], mask=q_mask)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = (t.contiguous() for t in (q, k, v))
        heads, seq, dim = q.shape
        out = torch.empty_like(q)
        group, block = heads // k.shape[0], max(16, triton.next_power_of_2(dim))
        grid = (triton.cdiv(seq, 16), heads)
        gqa_kernel[grid](q, k, v, out, seq, dim, group, dim**-0.5, float(CAP), BLOCK=16, BD=block)
        return out


def get_inputs():
    return [torch.randn(HEADS, SEQ, DIM) * 2, torch.randn(KV_HEADS, SEQ, DIM), torch.randn(KV_HEADS, SEQ, DIM)]


def get_init_inputs():
    return []
