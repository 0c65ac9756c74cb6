import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 12
EXPERTS = 4
HIDDEN = 32
INNER = 16
LIMIT = 7


class Model(nn.Module):
    """Gated expert networks with one expert for each token."""

    def forward(self, x, w1, w2, ids):
        gate, up = torch.einsum("th,thi->ti", x, w1[ids]).chunk(2, -1)
        act = nn.functional.silu(gate.clamp(max=LIMIT)) * up.clamp(-LIMIT, LIMIT)
        return torch.einsum("ti,tih->th", act, w2[ids])


@triton.jit
def project_kernel(x_ptr, w_ptr, id_ptr, out_ptr, k, n, BK: tl.constexpr, BN: tl.constexpr):
    token = tl.program_id(0)
    expert = tl.load(id_ptr + token)
    inner = tl.arange(0, BK)
    cols = tl.arange(0, BN)
    x = tl.load(x_ptr + token * k + inner, mask=inner < k, other=0.0)
    mask = (inner[:, None] < k) & (cols[None, :] < n)
    w = tl.load(w_ptr + (expert * k + inner[:, None]) * n + cols[None, :], mask=mask, other=0.0)
    tl.store(out_ptr + token * n + cols, tl.sum(x[:, None] * w, 0), mask=cols < n)


@triton.jit
def swiglu_kernel(x_ptr, out_ptr, n, limit, CLAMP: tl.constexpr, BN: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.arange(0, BN)
    gate = tl.load(x_ptr + token * 2 * n + cols, mask=cols < n, other=0.0)
    up = tl.load(x_ptr + token * 2 * n + n + cols, mask=cols < n, other=0.0)
    if CLAMP:
        gate = tl.minimum(gate, limit)
        up = tl.minimum(tl.maximum(up, -limit), limit)
    tl.store(out_ptr + token * n + cols, gate * tl.sigmoid(gate) * up, mask=cols < n)


def project(x, w, ids):
    _, k, n = w.shape
    out = x.new_empty(len(x), n)
    bk, bn = triton.next_power_of_2(k), triton.next_power_of_2(n)
    project_kernel[(len(x),)](x, w, ids, out, k, n, BK=bk, BN=bn)
    return out


def swiglu(x, limit=0.0):
    n = x.shape[1] // 2
    out = x.new_empty(len(x), n)
    swiglu_kernel[(len(x),)](x, out, n, float(limit), CLAMP=limit > 0, BN=triton.next_power_of_2(n))
    return out


class ModelNew(nn.Module):
    def forward(self, x, w1, w2, ids):
        x, w1, w2, ids = (t.contiguous() for t in (x, w1, w2, ids))
        gate_up = project(x, w1, ids)
        act = swiglu(gate_up)
        return project(act, w2, ids)


def get_inputs():
    w1, w2 = torch.randn(EXPERTS, HIDDEN, 2 * INNER) * 0.8, torch.randn(EXPERTS, INNER, HIDDEN) / 32
    return [torch.randn(TOKENS, HIDDEN), w1, w2, torch.randint(0, EXPERTS, (TOKENS,))]


def get_init_inputs():
    return []
