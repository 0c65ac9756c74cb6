import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 2
Q_LEN = 12
KV_LEN = 45
DIM = 32


class Model(nn.Module):
    """Causal attention of a chunk of queries that ends the sequence."""

    def forward(self, q, k, v):
        scores = torch.einsum("qhd,khd->hqk", q, k) * q.shape[-1] ** -0.5
        keep = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).tril(len(k) - len(q))
        return torch.einsum("hqk,khd->qhd", scores.masked_fill(~keep, float("-inf")).softmax(-1), v)


@triton.jit
def prefill_kernel(q_ptr, k_ptr, v_ptr, out_ptr, q_len, kv_len, heads, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    pos = tl.program_id(0)
    head = tl.program_id(1)
    dims = tl.arange(0, D)
    q = tl.load(q_ptr + (pos * heads + head) * D + dims) * scale
    kv_end = tl.minimum(kv_len, pos + 1)
    top = float("-inf")
    total = 0.0
    acc = tl.zeros([D], tl.float32)
    for start in range(0, kv_end, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        live = cols < kv_end
        offsets = (cols[:, None] * heads + head) * D + dims[None, :]
        k = tl.load(k_ptr + offsets, mask=live[:, None], other=0.0)
        v = tl.load(v_ptr + offsets, mask=live[:, None], other=0.0)
        scores = tl.where(live, tl.sum(k * q[None, :], 1), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        p = tl.exp(scores - new_top)
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 0)
        acc = acc * decay + tl.sum(p[:, None] * v, 0)
        top = new_top
    tl.store(out_ptr + (pos * heads + head) * D + dims, acc / total)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        q_len, heads, dim = q.shape
        out = torch.empty_like(q)
        prefill_kernel[(q_len, heads)](q, k, v, out, q_len, len(k), heads, dim**-0.5, D=dim, BLOCK=32)
        return out


def get_inputs():
    return [torch.randn(Q_LEN, HEADS, DIM), torch.randn(KV_LEN, HEADS, DIM), torch.randn(KV_LEN, HEADS, DIM)]


def get_init_inputs():
    return []
