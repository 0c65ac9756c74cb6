import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 128
COLS = 256


@triton.jit
def to_e2m1(v):
    a = tl.abs(v)
    code = (a > 0.25).to(tl.int32) + (a >= 0.75).to(tl.int32) + (a > 1.25).to(tl.int32) + (a >= 1.75).to(tl.int32)
    code += (a > 2.5).to(tl.int32) + (a >= 3.5).to(tl.int32) + (a > 5.0).to(tl.int32)
    return code + tl.where(v < 0, 8, 0)


@triton.jit
def fp4_kernel(x_ptr, g_ptr, q_ptr, s_ptr, n_blocks, BB: tl.constexpr):
    b = tl.program_id(0) * BB + tl.arange(0, BB)
    ok = b < n_blocks
    pair = b[:, None] * 8 + tl.arange(0, 8)[None, :]
    even = tl.load(x_ptr + 2 * pair, mask=ok[:, None], other=0.0).to(tl.float32)
    odd = tl.load(x_ptr + 2 * pair + 1, mask=ok[:, None], other=0.0).to(tl.float32)
    gs = tl.load(g_ptr)
    amax = tl.max(tl.maximum(tl.abs(even), tl.abs(odd)), axis=1)
    sf = tl.minimum(tl.maximum(amax / 6.0 * gs, 0.015625), 448.0)
    sf8 = sf.to(tl.float8e4nv)
    inv = (gs / sf)[:, None]
    packed = to_e2m1(even * inv) | (to_e2m1(odd * inv) << 4)
    tl.store(q_ptr + pair, packed.to(tl.uint8), mask=ok[:, None])
    tl.store(s_ptr + b, sf8, mask=ok)


class Model(nn.Module):
    def forward(self, x):
        m = x.shape[0]
        v = x.float().reshape(m, -1, 16)
        gs = 2688.0 / v.abs().amax().clamp(min=1e-8)
        sf = (v.abs().amax(-1, keepdim=True) / 6.0 * gs).clamp(0.015625, 448.0).to(torch.float8_e4m3fn)
        v = v / (sf.float() / gs)
        a = v.abs()
        mag = torch.where(a < 2, a * 2, torch.where(a < 4, a + 2, a / 2 + 4))
        code = (mag.round().clamp(max=7) + 8 * (v < 0)).to(torch.uint8).reshape(m, -1)
        return code[:, 0::2] | (code[:, 1::2] << 4), sf.squeeze(-1), gs


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        m, n = x.shape
        gs = 2688.0 / x.abs().amax().float().clamp(min=1e-8)
        q = torch.empty(m, n // 2, dtype=torch.uint8, device=x.device)
        sf = torch.empty(m, n // 16, dtype=torch.float8_e4m3fn, device=x.device)
        fp4_kernel[(triton.cdiv(sf.numel(), 512),)](x, gs, q, sf, sf.numel(), BB=512)
        return q, sf, gs


def get_inputs():
    return [torch.randn(ROWS, COLS).half()]


def get_init_inputs():
    return []
