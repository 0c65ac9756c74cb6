import torch
import torch.nn as nn
import triton
import triton.language as tl

BATCH = 128
VOCAB = 120
TOP_K = 10


@triton.jit
def sample_kernel(x_ptr, t_ptr, o_ptr, B, V, seed, K: tl.constexpr, BB: tl.constexpr, BV: tl.constexpr):
    rows = tl.program_id(0) * BB + tl.arange(0, BB)
    cols = tl.arange(0, BV)[None, :]
    ok = rows < B
    offs = rows[:, None] * V + cols
    x = tl.load(x_ptr + offs, mask=ok[:, None] & (cols < V), other=float("-inf")).to(tl.float32)
    rest = x
    for _ in range(K):
        rest = tl.where(cols == tl.argmax(rest, axis=1)[:, None], float("-inf"), rest)
    inv_t = 1.0 / tl.load(t_ptr + rows, mask=ok, other=1.0)
    u = tl.minimum(tl.maximum(tl.rand(seed, offs), 1e-10), 0.9999999)
    z = tl.where(rest != x, x * inv_t[:, None] - tl.log(-tl.log(u)), float("-inf"))
    tl.store(o_ptr + rows, tl.argmax(z, axis=1).to(tl.int64), mask=ok)


class Model(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, logits, temperature, seed):
        values, ids = logits.float().topk(self.k, dim=-1)
        probs = (values / temperature[:, None]).softmax(-1)
        generator = torch.Generator(device=logits.device).manual_seed(seed)
        return ids.gather(1, torch.multinomial(probs, 1, generator=generator)).squeeze(1)


class ModelNew(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, logits, temperature, seed):
        b, v = logits.shape
        out = torch.empty(b, dtype=torch.int64, device=logits.device)
        sample_kernel[(triton.cdiv(b, 64),)](
            logits.contiguous(),
            temperature.contiguous(),
            out,
            b,
            v,
            seed,
            K=self.k,
            BB=64,
            BV=triton.next_power_of_2(v),
        )
        return out


def get_inputs():
    return [torch.randn(BATCH, VOCAB) * 2, 0.6 + 0.7 * torch.rand(BATCH), int(torch.randint(2, 2**31 - 1, (1,)).item())]


def get_init_inputs():
    return [TOP_K]
