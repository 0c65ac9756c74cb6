import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 96
COLS = 512


@triton.jit
def encode(v):
    a = tl.abs(v)
    mag = tl.where(a < 2.0, a * 2.0, tl.where(a < 4.0, a + 2.0, a * 0.5 + 4.0))
    code = tl.minimum((mag + 0.5).to(tl.int32), 7)
    return code | tl.where(v < 0, 8, 0)


@triton.jit
def mx_kernel(x_ptr, q_ptr, s_ptr, n_blocks, BB: tl.constexpr):
    b = tl.program_id(0) * BB + tl.arange(0, BB)
    ok = b < n_blocks
    pair = b[:, None] * 16 + tl.arange(0, 16)[None, :]
    even = tl.load(x_ptr + 2 * pair, mask=ok[:, None], other=0.0).to(tl.float32)
    odd = tl.load(x_ptr + 2 * pair + 1, mask=ok[:, None], other=0.0).to(tl.float32)
    amax = tl.max(tl.maximum(tl.abs(even), tl.abs(odd)), axis=1)
    e = tl.maximum((amax.to(tl.int32, bitcast=True) >> 23) - 2, 1)
    inv = ((254 - e) << 23).to(tl.float32, bitcast=True)[:, None]
    packed = encode(even * inv) | (encode(odd * inv) << 4)
    tl.store(q_ptr + pair, packed.to(tl.uint8), mask=ok[:, None])
    tl.store(s_ptr + b, e.to(tl.uint8), mask=ok)


class Model(nn.Module):
    def forward(self, x):
        m = x.shape[0]
        v = x.float().reshape(m, -1, 32)
        amax = v.abs().amax(-1, keepdim=True).clamp(min=2.0**-124)
        e = torch.frexp(amax).exponent - 3
        v = v / torch.exp2(e.float())
        a = v.abs()
        mag = torch.where(a < 2, a * 2, torch.where(a < 4, a + 2, a / 2 + 4))
        code = (mag.round().clamp(max=7) + 8 * (v < 0)).to(torch.uint8).reshape(m, -1)
        return code[:, 0::2] | (code[:, 1::2] << 4), (e + 127).squeeze(-1).to(torch.uint8)


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        m, n = x.shape
        q = torch.empty(m, n // 2, dtype=torch.uint8, device=x.device)
        scale = torch.empty(m, n // 32, dtype=torch.uint8, device=x.device)
        mx_kernel[(triton.cdiv(scale.numel(), 256),)](x, q, scale, scale.numel(), BB=256)
        return q, scale


def get_inputs():
    return [(torch.randn(ROWS, COLS) * torch.randn(ROWS, 1).exp()).bfloat16()]


def get_init_inputs():
    return []
