import torch
import torch.nn as nn
import triton
import triton.language as tl

BATCH = 256
VOCAB = 100


@triton.jit
def nucleus_kernel(x_ptr, i_ptr, o_ptr, B, V, inv_t, top_p, seed, BB: tl.constexpr, BV: tl.constexpr):
    rows = tl.program_id(0) * BB + tl.arange(0, BB)
    cols = tl.arange(0, BV)[None, :]
    src = (rows % B) * V
    x = tl.load(x_ptr + src[:, None] + cols, mask=cols < V, other=float("-inf")).to(tl.float32) * inv_t
    p = tl.exp(x - tl.max(x, axis=1)[:, None])
    p = p / tl.sum(p, axis=1)[:, None]
    cdf = tl.cumsum(p, axis=1)
    keep = ((cdf <= top_p) | (cols == 0)) & (cols < V)
    target = tl.rand(seed, rows) * tl.sum(tl.where(keep, p, 0.0), axis=1)
    rank = tl.sum((cdf <= target[:, None]).to(tl.int32), axis=1)
    rank = tl.minimum(rank, tl.sum(keep.to(tl.int32), axis=1) - 1)
    tl.store(o_ptr + rows, tl.load(i_ptr + src + rank), mask=rows < B)


class Model(nn.Module):
    def __init__(self, temperature, top_p):
        super().__init__()
        self.temperature, self.top_p = temperature, top_p

    def forward(self, logits):
        probs, ids = (logits.float() / self.temperature).softmax(-1).sort(dim=-1, descending=True)
        probs = probs.masked_fill(probs.cumsum(-1) - probs > self.top_p, 0.0)
        return ids.gather(1, torch.multinomial(probs / probs.sum(-1, keepdim=True), 1)).squeeze(1)


class ModelNew(nn.Module):
    def __init__(self, temperature, top_p):
        super().__init__()
        self.temperature, self.top_p = temperature, top_p

    def forward(self, logits):
        b, v = logits.shape
        values, ids = logits.contiguous().sort(dim=-1, descending=True)
        out = torch.empty(b, dtype=torch.int64, device=logits.device)
        seed = int(torch.randint(0, 2**31 - 1, (1,)).item())
        nucleus_kernel[(triton.cdiv(b, 128),)](
            values, ids, out, b, v, 1.0 / self.temperature, self.top_p, seed, BB=128, BV=triton.next_power_of_2(v)
        )
        return out


def get_inputs():
    return [torch.randn(BATCH, VOCAB) * 2]


def get_init_inputs():
    return [0.8, 0.9]
