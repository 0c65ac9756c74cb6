import torch
import triton
import triton.language as tl
from torch import nn

M = 10
N = 32
K = 64
GROUP = 16


def unpack(words):
    shifts = torch.arange(0, 32, 4, device=words.device)
    return (words[..., None] >> shifts) & 15


class Model(nn.Module):
    """A GPTQ linear layer with reordered groups."""

    def forward(self, x, qweight, qzeros, scales, g_idx):
        codes = unpack(qweight).transpose(1, 2).flatten(0, 1)
        zeros = (unpack(qzeros).flatten(1) + 1) % 16
        return x @ ((codes - zeros[g_idx]) * scales[g_idx])


@triton.jit
def gptq_kernel(x_ptr, w_ptr, z_ptr, s_ptr, g_ptr, out_ptr, m, n, k, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    row_ok = rows[:, None] < m
    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        mask = (inner[:, None] < k) & (cols < n)
        x = tl.load(x_ptr + rows[:, None] * k + inner[None, :], mask=row_ok & (inner[None, :] < k), other=0.0)
        group = tl.load(g_ptr + inner, mask=inner < k, other=0)[:, None]
        words = tl.load(w_ptr + (inner[:, None] // 8) * n + cols, mask=mask, other=0)
        codes = (words >> (inner[:, None] % 8 * 4)) & 15
        zero_words = tl.load(z_ptr + group * (n // 8) + cols // 8, mask=mask, other=0)
        zeros = ((zero_words >> (cols % 8 * 4)) & 15) + 1
        scale = tl.load(s_ptr + group * n + cols, mask=mask, other=0.0)
        acc += tl.dot(x, (codes - zeros).to(tl.float32) * scale, input_precision="ieee")
    tl.store(out_ptr + rows[:, None] * n + cols, acc, mask=row_ok & (cols < n))


class ModelNew(nn.Module):
    def forward(self, x, qweight, qzeros, scales, g_idx):
        tensors = [t.contiguous() for t in (x, qweight, qzeros, scales, g_idx)]
        (m, k), n = x.shape, qweight.shape[1]
        out = x.new_empty(m, n)
        gptq_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 16))](*tensors, out, m, n, k, BLOCK=16)
        return out


def get_inputs():
    groups = triton.cdiv(K, GROUP)
    qweight = torch.randint(-(2**31), 2**31, (K // 8, N)).int()
    qzeros = torch.randint(-(2**31), 2**31, (groups, N // 8)).int()
    scales = (torch.rand(groups, N) + 0.5) / 40
    return [torch.randn(M, K), qweight, qzeros, scales, torch.randperm(K) // GROUP]


def get_init_inputs():
    return []
