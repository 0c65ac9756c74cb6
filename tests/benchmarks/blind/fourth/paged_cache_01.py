import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
PAGES = 3
PAGE = 8
DIM = 32


class Model(nn.Module):
    """One decoding step over an int8 paged cache."""

    def forward(self, q, k_cache, v_cache, table, lens, k_scale, v_scale):
        k = k_cache[table.long()].flatten(1, 2).float() * k_scale
        v = v_cache[table.long()].flatten(1, 2).float() * v_scale
        scores = torch.einsum("bd,btd->bt", q, k) * q.shape[-1] ** -0.5
        unused = torch.arange(k.shape[1], device=q.device) >= lens[:, None]
        return torch.einsum("bt,btd->bd", scores.masked_fill(unused, float("-inf")).softmax(-1), v)


@triton.jit
def gather_kernel(cache_ptr, table_ptr, scale_ptr, out_ptr, size, BLOCK: tl.constexpr):
    entry = tl.program_id(0)
    page = tl.load(table_ptr + entry)
    offsets = tl.arange(0, BLOCK)
    data = tl.load(cache_ptr + page * size + offsets, mask=offsets < size, other=0)
    tl.store(out_ptr + entry * size + offsets, data.to(tl.float32) * tl.load(scale_ptr), mask=offsets < size)


@triton.jit
def decode_kernel(q_ptr, k_ptr, v_ptr, len_ptr, out_ptr, room, dim, scale, BT: tl.constexpr, BD: tl.constexpr):
    seq = tl.program_id(0)
    pos = tl.arange(0, BT)
    feats = tl.arange(0, BD)
    live = pos < tl.load(len_ptr + seq)
    offsets = (seq * room + pos[:, None]) * dim + feats[None, :]
    mask = live[:, None] & (feats[None, :] < dim)
    q = tl.load(q_ptr + seq * dim + feats, mask=feats < dim, other=0.0)
    k = tl.load(k_ptr + offsets, mask=mask, other=0.0)
    scores = tl.where(live, tl.sum(k * q[None, :], 1) * scale, float("-inf"))
    p = tl.exp(scores - tl.max(scores, 0))
    v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
    tl.store(out_ptr + seq * dim + feats, tl.sum(p[:, None] * v, 0) / tl.sum(p, 0), mask=feats < dim)


def gather(cache, table, scale):
    _, page, dim = cache.shape
    out = scale.new_empty(table.shape[0], table.shape[1] * page, dim)
    block = triton.next_power_of_2(page * dim)
    gather_kernel[(table.numel(),)](cache.contiguous(), table, scale, out, page * dim, BLOCK=block)
    return out


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lens, k_scale, v_scale):
        q, table, lens = (t.contiguous() for t in (q, table, lens))
        k = gather(k_cache, table, k_scale)
        v = gather(v_cache, table, v_scale)
        batch, room, dim = k.shape
        scale = dim**-0.5 * k_scale.item()
        out = torch.empty_like(q)
        bt, bd = triton.next_power_of_2(room), triton.next_power_of_2(dim)
        decode_kernel[(batch,)](q, k, v, lens, out, room, dim, scale, BT=bt, BD=bd)
        return out


def get_inputs():
    caches = [torch.randint(-127, 128, (BATCH * PAGES, PAGE, DIM), dtype=torch.int8) for _ in range(2)]
    table = torch.randperm(BATCH * PAGES).view(BATCH, PAGES).int()
    lens = (PAGES * PAGE - torch.arange(BATCH) * 5).clamp_min(1).int()
    return [torch.randn(BATCH, DIM), *caches, table, lens, torch.tensor([0.02]), torch.tensor([0.03])]


def get_init_inputs():
    return []
