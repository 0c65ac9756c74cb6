import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
WIDTH = 4
PAGE = 16
NEW = 10
DIM = 32


class Model(nn.Module):
    """Attention of one query over a paged prefix and the tokens that are not yet cached."""

    def forward(self, q, cache, fresh, table, past):
        out = []
        for b, length in enumerate(past.tolist()):
            k, v = torch.cat([cache[table[b]].flatten(0, 1)[:length], fresh[b]]).unbind(1)
            out.append((k @ q[b] * q.shape[-1] ** -0.5).softmax(0) @ v)
        return torch.stack(out)


@triton.jit
def mixed_kernel(
    q_ptr, cache_ptr, fresh_ptr, table_ptr, past_ptr, out_ptr, width, new, scale, P: tl.constexpr, D: tl.constexpr
):
    request = tl.program_id(0)
    past = tl.load(past_ptr + request)
    dims = tl.arange(0, D)
    q = tl.load(q_ptr + request * D + dims) * scale
    top = float("-inf")
    total = 0.0
    acc = tl.zeros([D], tl.float32)
    for start in range(0, past + new, P):
        pos = start + tl.arange(0, P)
        live = pos < past + new
        cached = live & (start < past)
        recent = live & ~cached
        page = tl.load(table_ptr + request * width + pos // P, mask=cached, other=0)
        old_ptrs = cache_ptr + (page * P + pos % P)[:, None] * 2 * D + dims[None, :]
        new_ptrs = fresh_ptr + (request * new + pos - past)[:, None] * 2 * D + dims[None, :]
        k = tl.load(old_ptrs, mask=cached[:, None], other=0.0)
        k += tl.load(new_ptrs, mask=recent[:, None], other=0.0)
        v = tl.load(old_ptrs + D, mask=cached[:, None], other=0.0)
        v += tl.load(new_ptrs + D, mask=recent[:, None], other=0.0)
        scores = tl.where(live, tl.sum(k * q[None, :], 1), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        p = tl.exp(scores - new_top)
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 0)
        acc = acc * decay + tl.sum(p[:, None] * v, 0)
        top = new_top
    tl.store(out_ptr + request * D + dims, acc / total)


class ModelNew(nn.Module):
    def forward(self, q, cache, fresh, table, past):
        q, cache, fresh, table = (t.contiguous() for t in (q, cache, fresh, table))
        batch, dim = q.shape
        width, new, page = table.shape[1], fresh.shape[1], cache.shape[1]
        out = torch.empty_like(q)
        mixed_kernel[(batch,)](q, cache, fresh, table, past, out, width, new, dim**-0.5, P=page, D=dim)
        return out


def get_inputs():
    cache, fresh = torch.randn(BATCH * WIDTH, PAGE, 2, DIM), torch.randn(BATCH, NEW, 2, DIM)
    table = torch.randperm(BATCH * WIDTH).view(BATCH, WIDTH)
    past = torch.randint(1, WIDTH * PAGE, (BATCH,), dtype=torch.int32)
    return [torch.randn(BATCH, DIM), cache, fresh, table, past]


def get_init_inputs():
    return []
