import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
HEADS = 8
PAGES = 3
PAGE = 16
DIM = 32


class Model(nn.Module):
    """Multi-query decoding: all heads share one paged cache."""

    def forward(self, q, cache, table, lens):
        k, v = (cache[:, i][table.long()].flatten(1, 2) for i in range(2))
        scores = q @ k.transpose(1, 2) * q.shape[-1] ** -0.5
        unused = torch.arange(k.shape[1], device=q.device) >= lens[:, None, None]
        return scores.masked_fill(unused, float("-inf")).softmax(-1) @ v


@triton.jit
def mqa_kernel(
    q_ptr, cache_ptr, table_ptr, len_ptr, out_ptr, heads, pages, size, dim, scale, BT: tl.constexpr, BD: tl.constexpr
):
    seq = tl.program_id(0)
    head = tl.program_id(1) * 16 + tl.arange(0, 16)
    within = tl.arange(0, BT)
    feats = tl.arange(0, BD)
    q_offsets = (seq * heads + head[:, None]) * dim + feats[None, :]
    q_mask = (head[:, None] < heads) & (feats[None, :] < dim)
    q = tl.load(q_ptr + q_offsets, mask=q_mask, other=0.0)
    tile = within[:, None] * dim + feats[None, :]
    tile_mask = (within[:, None] < size) & (feats[None, :] < dim)
    length = tl.load(len_ptr + seq)
    top = tl.full([16], float("-inf"), tl.float32)
    total = tl.zeros([16], tl.float32)
    acc = tl.zeros([16, BD], tl.float32)
    for index in range(tl.cdiv(length, size)):
        page_ptr = cache_ptr + tl.load(table_ptr + seq * pages + index) * 2 * size * dim
        k = tl.load(page_ptr + tile, mask=tile_mask, other=0.0)
        v = tl.load(page_ptr + size * dim + tile, mask=tile_mask, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(within[None, :] < size, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p, v, input_precision="ieee")
        top = new_top
    tl.store(out_ptr + q_offsets, acc / total[:, None], mask=q_mask)


class ModelNew(nn.Module):
    def forward(self, q, cache, table, lens):
        q, cache, table, lens = (t.contiguous() for t in (q, cache, table, lens))
        batch, heads, dim = q.shape
        size = cache.shape[2]
        out = torch.empty_like(q)
        bt, bd = (max(16, triton.next_power_of_2(n)) for n in (size, dim))
        grid = (batch, triton.cdiv(heads, 16))
        mqa_kernel[grid](q, cache, table, lens, out, heads, table.shape[1], size, dim, dim**-0.5, BT=bt, BD=bd)
        return out


def get_inputs():
    table = torch.randperm(BATCH * PAGES).view(BATCH, PAGES).int()
    lens = (PAGES * PAGE - torch.arange(BATCH) * 11).clamp_min(1).int()
    return [torch.randn(BATCH, HEADS, DIM), torch.randn(BATCH * PAGES, 2, PAGE, DIM), table, lens]


def get_init_inputs():
    return []
