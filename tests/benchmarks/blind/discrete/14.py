import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 64
COLS = 256


@triton.jit
def update_kernel(w_ptr, g_ptr, o_ptr, n, lr, seed, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * BLOCK + lane
    ok = offs < n
    w = tl.load(w_ptr + offs, mask=ok, other=0.0).to(tl.float32)
    g = tl.load(g_ptr + offs, mask=ok, other=0.0)
    noise = (tl.randint(seed, lane) & 0xFFFF).to(tl.int32)
    bits = ((w - lr * g).to(tl.int32, bitcast=True) + noise) & -65536
    tl.store(o_ptr + offs, bits.to(tl.float32, bitcast=True).to(tl.bfloat16), mask=ok)


class Model(nn.Module):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr

    def forward(self, weight, grad):
        bits = (weight.float() - self.lr * grad.float()).view(torch.int32)
        noise = torch.randint(0, 65536, bits.shape, dtype=torch.int32, device=weight.device)
        return ((bits + noise) & -65536).view(torch.float32).bfloat16()


class ModelNew(nn.Module):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr

    def forward(self, weight, grad):
        out = torch.empty(weight.shape, dtype=torch.bfloat16, device=weight.device)
        seed = int(torch.randint(0, 2**31 - 1, (1,)).item())
        n = weight.numel()
        update_kernel[(triton.cdiv(n, 2048),)](
            weight.contiguous(), grad.contiguous(), out, n, self.lr, seed, BLOCK=2048
        )
        return out


def get_inputs():
    return [torch.randn(ROWS, COLS).bfloat16(), torch.randn(ROWS, COLS)]


def get_init_inputs():
    return [0.01]
