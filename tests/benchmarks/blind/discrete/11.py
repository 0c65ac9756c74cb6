import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 96
COLS = 1000
TOP_K = 8


@triton.jit
def topk_kernel(x_ptr, v_ptr, i_ptr, R, C, K: tl.constexpr, BR: tl.constexpr, BC: tl.constexpr):
    rows = tl.program_id(0) * BR + tl.arange(0, BR)
    cols = tl.arange(0, BC)[None, :]
    ok = rows < R
    x = tl.load(x_ptr + rows[:, None] * C + cols, mask=ok[:, None] & (cols < C), other=float("-inf")).to(tl.float32)
    for j in range(K):
        best = tl.max(x, axis=1)
        hit = x == best[:, None]
        idx = tl.min(tl.where(hit, cols, BC), axis=1)
        tl.store(v_ptr + rows * K + j, best.to(v_ptr.dtype.element_ty), mask=ok)
        tl.store(i_ptr + rows * K + j, idx.to(tl.int64), mask=ok)
        x = tl.where(hit, float("-inf"), x)


class Model(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, x):
        values, indices = x.topk(self.k, dim=-1)
        return values, indices


class ModelNew(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, x):
        r, c = x.shape
        values = torch.empty(r, self.k, dtype=x.dtype, device=x.device)
        indices = torch.empty(r, self.k, dtype=torch.int64, device=x.device)
        topk_kernel[(triton.cdiv(r, 32),)](
            x.contiguous(), values, indices, r, c, K=self.k, BR=32, BC=triton.next_power_of_2(c), num_warps=16
        )
        return values, indices


def get_inputs():
    return [(torch.randn(ROWS, COLS) * 2 + 4).half()]


def get_init_inputs():
    return [TOP_K]
