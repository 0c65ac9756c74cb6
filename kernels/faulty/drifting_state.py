"""One decoding step of linear attention, which updates its state in place. Each program owns one head."""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from kernelscope import Stepped
from kernelscope.references.faulty.drifting_state import start

Tensor = torch.Tensor


@triton.jit
def _decode(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    rate_ptr: tl.tensor,
    state_ptr: tl.tensor,
    out_ptr: tl.tensor,
    D: tl.tensor,
    DECAY_IN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    head = tl.program_id(0).to(tl.int64)
    ds = tl.arange(0, BLOCK)
    q = tl.load(q_ptr + head * D + ds, ds < D, 0.0).to(tl.float32)
    k = tl.load(k_ptr + head * D + ds, ds < D, 0.0).to(tl.float32)
    v = tl.load(v_ptr + head * D + ds, ds < D, 0.0).to(tl.float32)
    decay = tl.exp(-tl.load(rate_ptr + head)).to(DECAY_IN)

    cells = state_ptr + (head * D + ds[:, None]) * D + ds[None, :]
    inside = (ds[:, None] < D) & (ds[None, :] < D)
    state = decay.to(tl.float32) * tl.load(cells, inside, 0.0) + k[:, None] * v[None, :]
    tl.store(cells, state, inside)
    tl.store(out_ptr + head * D + ds, tl.sum(q[:, None] * state, axis=0).to(out_ptr.dtype.element_ty), ds < D)


def step(decay_in: Any, t: int, held: dict[str, Any], q: Tensor, k: Tensor, v: Tensor, rate: Tensor) -> Tensor:
    _, heads, width = q.shape
    out = q.new_empty(heads, width)
    _decode[(heads,)](q[t], k[t], v[t], rate, held["state"], out, width, decay_in, BLOCK=triton.next_power_of_2(width))
    return out


# The fault: just below 1, bf16 values lie 1/256 apart, which is more than the whole decay.
DECODE = Stepped(start, partial(step, tl.bfloat16))
FIXED = Stepped(start, partial(step, tl.float32))
