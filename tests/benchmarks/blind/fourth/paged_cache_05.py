import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
HEADS = 2
PAGES = 5
PAGE = 8
DIM = 16
WINDOW_LEFT = 19


class Model(nn.Module):
    """One decoding step of local attention over a paged cache."""

    def forward(self, q, k_cache, v_cache, table, lens):
        k, v = (c[table.long()].flatten(1, 2) for c in (k_cache, v_cache))
        distance = lens[:, None] - 1 - torch.arange(k.shape[1], device=q.device)
        hidden = (distance < 0) | (distance > WINDOW_LEFT)
        scores = torch.einsum("bhd,bthd->bht", q, k) * q.shape[-1] ** -0.5
        p = scores.masked_fill(hidden[:, None], float("-inf")).softmax(-1)
        return torch.einsum("bht,bthd->bhd", p, v)


@triton.jit
def local_kernel(q_ptr, k_ptr, v_ptr, table_ptr, len_ptr, out_ptr, pages, size, dim, left, scale, BD: tl.constexpr):
    seq = tl.program_id(0)
    head = tl.program_id(1)
    heads = tl.num_programs(1)
    feats = tl.arange(0, BD)
    q_offsets = (seq * heads + head) * dim + feats
    q = tl.load(q_ptr + q_offsets, mask=feats < dim, other=0.0) * scale
    length = tl.load(len_ptr + seq)
    span = tl.minimum(length, left)
    top = float("-inf")
    total = 0.0
    acc = tl.zeros([BD], tl.float32)
    for start in range(length - span, length, 16):
        pos = start + tl.arange(0, 16)
        live = pos < length
        page = tl.load(table_ptr + seq * pages + pos // size, mask=live, other=0)
        slot = page * size + pos % size
        offsets = (slot[:, None] * heads + head) * dim + feats[None, :]
        mask = live[:, None] & (feats[None, :] < dim)
        k = tl.load(k_ptr + offsets, mask=mask, other=0.0)
        v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
        scores = tl.where(live, tl.sum(k * q[None, :], 1), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        p = tl.exp(scores - new_top)
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 0)
        acc = acc * decay + tl.sum(p[:, None] * v, 0)
        top = new_top
    tl.store(out_ptr + q_offsets, acc / total, mask=feats < dim)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lens):
        q, k, v, table, lens = (t.contiguous() for t in (q, k_cache, v_cache, table, lens))
        batch, heads, dim = q.shape
        out = torch.empty_like(q)
        args = (table.shape[1], k.shape[1], dim, WINDOW_LEFT, dim**-0.5)
        local_kernel[(batch, heads)](q, k, v, table, lens, out, *args, BD=triton.next_power_of_2(dim))
        return out


def get_inputs():
    caches = [torch.randn(BATCH * PAGES, PAGE, HEADS, DIM) for _ in range(2)]
    table = torch.randperm(BATCH * PAGES).view(BATCH, PAGES).int()
    lens = (PAGES * PAGE - 1 - torch.arange(BATCH) * 13).clamp_min(1).int()
    return [torch.randn(BATCH, HEADS, DIM), *caches, table, lens]


def get_init_inputs():
    return []
