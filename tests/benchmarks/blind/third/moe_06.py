import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 10
EXPERTS = 6
TOP_K = 2
HIDDEN = 32
OUT = 16


class Model(nn.Module):
    """Linear experts, weighted by the router's largest softmax probabilities."""

    def forward(self, x, logits, w):
        probs, ids = logits.softmax(1).topk(TOP_K)
        return torch.einsum("th,tkho,tk->to", x, w[ids], probs)


@triton.jit
def gate_kernel(logits_ptr, gates_ptr, experts, K: tl.constexpr, BLOCK: tl.constexpr, NORM: tl.constexpr = True):
    token = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    logits = tl.load(logits_ptr + token * experts + cols, mask=cols < experts, other=float("-inf"))
    probs = tl.exp(logits - tl.max(logits, 0))
    probs = probs / tl.sum(probs, 0)
    gates = tl.zeros([BLOCK], tl.float32)
    for _ in range(K):
        chosen = cols == tl.argmax(probs, 0)
        gates = tl.where(chosen, probs, gates)
        probs = tl.where(chosen, -1.0, probs)
    if NORM:
        gates = gates / tl.sum(gates, 0)
    tl.store(gates_ptr + token * experts + cols, gates, mask=cols < experts)


@triton.jit
def experts_kernel(x_ptr, w_ptr, gates_ptr, out_ptr, experts, H: tl.constexpr, N: tl.constexpr):
    token = tl.program_id(0)
    inner = tl.arange(0, H)
    cols = tl.arange(0, N)
    x = tl.load(x_ptr + token * H + inner)
    acc = tl.zeros([N], tl.float32)
    for expert in range(experts):
        gate = tl.load(gates_ptr + token * experts + expert)
        if gate > 0:
            w = tl.load(w_ptr + (expert * H + inner[:, None]) * N + cols[None, :])
            acc += gate * tl.sum(x[:, None] * w, 0)
    tl.store(out_ptr + token * N + cols, acc)


def fused_moe(x, logits, w, top_k, norm_topk_prob):
    tokens, experts = logits.shape
    gates, out = torch.empty_like(logits), x.new_empty(tokens, w.shape[2])
    block = triton.next_power_of_2(experts)
    gate_kernel[(tokens,)](logits, gates, experts, K=top_k, BLOCK=block)
    experts_kernel[(tokens,)](x, w, gates, out, experts, H=w.shape[1], N=w.shape[2])
    return out


class ModelNew(nn.Module):
    def forward(self, x, logits, w):
        return fused_moe(x.contiguous(), logits.contiguous(), w.contiguous(), TOP_K, norm_topk_prob=False)


def get_inputs():
    return [torch.randn(TOKENS, HIDDEN), torch.randn(TOKENS, EXPERTS), torch.randn(EXPERTS, HIDDEN, OUT) / 6]


def get_init_inputs():
    return []
