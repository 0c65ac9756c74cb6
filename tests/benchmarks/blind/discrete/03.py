import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 64
COLS = 500
KEEP = 48


@triton.jit
def sparsify_kernel(x_ptr, o_ptr, R, C, k, BR: tl.constexpr, BC: tl.constexpr):
    rows = tl.program_id(0) * BR + tl.arange(0, BR)
    cols = tl.arange(0, BC)[None, :]
    ok = (rows[:, None] < R) & (cols < C)
    x = tl.load(x_ptr + rows[:, None] * C + cols, mask=ok, other=0.0)
    key = tl.where(ok, x.to(tl.int16, bitcast=True).to(tl.int32) & 0x7FFF, -1)
    cut = tl.zeros((BR,), tl.int32)
    for i in tl.static_range(15):
        trial = cut | (1 << (14 - i))
        cut = tl.where(tl.sum((key >= trial[:, None]).to(tl.int32), axis=1) >= k, trial, cut)
    above = key > cut[:, None]
    level = key == cut[:, None]
    room = k - tl.sum(above.to(tl.int32), axis=1)
    keep = above | (level & (tl.cumsum(level.to(tl.int32), axis=1) <= room[:, None]))
    tl.store(o_ptr + rows[:, None] * C + cols, tl.where(keep, x, 0.0), mask=ok)


class Model(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, x):
        idx = x.abs().topk(self.k, dim=-1).indices
        return torch.zeros_like(x).scatter(1, idx, x.gather(1, idx))


class ModelNew(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, x):
        assert x.dtype == torch.float16
        x = x.contiguous()
        r, c = x.shape
        out = torch.empty_like(x)
        sparsify_kernel[(triton.cdiv(r, 32),)](x, out, r, c, self.k, BR=32, BC=triton.next_power_of_2(c), num_warps=8)
        return out


def get_inputs():
    return [((torch.randn(ROWS, COLS) * 32).round() / 32).half()]


def get_init_inputs():
    return [KEEP]
