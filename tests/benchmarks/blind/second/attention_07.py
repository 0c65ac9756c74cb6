"""Chunked gated linear attention: a prompt, then a continuation from its cache."""

import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 3
PROMPT_LEN = 70
NEW_LEN = 20
HEAD_DIM = 32
CHUNK = 32


class Model(nn.Module):
    def forward(self, q, k, v, g):
        total = g.cumsum(-1)
        future = torch.ones(g.shape[1], g.shape[1], dtype=torch.bool, device=g.device).triu(1)
        decay = (total[:, :, None] - total[:, None, :]).masked_fill(future, float("-inf")).exp()
        return ((q.float() @ k.float().mT * q.shape[-1] ** -0.5 * decay) @ v.float()).to(q.dtype)


@triton.jit
def chunk_cumsum_kernel(G, Out, length, C: tl.constexpr):
    steps = tl.program_id(0) * C + tl.arange(0, C)
    offsets = tl.program_id(1) * length + steps
    g = tl.load(G + offsets, mask=steps < length, other=0.0)
    tl.store(Out + offsets, tl.cumsum(g, 0), mask=steps < length)


@triton.jit
def chunk_attention_kernel(Q, K, V, G, StateIn, StateOut, Out, length, scale, D: tl.constexpr, C: tl.constexpr):
    head = tl.program_id(0)
    lanes = tl.arange(0, C)
    dims = tl.arange(0, D)
    state_offsets = head * D * D + dims[:, None] * D + dims[None, :]
    state = tl.load(StateIn + state_offsets)
    for start in range(0, length, C):
        steps = start + lanes
        live = steps < length
        offsets = (head * length + steps)[:, None] * D + dims[None, :]
        q = tl.load(Q + offsets, mask=live[:, None], other=0.0)
        k = tl.load(K + offsets, mask=live[:, None], other=0.0)
        v = tl.load(V + offsets, mask=live[:, None], other=0.0)
        g = tl.load(G + head * length + steps, mask=live, other=0.0)
        visible = (lanes[:, None] >= lanes[None, :]) & live[:, None]
        decay = tl.exp(tl.where(visible, g[:, None] - g[None, :], float("-inf")))
        out = tl.dot((tl.dot(q, tl.trans(k)) * decay).to(v.dtype), v)
        out += tl.dot(q, state.to(q.dtype)) * tl.exp(g)[:, None]
        tl.store(Out + offsets, (out * scale).to(Out.dtype.element_ty), mask=live[:, None])
        if start + C <= length:
            g_last = tl.load(G + head * length + start + C - 1)
            weighted = (k * tl.exp(g_last - g)[:, None]).to(v.dtype)
            state = state * tl.exp(g_last) + tl.dot(tl.trans(weighted), v)
    tl.store(StateOut + state_offsets, state)


def chunk_cumsum(g):
    out = torch.empty_like(g)
    chunk_cumsum_kernel[(triton.cdiv(g.shape[1], CHUNK), len(g))](g, out, g.shape[1], CHUNK)
    return out


def gated_attention(q, k, v, g, cache=None):
    """The cache holds the state after the last whole chunk and the tokens that follow it."""
    heads, new, dim = q.shape
    if cache is None:
        state = q.new_zeros(heads, dim, dim, dtype=torch.float32)
    else:
        state, pending = cache
        q, k, v, g = (torch.cat(pair, 1) for pair in zip(pending, (q, k, v, g), strict=True))
    q, k, v, g = (t.contiguous() for t in (q, k, v, g))
    length = q.shape[1]
    g = chunk_cumsum(g)
    out, next_state = torch.empty_like(v), torch.empty_like(state)
    chunk_attention_kernel[(heads,)](q, k, v, g, state, next_state, out, length, dim**-0.5, dim, CHUNK)
    done = length // CHUNK * CHUNK
    pending = [t[:, done:] for t in (q, k, v, g)]
    return out[:, length - new :], (next_state, pending)


class ModelNew(nn.Module):
    def forward(self, q, k, v, g):
        prompt, cache = gated_attention(*(t[:, :PROMPT_LEN] for t in (q, k, v, g)))
        rest, _ = gated_attention(*(t[:, PROMPT_LEN:] for t in (q, k, v, g)), cache)
        return torch.cat([prompt, rest], 1)


def get_inputs():
    q, k, v = (torch.randn(HEADS, PROMPT_LEN + NEW_LEN, HEAD_DIM, dtype=torch.float16) for _ in range(3))
    return [q, k, v, nn.functional.logsigmoid(torch.randn(HEADS, PROMPT_LEN + NEW_LEN) + 2.5)]


def get_init_inputs():
    return []
