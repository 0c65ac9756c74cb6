import torch
import torch.nn as nn
import triton
import triton.language as tl

TOKENS = 120
HIDDEN = 768
GROUP = 128


@triton.jit
def act_quant_kernel(x_ptr, q_ptr, s_ptr, M, H, BM: tl.constexpr, G: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    g = tl.program_id(1)
    cols = g * G + tl.arange(0, G)
    ok = rows < M
    src = x_ptr + rows[:, None] * (2 * H) + cols[None, :]
    gate = tl.load(src, mask=ok[:, None], other=0.0).to(tl.float32)
    up = tl.load(src + H, mask=ok[:, None], other=0.0).to(tl.float32)
    y = (gate * up) * (1.0 / (1.0 + tl.exp2(gate * -1.4426950408889634)))
    amax = tl.maximum(tl.max(tl.abs(y), axis=1), 1e-10)
    q = tl.minimum(tl.maximum(y * (448.0 / amax)[:, None], -448.0), 448.0)
    tl.store(q_ptr + rows[:, None] * H + cols[None, :], q.to(tl.float8e4nv), mask=ok[:, None])
    tl.store(s_ptr + rows * (H // G) + g, amax * (1.0 / 448.0), mask=ok)


class Model(nn.Module):
    def __init__(self, group):
        super().__init__()
        self.group = group

    def forward(self, x):
        gate, up = x.float().chunk(2, dim=-1)
        y = (nn.functional.silu(gate) * up).reshape(x.shape[0], -1, self.group)
        scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448.0
        q = (y / scale).clamp(-448.0, 448.0).to(torch.float8_e4m3fn)
        return q.reshape(x.shape[0], -1), scale.squeeze(-1)


class ModelNew(nn.Module):
    def __init__(self, group):
        super().__init__()
        self.group = group

    def forward(self, x):
        x = x.contiguous()
        m, h = x.shape[0], x.shape[1] // 2
        q = torch.empty(m, h, dtype=torch.float8_e4m3fn, device=x.device)
        scale = torch.empty(m, h // self.group, dtype=torch.float32, device=x.device)
        act_quant_kernel[(triton.cdiv(m, 64), h // self.group)](x, q, scale, m, h, BM=64, G=self.group)
        return q, scale


def get_inputs():
    return [(torch.randn(TOKENS, 2 * HIDDEN) * 1.5).half()]


def get_init_inputs():
    return [GROUP]
