import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 13
TOP_K = 2
EXPERTS = 4
GROUPS = 4
GROUP = 16


class Model(nn.Module):
    """Sorts quantised tokens and their scales by expert."""

    def forward(self, codes, scales, ids):
        source = ids.flatten().argsort(stable=True) // ids.shape[1]
        return codes[source], scales[source]


@triton.jit
def rank_kernel(ids_ptr, rank_ptr, slots, BLOCK: tl.constexpr):
    slot = tl.program_id(0)
    others = tl.arange(0, BLOCK)
    mine = tl.load(ids_ptr + slot)
    theirs = tl.load(ids_ptr + others, mask=others < slots, other=0)
    before = (others < slots) & ((theirs < mine) | ((theirs == mine) & (others < slot)))
    tl.store(rank_ptr + slot, tl.sum(before.to(tl.int32), 0))


@triton.jit
def scatter_kernel(
    x_ptr, s_ptr, rank_ptr, x_out_ptr, s_out_ptr, stride_t, stride_g, K: tl.constexpr, H: tl.constexpr, G: tl.constexpr
):
    token = tl.program_id(0)
    cols = tl.arange(0, H)
    groups = tl.arange(0, G)
    codes = tl.load(x_ptr + token * H + cols)
    scales = tl.load(s_ptr + token * stride_t + groups)
    for choice in range(K):
        target = tl.load(rank_ptr + token * K + choice)
        tl.store(x_out_ptr + target * H + cols, codes)
        tl.store(s_out_ptr + target * G + groups, scales)


class ModelNew(nn.Module):
    def forward(self, codes, scales, ids):
        codes, ids = codes.contiguous(), ids.contiguous()
        (tokens, top_k), hidden, groups = ids.shape, codes.shape[1], scales.shape[1]
        slots = tokens * top_k
        rank = ids.new_empty(slots)
        rank_kernel[(slots,)](ids, rank, slots, BLOCK=triton.next_power_of_2(slots))
        x_out, s_out = codes.new_empty(slots, hidden), scales.new_empty(slots, groups)
        scatter_kernel[(tokens,)](codes, scales, rank, x_out, s_out, *scales.stride(), K=top_k, H=hidden, G=groups)
        return x_out, s_out


def get_inputs():
    codes = torch.randint(-127, 128, (TOKENS, GROUPS * GROUP), dtype=torch.int8)
    scales = (torch.rand(GROUPS, TOKENS) + 0.1).t()
    return [codes, scales, torch.rand(TOKENS, EXPERTS).topk(TOP_K).indices]


def get_init_inputs():
    return []
