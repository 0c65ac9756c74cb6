import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 10
EXPERTS = 4
TOP_K = 2
INNER = 32
HIDDEN = 24


class Model(nn.Module):
    """The activation and down projection of routed experts, summed for each token."""

    def forward(self, gate_up, w, bias, ids, probs):
        gate, up = gate_up.chunk(2, -1)
        y = torch.einsum("tki,tkih->tkh", nn.functional.silu(gate) * up, w[ids]) + bias[ids]
        return (y * probs[..., None]).sum(1)


@triton.jit
def act_kernel(gate_up_ptr, prob_ptr, act_ptr, inner, BI: tl.constexpr):
    pair = tl.program_id(0)
    feats = tl.arange(0, BI)
    gate = tl.load(gate_up_ptr + pair * 2 * inner + feats, mask=feats < inner, other=0.0)
    up = tl.load(gate_up_ptr + (pair * 2 + 1) * inner + feats, mask=feats < inner, other=0.0)
    act = gate * tl.sigmoid(gate) * up * tl.load(prob_ptr + pair)
    tl.store(act_ptr + pair * inner + feats, act, mask=feats < inner)


@triton.jit
def down_kernel(act_ptr, w_ptr, b_ptr, id_ptr, prob_ptr, out_ptr, top_k, inner, hidden, BI: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.program_id(1) * 16 + tl.arange(0, 16)
    feats = tl.arange(0, BI)
    w_mask = (feats[:, None] < inner) & (cols[None, :] < hidden)
    acc = tl.zeros([16], tl.float32)
    for choice in range(top_k):
        pair = token * top_k + choice
        expert = tl.load(id_ptr + pair)
        act = tl.load(act_ptr + pair * inner + feats, mask=feats < inner, other=0.0)
        w = tl.load(w_ptr + (expert * inner + feats[:, None]) * hidden + cols[None, :], mask=w_mask, other=0.0)
        bias = tl.load(b_ptr + expert * hidden + cols, mask=cols < hidden, other=0.0)
        acc += tl.sum(act[:, None] * w, 0) + bias
    tl.store(out_ptr + token * hidden + cols, acc, mask=cols < hidden)


class ModelNew(nn.Module):
    def forward(self, gate_up, w, bias, ids, probs):
        gate_up, w, bias, ids, probs = (t.contiguous() for t in (gate_up, w, bias, ids, probs))
        (tokens, top_k), (_, inner, hidden) = ids.shape, w.shape
        block = triton.next_power_of_2(inner)
        act, out = w.new_empty(tokens * top_k, inner), w.new_empty(tokens, hidden)
        act_kernel[(tokens * top_k,)](gate_up, probs, act, inner, BI=block)
        grid = (tokens, triton.cdiv(hidden, 16))
        down_kernel[grid](act, w, bias, ids, probs, out, top_k, inner, hidden, BI=block)
        return out


def get_inputs():
    logits, ids = torch.randn(TOKENS, EXPERTS).topk(TOP_K)
    w, bias = torch.randn(EXPERTS, INNER, HIDDEN) / 6, torch.randn(EXPERTS, HIDDEN) / 4
    return [torch.randn(TOKENS, TOP_K, 2 * INNER), w, bias, ids, logits.softmax(-1)]


def get_init_inputs():
    return []
