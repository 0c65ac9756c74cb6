import torch
import triton
import triton.language as tl
from torch import nn

M = 12
N = 32
GROUPS = 5
GROUP = 16


class Model(nn.Module):
    """Half-precision activations times 4-bit weights, two in a byte, with a power of two for each group."""

    def forward(self, x, packed, scales):
        codes = torch.stack([packed & 15, packed >> 4], 1).flatten(0, 1)
        powers = torch.exp2(scales[: len(codes) // GROUP].float() - 127)
        w = (codes.float() - 8) * powers.repeat_interleave(GROUP, 0)
        return (x.float() @ w.half().float()).half()


@triton.jit
def w4a16_kernel(x_ptr, w_ptr, s_ptr, out_ptr, m, n, k, group, BLOCK: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, BK):
        inner = start + tl.arange(0, BK)
        k_ok = inner < k
        x = tl.load(x_ptr + rows[:, None] * k + inner[None, :], mask=row_ok & k_ok[None, :], other=0.0)
        w_offsets = (inner[:, None] // 2) * n + cols[None, :]
        packed = tl.load(w_ptr + w_offsets, mask=col_ok & k_ok[:, None], other=0)
        codes = (packed.to(tl.int32) >> (inner[:, None] % 2 * 4)) & 15
        s_offsets = (inner[:, None] // group) * n + cols[None, :]
        exponent = tl.load(s_ptr + s_offsets, mask=col_ok, other=0)
        scale = (exponent.to(tl.int32) << 23).to(tl.float32, bitcast=True)
        w = (codes - 8).to(tl.float32) * scale
        acc += tl.dot(x, w.to(tl.float16))
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], acc.to(tl.float16), mask=row_ok & col_ok)


class ModelNew(nn.Module):
    def forward(self, x, packed, scales):
        x, packed, scales = (t.contiguous() for t in (x, packed, scales))
        (m, k), n = x.shape, packed.shape[1]
        out = x.new_empty(m, n)
        grid = (triton.cdiv(m, 16), triton.cdiv(n, 16))
        w4a16_kernel[grid](x, packed, scales, out, m, n, k, GROUP, BLOCK=16, BK=32)
        return out


def get_inputs():
    packed = torch.randint(0, 256, (GROUPS * GROUP // 2, N), dtype=torch.uint8)
    scales = torch.full((triton.cdiv(GROUPS, 4) * 4, N), 255, dtype=torch.uint8)
    scales[:GROUPS] = torch.randint(120, 124, (GROUPS, N), dtype=torch.uint8)
    return [torch.randn(M, GROUPS * GROUP).half(), packed, scales]


def get_init_inputs():
    return []
