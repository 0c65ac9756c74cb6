import torch
import triton
import triton.language as tl
from torch import nn

REQUESTS = 4
MAX_LEN = 56
PAGE_SIZE = 16
TABLE_WIDTH = 8
HEAD_DIM = 64
QUANT_GROUP = 32


class Model(nn.Module):
    """Gathers each request's keys from an int8 paged cache into a padded bf16 tensor."""

    def __init__(self, max_len):
        super().__init__()
        self.max_len = max_len

    def forward(self, cache, scales, block_table, seq_lens):
        page_size, dim = cache.shape[1:]
        positions = torch.arange(self.max_len, device=cache.device)
        pages = block_table[:, positions // page_size].long()
        slots = positions % page_size
        keys = cache[pages, slots].float() * scales[pages, slots].repeat_interleave(dim // scales.shape[-1], -1)
        return torch.where((positions < seq_lens[:, None])[..., None], keys, 0.0).bfloat16()


@triton.jit
def gather_keys_kernel(
    cache_ptr,
    scale_ptr,
    table_ptr,
    lens_ptr,
    out_ptr,
    stride_cp,
    stride_cs,
    stride_sp,
    stride_ss,
    stride_ob,
    stride_ot,
    table_pitch,
    max_len,
    PAGE: tl.constexpr,
    D: tl.constexpr,
    GROUP: tl.constexpr,
):
    request = tl.program_id(0)
    worker = tl.program_id(1)
    workers = tl.num_programs(1)
    length = tl.load(lens_ptr + request)
    table_row = table_ptr + request * table_pitch
    slots = tl.arange(0, PAGE)
    lanes = tl.arange(0, GROUP)
    for index in range(worker, tl.cdiv(max_len, PAGE), workers):
        positions = index * PAGE + slots
        live = positions < length
        page = tl.load(table_row + index, mask=index * PAGE < length, other=0).to(tl.int64)
        key_rows = cache_ptr + page * stride_cp + slots * stride_cs
        scale_rows = scale_ptr + page * stride_sp + slots * stride_ss
        out_rows = out_ptr + request * stride_ob + positions * stride_ot
        for group in tl.static_range(D // GROUP):
            dims = group * GROUP + lanes
            codes = tl.load(key_rows[:, None] + dims[None, :], mask=live[:, None], other=0)
            scale = tl.load(scale_rows + group, mask=live, other=0.0)
            keys = codes.to(tl.float32) * scale[:, None]
            tl.store(out_rows[:, None] + dims[None, :], keys.to(tl.bfloat16), mask=positions[:, None] < max_len)


class ModelNew(nn.Module):
    def __init__(self, max_len):
        super().__init__()
        self.max_len = max_len

    def forward(self, cache, scales, block_table, seq_lens):
        _, page_size, dim = cache.shape
        scales = scales.contiguous()
        requests = len(seq_lens)
        out = torch.empty(requests, self.max_len, dim, dtype=torch.bfloat16, device=cache.device)
        gather_keys_kernel[(requests, 2)](
            cache,
            scales,
            block_table,
            seq_lens,
            out,
            cache.stride(0),
            cache.stride(1),
            scales.stride(0),
            scales.stride(1),
            out.stride(0),
            out.stride(1),
            block_table.shape[-1],
            self.max_len,
            PAGE=page_size,
            D=dim,
            GROUP=dim // scales.shape[-1],
        )
        return out


def get_inputs():
    pages = REQUESTS * TABLE_WIDTH
    cache = torch.randint(-127, 128, (pages, PAGE_SIZE, HEAD_DIM), dtype=torch.int8)
    scales = 0.01 + 0.02 * torch.rand(pages, PAGE_SIZE, HEAD_DIM // QUANT_GROUP)
    table = torch.randperm(pages).int().view(REQUESTS, TABLE_WIDTH)
    seq_lens = torch.randint(MAX_LEN // 3, MAX_LEN + 1, (REQUESTS,), dtype=torch.int32)
    return [cache, scales, table[:, : triton.cdiv(MAX_LEN, PAGE_SIZE)], seq_lens]


def get_init_inputs():
    return [MAX_LEN]
