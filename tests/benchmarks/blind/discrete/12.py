import torch
import torch.nn as nn
import triton
import triton.language as tl

TOKENS = 64
HIDDEN = 960


@triton.jit
def norm_quant_kernel(x_ptr, r_ptr, w_ptr, q_ptr, s_ptr, h_ptr, M, N, eps, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.arange(0, BN)
    ok = (rows[:, None] < M) & (cols[None, :] < N)
    offs = rows[:, None] * N + cols[None, :]
    h = tl.load(x_ptr + offs, mask=ok, other=0.0).to(tl.float32)
    h += tl.load(r_ptr + offs, mask=ok, other=0.0).to(tl.float32)
    tl.store(h_ptr + offs, h.to(h_ptr.dtype.element_ty), mask=ok)
    w = tl.load(w_ptr + cols, mask=cols < N, other=0.0).to(tl.float32)
    rstd = tl.rsqrt(tl.sum(h * h, axis=1) / BN + eps)
    y = h * rstd[:, None] * w[None, :]
    amax = tl.maximum(tl.max(tl.abs(y), axis=1), 1e-8)
    q = tl.floor(y * (127.0 / amax)[:, None] + 0.5)
    tl.store(q_ptr + offs, q.to(tl.int8), mask=ok)
    tl.store(s_ptr + rows, amax / 127.0, mask=rows < M)


class Model(nn.Module):
    def forward(self, x, residual, weight):
        h = x.float() + residual.float()
        y = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * weight.float()
        scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127.0
        return (y / scale).round().clamp(-127, 127).to(torch.int8), scale, h.to(x.dtype)


class ModelNew(nn.Module):
    def forward(self, x, residual, weight):
        x, residual = x.contiguous(), residual.contiguous()
        m, n = x.shape
        q = torch.empty(m, n, dtype=torch.int8, device=x.device)
        scale = torch.empty(m, 1, dtype=torch.float32, device=x.device)
        h = torch.empty_like(x)
        norm_quant_kernel[(triton.cdiv(m, 8),)](
            x, residual, weight.contiguous(), q, scale, h, m, n, 1e-6, BM=8, BN=triton.next_power_of_2(n)
        )
        return q, scale, h


def get_inputs():
    return [
        torch.randn(TOKENS, HIDDEN).half(),
        torch.randn(TOKENS, HIDDEN).half(),
        (1 + 0.2 * torch.randn(HIDDEN)).half(),
    ]


def get_init_inputs():
    return []
