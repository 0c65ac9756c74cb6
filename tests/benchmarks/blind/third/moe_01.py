import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 21
TOP_K = 4
EXPERTS = 8
HIDDEN = 48


class Model(nn.Module):
    """The weighted sum of the outputs of this rank's experts."""

    def forward(self, outputs, weights, ids, expert_map):
        here = (ids >= 0) & (expert_map[ids.clamp(min=0)] >= 0)
        return (outputs.float() * (weights * here)[..., None]).sum(1).to(outputs.dtype)


@triton.jit
def combine_kernel(
    x_ptr, w_ptr, ids_ptr, map_ptr, out_ptr, tokens, hidden, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    live = rows < tokens
    inside = cols < hidden
    acc = tl.zeros([BM, BN], tl.float32)
    for choice in range(K):
        slots = rows * K + choice
        expert = tl.load(ids_ptr + slots, mask=live, other=0)
        local = tl.load(map_ptr + expert, mask=live, other=-1)
        here = live & (local >= 0)
        weight = tl.load(w_ptr + slots, mask=here, other=0.0)
        x = tl.load(x_ptr + slots[:, None] * hidden + cols[None, :], mask=here[:, None] & inside[None, :], other=0.0)
        acc += x.to(tl.float32) * weight[:, None]
    out = acc.to(out_ptr.dtype.element_ty)
    tl.store(out_ptr + rows[:, None] * hidden + cols[None, :], out, mask=live[:, None] & inside[None, :])


class ModelNew(nn.Module):
    def forward(self, outputs, weights, ids, expert_map):
        outputs, weights, ids = outputs.contiguous(), weights.contiguous(), ids.contiguous()
        tokens, top_k, hidden = outputs.shape
        out = outputs.new_empty(tokens, hidden)
        grid = (triton.cdiv(tokens, 8), triton.cdiv(hidden, 32))
        combine_kernel[grid](outputs, weights, ids, expert_map, out, tokens, hidden, K=top_k, BM=8, BN=32)
        return out


def get_inputs():
    experts = torch.arange(EXPERTS)
    expert_map = torch.where(experts % 2 == 0, experts // 2, -1)
    ids = torch.randint(-1, EXPERTS, (TOKENS, TOP_K))
    return [torch.randn(TOKENS, TOP_K, HIDDEN).half(), torch.rand(TOKENS, TOP_K), ids, expert_map]


def get_init_inputs():
    return []
