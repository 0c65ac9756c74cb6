import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 128
COLS = 1024
GROUP = 64


@triton.jit
def pack_kernel(w_ptr, q_ptr, s_ptr, z_ptr, n_groups, BG: tl.constexpr, G: tl.constexpr):
    g = tl.program_id(0) * BG + tl.arange(0, BG)
    ok = g < n_groups
    w = tl.load(w_ptr + g[:, None] * G + tl.arange(0, G)[None, :], mask=ok[:, None], other=0.0).to(tl.float32)
    lo = tl.minimum(tl.min(w, axis=1), 0.0)
    hi = tl.maximum(tl.max(w, axis=1), 0.0)
    scale = tl.maximum((hi - lo) / 15.0, 1e-4).to(tl.bfloat16)
    s = scale.to(tl.float32)
    zero = tl.minimum(tl.floor(-lo / s + 0.5), 15.0)
    q = tl.floor(w / s[:, None] + 0.5) + zero[:, None]
    q = tl.maximum(q, 0.0).to(tl.int32)
    first, second = tl.split(tl.reshape(q, (BG, G // 2, 2)))
    dst = q_ptr + g[:, None] * (G // 2) + tl.arange(0, G // 2)[None, :]
    tl.store(dst, (first | (second << 4)).to(tl.uint8), mask=ok[:, None])
    tl.store(s_ptr + g, scale, mask=ok)
    tl.store(z_ptr + g, zero.to(tl.uint8), mask=ok)


class Model(nn.Module):
    def __init__(self, group):
        super().__init__()
        self.group = group

    def forward(self, w):
        m = w.shape[0]
        v = w.float().reshape(m, -1, self.group)
        lo = v.amin(-1, keepdim=True).clamp(max=0)
        hi = v.amax(-1, keepdim=True).clamp(min=0)
        scale = ((hi - lo) / 15.0).clamp(min=1e-4).bfloat16()
        zero = (-lo / scale.float()).round().clamp(0, 15)
        q = ((v / scale.float()).round() + zero).clamp(0, 15).to(torch.uint8).reshape(m, -1)
        return q[:, 0::2] | (q[:, 1::2] << 4), scale.squeeze(-1), zero.squeeze(-1).to(torch.uint8)


class ModelNew(nn.Module):
    def __init__(self, group):
        super().__init__()
        self.group = group

    def forward(self, w):
        w = w.contiguous()
        m, n = w.shape
        q = torch.empty(m, n // 2, dtype=torch.uint8, device=w.device)
        scale = torch.empty(m, n // self.group, dtype=torch.bfloat16, device=w.device)
        zero = torch.empty(m, n // self.group, dtype=torch.uint8, device=w.device)
        pack_kernel[(triton.cdiv(scale.numel(), 256),)](w, q, scale, zero, scale.numel(), BG=256, G=self.group)
        return q, scale, zero


def get_inputs():
    return [(torch.randn(ROWS, COLS) * 0.05).bfloat16()]


def get_init_inputs():
    return [GROUP]
