import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
PAGES = 3
PAGE = 8
DIM = 16
SPARE = 4


class Model(nn.Module):
    """Scores of a query against int8 pages that have a scale for each token."""

    def forward(self, q, keys, scale_pool, table, lens):
        scales = scale_pool[:, : keys.shape[1]]
        k = (keys.float() * scales[..., None])[table.long()].flatten(1, 2)
        scores = torch.einsum("bd,btd->bt", q, k) * q.shape[-1] ** -0.5
        return scores * (torch.arange(k.shape[1], device=q.device) < lens[:, None])


@triton.jit
def score_kernel(
    q_ptr, k_ptr, s_ptr, table_ptr, len_ptr, out_ptr, size, dim, s_stride, scale, BT: tl.constexpr, BD: tl.constexpr
):
    seq = tl.program_id(0)
    index = tl.program_id(1)
    entry = seq * tl.num_programs(1) + index
    page = tl.load(table_ptr + entry)
    within = tl.arange(0, BT)
    feats = tl.arange(0, BD)
    live = (within < size) & (index * size + within < tl.load(len_ptr + seq))
    q = tl.load(q_ptr + seq * dim + feats, mask=feats < dim, other=0.0)
    offsets = (page * size + within[:, None]) * dim + feats[None, :]
    k = tl.load(k_ptr + offsets, mask=live[:, None] & (feats[None, :] < dim), other=0)
    k_scale = tl.load(s_ptr + page * s_stride + within, mask=live, other=0.0)
    scores = tl.sum(k.to(tl.float32) * q[None, :], 1) * k_scale * scale
    tl.store(out_ptr + entry * size + within, scores, mask=within < size)


def scale_view(pool, keys):
    pages, size, _ = keys.shape
    strides = (size, 1)
    return pool.as_strided((pages, size), strides)


class ModelNew(nn.Module):
    def forward(self, q, keys, scale_pool, table, lens):
        q, keys, scale_pool, table, lens = (t.contiguous() for t in (q, keys, scale_pool, table, lens))
        scales = scale_view(scale_pool, keys)
        _, size, dim = keys.shape
        batch, pages = table.shape
        out = q.new_empty(batch, pages * size)
        bt, bd = triton.next_power_of_2(size), triton.next_power_of_2(dim)
        args = (size, dim, scales.stride(0), dim**-0.5)
        score_kernel[(batch, pages)](q, keys, scales, table, lens, out, *args, BT=bt, BD=bd)
        return out


def get_inputs():
    keys = torch.randint(-127, 128, (BATCH * PAGES, PAGE, DIM), dtype=torch.int8)
    pool = (torch.rand(BATCH * PAGES, PAGE + SPARE) + 0.5) / 64
    table = torch.randperm(BATCH * PAGES).view(BATCH, PAGES).int()
    lens = (PAGES * PAGE - torch.arange(BATCH) * 7).clamp_min(1).int()
    return [torch.randn(BATCH, DIM), keys, pool, table, lens]


def get_init_inputs():
    return []
