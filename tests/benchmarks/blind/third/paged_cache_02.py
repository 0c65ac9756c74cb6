import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
PAGES_PER_SEQ = 12
PAGE = 8
DIM = 32


class Model(nn.Module):
    """The mean of each request's cached rows."""

    def forward(self, cache, token_slots, lengths):
        rows = cache.flatten(0, 1)[token_slots]
        live = torch.arange(token_slots.shape[1], device=cache.device) < lengths[:, None]
        return (rows * live[..., None]).sum(1) / lengths[:, None]


@triton.jit
def page_table_kernel(slots_ptr, len_ptr, table_ptr, width, P: tl.constexpr, TOKENS: tl.constexpr, LANES: tl.constexpr):
    request = tl.program_id(0)
    length = tl.load(len_ptr + request)
    pages = tl.cdiv(length, P)
    rounds = tl.cdiv(length, TOKENS)
    for i in range(rounds):
        index = i * LANES + tl.arange(0, LANES)
        slot = tl.load(slots_ptr + (request * width + index) * P, mask=index < pages, other=0)
        tl.store(table_ptr + request * width + index, slot // P, mask=index < pages)


@triton.jit
def pool_kernel(cache_ptr, table_ptr, len_ptr, out_ptr, width, P: tl.constexpr, D: tl.constexpr):
    request = tl.program_id(0)
    length = tl.load(len_ptr + request)
    within = tl.arange(0, P)
    dims = tl.arange(0, D)
    acc = tl.zeros([D], tl.float32)
    for i in range(tl.cdiv(length, P)):
        page = tl.load(table_ptr + request * width + i)
        live = (i * P + within < length) & (page >= 0)
        rows = tl.load(cache_ptr + (page * P + within[:, None]) * D + dims[None, :], mask=live[:, None], other=0.0)
        acc += tl.sum(rows, 0)
    tl.store(out_ptr + request * D + dims, acc / length)


class ModelNew(nn.Module):
    def forward(self, cache, token_slots, lengths):
        _, page, dim = cache.shape
        batch, width = len(lengths), token_slots.shape[1] // page
        table = token_slots.new_full((batch, width), -1)
        page_table_kernel[(batch,)](token_slots.contiguous(), lengths, table, width, P=page, TOKENS=64, LANES=4)
        out = cache.new_empty(batch, dim)
        pool_kernel[(batch,)](cache.contiguous(), table, lengths, out, width, P=page, D=dim)
        return out


def get_inputs():
    pages = torch.randperm(BATCH * PAGES_PER_SEQ).view(BATCH, -1, 1)
    token_slots = (pages * PAGE + torch.arange(PAGE)).flatten(1)
    lengths = (PAGES_PER_SEQ * PAGE - 3) // torch.arange(1, BATCH + 1, dtype=torch.int32)
    return [torch.randn(BATCH * PAGES_PER_SEQ, PAGE, DIM), token_slots, lengths.int()]


def get_init_inputs():
    return []
