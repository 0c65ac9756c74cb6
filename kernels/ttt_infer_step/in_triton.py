"""The step's core as one Triton kernel. Each program owns one head, works in fp32 and rounds once."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.ttt_infer_step.steps import with_core

Tensor = torch.Tensor


@triton.jit
def _core(
    q_ptr: tl.tensor,
    w0_ptr: tl.tensor,
    w1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    norm_ptr: tl.tensor,
    out_ptr: tl.tensor,
    d: tl.tensor,
    m: tl.tensor,
    BLOCK_D: tl.constexpr,
    BLOCK_M: tl.constexpr,
) -> None:
    head = tl.program_id(0).to(tl.int64)
    ds = tl.arange(0, BLOCK_D)
    q = tl.load(q_ptr + head * d + ds, ds < d, 0.0).to(tl.float32)
    q = q / (tl.sqrt(tl.sum(q * q)) + 1e-5)

    # One token makes each product a matrix times a vector, too thin for tl.dot: multiply, then sum.
    out = tl.zeros((BLOCK_D,), tl.float32)
    for start in range(0, m, BLOCK_M):
        ms = start + tl.arange(0, BLOCK_M)
        inside = (ds[:, None] < d) & (ms[None, :] < m)
        d_by_m = head * d * m + ds[:, None] * m + ms[None, :]
        m_by_d = head * d * m + ds[:, None] + ms[None, :] * d  # w1, read transposed
        gate = tl.sum(q[:, None] * tl.load(w0_ptr + d_by_m, inside, 0.0).to(tl.float32), axis=0)
        up = tl.sum(q[:, None] * tl.load(w2_ptr + d_by_m, inside, 0.0).to(tl.float32), axis=0)
        hidden = gate / (1 + tl.exp(-gate)) * up
        out += tl.sum(hidden[None, :] * tl.load(w1_ptr + m_by_d, inside, 0.0).to(tl.float32), axis=1)

    out = out / tl.sqrt(tl.sum(out * out) / d + 1e-5) * tl.load(norm_ptr + ds, ds < d, 0.0).to(tl.float32)
    tl.store(out_ptr + head * d + ds, out.to(out_ptr.dtype.element_ty), ds < d)


def core(q: Tensor, w0: Tensor, w1: Tensor, w2: Tensor, norm_weight: Tensor) -> Tensor:
    heads, d, m = w0.shape
    out = q.new_empty(heads, d)
    tensors = (each.contiguous() for each in (q, w0, w1, w2, norm_weight))
    _core[(heads,)](*tensors, out, d, m, BLOCK_D=triton.next_power_of_2(d), BLOCK_M=64)
    return out


IN_TRITON = with_core(core)
