import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
WIDTH = 6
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
def split_kernel(q_ptr, k_ptr, v_ptr, table_ptr, len_ptr, part_ptr, width, scale, P: tl.constexpr, D: tl.constexpr):
    request = tl.program_id(0)
    split = tl.program_id(1)
    splits = tl.num_programs(1)
    length = tl.load(len_ptr + request)
    span = tl.cdiv(tl.cdiv(length, P), splits) * P
    end = tl.minimum((split + 1) * span, length)
    dims = tl.arange(0, D)
    within = tl.arange(0, P)
    q = tl.load(q_ptr + request * D + dims) * scale
    top = float("-inf")
    total = 0.0
    acc = tl.zeros([D], tl.float32)
    for start in range(split * span, end, P):
        page = tl.load(table_ptr + request * width + (start + P) // P)
        live = start + within < end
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
    part_ptr += (request * splits + split) * (D + 2)
    tl.store(part_ptr + dims, acc)
    tl.store(part_ptr + D, top)
    tl.store(part_ptr + D + 1, total)


@triton.jit
def combine_kernel(part_ptr, out_ptr, SPLITS: tl.constexpr, D: tl.constexpr):
    request = tl.program_id(0)
    dims = tl.arange(0, D)
    parts = part_ptr + (request * SPLITS + tl.arange(0, SPLITS)) * (D + 2)
    tops = tl.load(parts + D)
    weights = tl.exp(tops - tl.max(tops, 0))
    total = tl.sum(weights * tl.load(parts + D + 1), 0)
    acc = tl.sum(weights[:, None] * tl.load(parts[:, None] + dims[None, :]), 0)
    tl.store(out_ptr + request * D + dims, acc / total)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lengths):
        q, k, v, table = (t.contiguous() for t in (q, k_cache, v_cache, table))
        batch, dim = q.shape
        parts, out = q.new_empty(batch, 2, dim + 2), torch.empty_like(q)
        split_kernel[(batch, 2)](q, k, v, table, lengths, parts, table.shape[1], dim**-0.5, P=k.shape[1], D=dim)
        combine_kernel[(batch,)](parts, out, SPLITS=2, D=dim)
        return out


def get_inputs():
    k_cache, v_cache = (torch.randn(BATCH * WIDTH, PAGE, DIM) for _ in range(2))
    table = torch.randperm(BATCH * WIDTH).view(BATCH, WIDTH)
    lengths = torch.randint(PAGE + 1, (WIDTH - 1) * PAGE, (BATCH,), dtype=torch.int32)
    return [torch.randn(BATCH, DIM), k_cache, v_cache, table, lengths]


def get_init_inputs():
    return []
