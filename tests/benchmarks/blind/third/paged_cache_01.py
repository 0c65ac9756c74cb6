import torch
import triton
import triton.language as tl
from torch import nn

REQUESTS = 3
DRAFTS = 22
SLOTS = 128
DIM = 32


class Model(nn.Module):
    """Gathers the cached rows of the draft tokens that each request accepted."""

    def forward(self, cache, slots, query_starts, rejected):
        starts, dropped = query_starts.tolist(), rejected.tolist()
        kept = [slots[starts[i] : starts[i + 1] - dropped[i]] for i in range(len(dropped))]
        return cache[torch.cat(kept)]


@triton.jit
def token_index_kernel(index_ptr, query_starts_ptr, kept_starts_ptr, BLOCK: tl.constexpr):
    request = tl.program_id(0)
    target = tl.load(kept_starts_ptr + request)
    count = tl.load(kept_starts_ptr + request + 1) - target
    source = tl.load(query_starts_ptr + request)
    lanes = tl.arange(0, BLOCK)
    for block in range(tl.cdiv(count, BLOCK)):
        offsets = block * BLOCK + lanes
        tl.store(index_ptr + target + offsets, source + lanes, mask=offsets < count)


@triton.jit
def gather_kernel(cache_ptr, slots_ptr, index_ptr, out_ptr, count, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = rows < count
    dims = tl.arange(0, D)
    token = tl.load(index_ptr + rows, mask=live, other=0)
    slot = tl.load(slots_ptr + token, mask=live, other=0)
    values = tl.load(cache_ptr + slot[:, None] * D + dims[None, :], mask=live[:, None])
    tl.store(out_ptr + rows[:, None] * D + dims[None, :], values, mask=live[:, None])


class ModelNew(nn.Module):
    def forward(self, cache, slots, query_starts, rejected):
        kept_starts = nn.functional.pad((query_starts.diff() - rejected).cumsum(0), (1, 0))
        count, dim = int(kept_starts[-1]), cache.shape[1]
        index = slots.new_empty(count)
        token_index_kernel[(len(rejected),)](index, query_starts, kept_starts, BLOCK=16)
        out = cache.new_empty(count, dim)
        gather_kernel[(triton.cdiv(count, 16),)](cache.contiguous(), slots, index, out, count, D=dim, BLOCK=16)
        return out


def get_inputs():
    slots = torch.randint(0, SLOTS, (REQUESTS * DRAFTS,))
    query_starts = torch.arange(REQUESTS + 1) * DRAFTS
    return [torch.randn(SLOTS, DIM), slots, query_starts, torch.arange(REQUESTS) * 2 % DRAFTS]


def get_init_inputs():
    return []
