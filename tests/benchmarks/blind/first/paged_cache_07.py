"""Gathers the cached keys of several requests into one packed, dequantised workspace."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (50, 13, 81)
HEAD_DIM = 48
PAGE_SIZE = 8
BLOCK_SIZE = 24
NUM_BLOCKS = 40
MAX_BLOCKS = 12


class Model(nn.Module):
    def __init__(self, block_size):
        super().__init__()
        self.block_size = block_size

    def forward(self, cache, scales, block_table, cu_seqlens):
        keys = (cache.float() * scales[..., None]).reshape(-1, self.block_size, cache.shape[-1])
        rows = [keys[block_table[b].long()].flatten(0, 1)[:n] for b, n in enumerate(cu_seqlens.diff().tolist())]
        return torch.cat(rows).bfloat16()


@triton.jit
def gather_keys_kernel(
    Cache,
    Scales,
    Table,
    CuSeqlens,
    Out,
    stride_page,
    stride_slot,
    stride_scale,
    stride_table,
    stride_out,
    dim,
    PAGE: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    request, worker = tl.program_id(0), tl.program_id(1)
    begin = tl.load(CuSeqlens + request)
    length = tl.load(CuSeqlens + request + 1) - begin
    slots = tl.arange(0, PAGE)
    dims = tl.arange(0, BLOCK_D)
    for index in range(worker, tl.cdiv(length, PAGE), tl.num_programs(1)):
        page = tl.load(Table + request * stride_table + index).to(tl.int64)
        pos = index * PAGE + slots
        live = pos < length
        mask = live[:, None] & (dims[None, :] < dim)
        src = Cache + page * stride_page + slots[:, None] * stride_slot + dims[None, :]
        levels = tl.load(src, mask=mask, other=0).to(tl.float32)
        scale = tl.load(Scales + page * stride_scale + slots, mask=live, other=0.0)
        dst = Out + (begin + pos[:, None]) * stride_out + dims[None, :]
        tl.store(dst, (levels * scale[:, None]).to(Out.dtype.element_ty), mask=mask)


def to_kernel_table(block_table, block_size, kernel_block_size):
    ratio = block_size // kernel_block_size
    parts = torch.arange(ratio, dtype=block_table.dtype, device=block_table.device)
    return (block_table[..., None] * ratio + parts).flatten(1)


class ModelNew(nn.Module):
    def __init__(self, block_size):
        super().__init__()
        self.block_size = block_size

    def forward(self, cache, scales, block_table, cu_seqlens):
        scales = scales.contiguous()
        _, page_size, dim = cache.shape
        kernel_block_size = self.block_size
        page_table = to_kernel_table(block_table, self.block_size, kernel_block_size)
        out = torch.empty(int(cu_seqlens[-1]), dim, dtype=torch.bfloat16, device=cache.device)
        gather_keys_kernel[(len(block_table), 4)](
            cache,
            scales,
            page_table,
            cu_seqlens,
            out,
            cache.stride(0),
            cache.stride(1),
            scales.stride(0),
            page_table.stride(0),
            out.stride(0),
            dim,
            PAGE=page_size,
            BLOCK_D=triton.next_power_of_2(dim),
        )
        return out


def get_inputs():
    pages = NUM_BLOCKS * BLOCK_SIZE // PAGE_SIZE
    return [
        torch.randint(-127, 128, (pages, PAGE_SIZE, HEAD_DIM), dtype=torch.int8),
        0.01 + 0.02 * torch.rand(pages, PAGE_SIZE),
        torch.randperm(NUM_BLOCKS)[: len(SEQ_LENS) * MAX_BLOCKS].view(-1, MAX_BLOCKS).int(),
        torch.tensor([0, *SEQ_LENS]).cumsum(0).int(),
    ]


def get_init_inputs():
    return [BLOCK_SIZE]
