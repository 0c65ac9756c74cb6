import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 4
WIDTH = 5
PAGE = 16
DIM = 32


class Model(nn.Module):
    """One decoding step of attention over a paged cache."""

    def forward(self, q, k_cache, v_cache, table, lengths):
        k, v = k_cache[table].flatten(1, 2), v_cache[table].flatten(1, 2)
        scores = torch.einsum("bd,bnd->bn", q, k) * q.shape[-1] ** -0.5
        padding = torch.arange(k.shape[1], device=q.device) >= lengths[:, None]
        return torch.einsum("bn,bnd->bd", scores.masked_fill(padding, float("-inf")).softmax(-1), v)


@triton.jit
def decode_kernel(q_ptr, k_ptr, v_ptr, ids_ptr, indptr_ptr, last_ptr, out_ptr, scale, P: tl.constexpr, D: tl.constexpr):
    request = tl.program_id(0)
    first = tl.load(indptr_ptr + request)
    pages = tl.load(indptr_ptr + request + 1) - first
    length = (pages - 1) * P + tl.load(last_ptr + request)
    dims = tl.arange(0, D)
    within = tl.arange(0, P)
    q = tl.load(q_ptr + request * D + dims) * scale
    top = float("-inf")
    total = 0.0
    acc = tl.zeros([D], tl.float32)
    for i in range(pages):
        page = tl.load(ids_ptr + first + i)
        live = i * P + within < length
        offsets = (page * P + within[:, None]) * D + dims[None, :]
        k = tl.load(k_ptr + offsets, mask=live[:, None], other=0.0)
        v = tl.load(v_ptr + offsets, mask=live[:, None], other=0.0)
        scores = tl.where(live, tl.sum(k * q[None, :], 1), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        p = tl.exp(scores - new_top)
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 0)
        acc = acc * decay + tl.sum(p[:, None] * v, 0)
        top = new_top
    tl.store(out_ptr + request * D + dims, acc / total)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lengths):
        q, k, v = q.contiguous(), k_cache.contiguous(), v_cache.contiguous()
        batch, dim = q.shape
        page = k.shape[1]
        counts = lengths // page + 1
        last = (lengths - 1) % page + 1
        ids = table[torch.arange(table.shape[1], device=q.device) < counts[:, None]]
        indptr = nn.functional.pad(counts.cumsum(0), (1, 0)).int()
        out = torch.empty_like(q)
        decode_kernel[(batch,)](q, k, v, ids, indptr, last, out, dim**-0.5, P=page, D=dim)
        return out


def get_inputs():
    k_cache, v_cache = (torch.randn(BATCH * WIDTH, PAGE, DIM) for _ in range(2))
    table = torch.randperm(BATCH * WIDTH).view(BATCH, WIDTH)
    lengths = (20 + 6 * torch.arange(BATCH, dtype=torch.int32)) % (WIDTH * PAGE - 1)
    return [torch.randn(BATCH, DIM), k_cache, v_cache, table, lengths.clamp(min=1)]


def get_init_inputs():
    return []
