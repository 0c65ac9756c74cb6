import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 6
CHUNKS = 3
CHUNK = 12
DIM = 48


class Model(nn.Module):
    """One query for each row against a context that arrives in chunks."""

    def forward(self, q, k, v):
        scores = torch.einsum("rd,crtd->rct", q, k) * q.shape[-1] ** -0.5
        p = scores.flatten(1).softmax(-1).view_as(scores)
        return torch.einsum("rct,crtd->rd", p, v)


@triton.jit
def chunk_kernel(q_ptr, k_ptr, v_ptr, out_ptr, lse_ptr, n, dim, scale, BT: tl.constexpr, BD: tl.constexpr):
    row = tl.program_id(0)
    pos = tl.arange(0, BT)
    feats = tl.arange(0, BD)
    offsets = (row * n + pos[:, None]) * dim + feats[None, :]
    mask = (pos[:, None] < n) & (feats[None, :] < dim)
    q = tl.load(q_ptr + row * dim + feats, mask=feats < dim, other=0.0)
    k = tl.load(k_ptr + offsets, mask=mask, other=0.0)
    v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
    scores = tl.where(pos < n, tl.sum(k * q[None, :], 1) * scale, float("-inf"))
    top = tl.max(scores, 0)
    p = tl.exp(scores - top)
    total = tl.sum(p, 0)
    tl.store(out_ptr + row * dim + feats, tl.sum(p[:, None] * v, 0) / total, mask=feats < dim)
    tl.store(lse_ptr + row, top + tl.log(total))


@triton.jit
def merge_kernel(acc_ptr, acc_lse_ptr, part_ptr, part_lse_ptr, lse_ptr, dim, BD: tl.constexpr):
    row = tl.program_id(0)
    feats = tl.program_id(1) * BD + tl.arange(0, BD)
    lse_a = tl.load(acc_lse_ptr + row)
    lse_b = tl.load(part_lse_ptr + row)
    top = tl.maximum(lse_a, lse_b)
    w_a = tl.exp(lse_a - top)
    w_b = tl.exp(lse_b - top)
    a = tl.load(acc_ptr + row * dim + feats, mask=feats < dim, other=0.0)
    b = tl.load(part_ptr + row * dim + feats, mask=feats < dim, other=0.0)
    tl.store(acc_ptr + row * dim + feats, (a * w_a + b * w_b) / (w_a + w_b), mask=feats < dim)
    if tl.program_id(1) == 0:
        tl.store(lse_ptr + row, top + tl.log(w_a + w_b))


def attend(q, k, v):
    rows, n, dim = k.shape
    out, lse = torch.empty_like(q), q.new_empty(rows)
    bt, bd = triton.next_power_of_2(n), triton.next_power_of_2(dim)
    chunk_kernel[(rows,)](q, k, v, out, lse, n, dim, dim**-0.5, BT=bt, BD=bd)
    return out, lse


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = (t.contiguous() for t in (q, k, v))
        rows, dim = q.shape
        out, lse = attend(q, k[0], v[0])
        for chunk in range(1, k.shape[0]):
            part, part_lse = attend(q, k[chunk], v[chunk])
            merged = lse
            merge_kernel[(rows, triton.cdiv(dim, 32))](out, lse, part, part_lse, merged, dim, BD=32)
            lse = merged
        return out


def get_inputs():
    return [torch.randn(ROWS, DIM), torch.randn(CHUNKS, ROWS, CHUNK, DIM), torch.randn(CHUNKS, ROWS, CHUNK, DIM)]


def get_init_inputs():
    return []
