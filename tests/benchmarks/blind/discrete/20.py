import torch
import torch.nn as nn
import triton
import triton.language as tl

M = 24
N = 128
K = 512
GROUP = 128


@triton.jit
def gemm_kernel(x_ptr, q_ptr, z_ptr, s_ptr, p_ptr, m, n, k: tl.constexpr, G: tl.constexpr, SPLIT: tl.constexpr):
    rm = tl.program_id(0) * 32 + tl.arange(0, 32)
    rn = tl.program_id(1) * 64 + tl.arange(0, 64)
    part = tl.program_id(2)
    acc = tl.zeros((32, 64), dtype=tl.float32)
    for i in range(k // G // SPLIT):
        g = i * SPLIT + part
        rk = g * G + tl.arange(0, G)
        x = tl.load(x_ptr + rm[:, None] * k + rk[None, :], mask=rm[:, None] < m, other=0.0)
        word = tl.load(q_ptr + (rk[:, None] // 8) * n + rn[None, :])
        q = (word >> ((rk[:, None] % 8) * 4)) & 15
        z = (tl.load(z_ptr + g * (n // 8) + rn // 8) >> ((rn % 8) * 4)) & 15
        s = tl.load(s_ptr + g * n + rn).to(tl.float32)
        acc += tl.dot(x, (q - z[None, :]).to(x.dtype)) * s[None, :]
    tl.store(p_ptr + (part * m + rm[:, None]) * n + rn[None, :], acc, mask=rm[:, None] < m)


class Model(nn.Module):
    def __init__(self, group):
        super().__init__()
        self.group = group

    def forward(self, x, qweight, qzeros, scales):
        shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=x.device)
        q = ((qweight[:, None, :] >> shifts[None, :, None]) & 15).flatten(0, 1)
        z = ((qzeros[:, :, None] >> shifts) & 15).flatten(1)
        w = (q - z.repeat_interleave(self.group, 0)).to(x.dtype) * scales.repeat_interleave(self.group, 0)
        return x @ w


class ModelNew(nn.Module):
    def __init__(self, group):
        super().__init__()
        self.group = group

    def forward(self, x, qweight, qzeros, scales):
        (m, k), n = x.shape, qweight.shape[1]
        assert n % 64 == 0 and k % (2 * self.group) == 0
        partial = torch.empty(2, m, n, dtype=torch.float32, device=x.device)
        gemm_kernel[(triton.cdiv(m, 32), n // 64, 2)](
            x.contiguous(),
            qweight.contiguous(),
            qzeros.contiguous(),
            scales.contiguous(),
            partial,
            m,
            n,
            k,
            G=self.group,
            SPLIT=2,
        )
        return partial.sum(0).to(x.dtype)


def get_inputs():
    qweight = torch.randint(-(2**31), 2**31, (K // 8, N)).int()
    qzeros = torch.randint(-(2**31), 2**31, (K // GROUP, N // 8)).int()
    scales = (0.004 + 0.01 * torch.rand(K // GROUP, N)).half()
    return [torch.randn(M, K).half(), qweight, qzeros, scales]


def get_init_inputs():
    return [GROUP]
