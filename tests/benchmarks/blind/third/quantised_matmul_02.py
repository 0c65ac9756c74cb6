import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 3
N = 40
BLOCKS = 4


class Model(nn.Module):
    """Matrix-vector products with Q4_0 weights: blocks of 32 codes in 16 bytes, with one scale each."""

    def forward(self, x, packed, scales):
        codes = torch.cat([packed & 15, packed >> 4], -1).float() - 8
        weight = (codes * scales.float()[..., None]).flatten(1)
        return x @ weight.t()


@triton.jit
def unpack(byte):
    low = (byte & 15).to(tl.float32) - 8.0
    high = (byte >> 4).to(tl.float32) - 8.0
    return low, high


@triton.jit
def gemv_kernel(x_ptr, w_ptr, scale_ptr, out_ptr, n, blocks, BLOCK: tl.constexpr):
    sample = tl.program_id(0)
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = rows < n
    lanes = tl.arange(0, 16)
    x_ptr += sample * blocks * 32
    acc = tl.zeros([BLOCK], tl.float32)
    for block in range(blocks):
        index = rows * blocks + block
        byte = tl.load(w_ptr + index[:, None] * 16 + lanes[None, :], mask=live[:, None], other=0)
        low, high = unpack(byte)
        x_low = tl.load(x_ptr + block * 32 + 2 * lanes)
        x_high = tl.load(x_ptr + block * 32 + 2 * lanes + 1)
        scale = tl.load(scale_ptr + index, mask=live, other=0.0).to(tl.float32)
        acc += scale * tl.sum(low * x_low[None, :] + high * x_high[None, :], 1)
    tl.store(out_ptr + sample * n + rows, acc, mask=live)


class ModelNew(nn.Module):
    def forward(self, x, packed, scales):
        x, packed, scales = x.contiguous(), packed.contiguous(), scales.contiguous()
        n, blocks = scales.shape
        out = x.new_empty(len(x), n)
        gemv_kernel[(len(x), triton.cdiv(n, 16))](x, packed, scales, out, n, blocks, BLOCK=16)
        return out


def get_inputs():
    packed = torch.randint(0, 256, (N, BLOCKS, 16), dtype=torch.uint8)
    return [torch.randn(BATCH, BLOCKS * 32), packed, (0.02 + 0.05 * torch.rand(N, BLOCKS)).half()]


def get_init_inputs():
    return []
