import torch
import torch.nn as nn
import triton
import triton.language as tl

TOKENS = 112
DIM = 64
INNER = 32
EXPERTS = 16
TOP_K = 4


@triton.jit
def router_kernel(l_ptr, b_ptr, c_ptr, T, E: tl.constexpr, K: tl.constexpr, BT: tl.constexpr):
    rows = tl.program_id(0) * BT + tl.arange(0, BT)
    e = tl.arange(0, E)[None, :]
    logits = tl.load(l_ptr + rows[:, None] * E + e, mask=rows[:, None] < T, other=0.0).to(tl.float32)
    score = 1.0 / (1.0 + tl.exp(-logits))
    key = score + tl.load(b_ptr + e)
    c = tl.zeros((BT, E), tl.float32)
    for _ in tl.static_range(K):
        hit = e == tl.argmax(key, axis=1)[:, None]
        c = tl.where(hit, key, c)
        key = tl.where(hit, float("-inf"), key)
    tl.store(c_ptr + rows[:, None] * E + e, c * (1.0 / tl.sum(c, axis=1))[:, None], mask=rows[:, None] < T)


@triton.jit
def expert_kernel(
    x_ptr, c_ptr, w1_ptr, w2_ptr, o_ptr, T, D: tl.constexpr, H: tl.constexpr, E: tl.constexpr, BT: tl.constexpr
):
    rows = tl.program_id(0) * BT + tl.arange(0, BT)
    ok = rows < T
    d = tl.arange(0, D)
    h = tl.arange(0, H)
    x = tl.load(x_ptr + rows[:, None] * D + d[None, :], mask=ok[:, None], other=0.0)
    acc = tl.zeros((BT, D), tl.float32)
    for e in range(E):
        c = tl.load(c_ptr + rows * E + e, mask=ok, other=0.0)
        u = tl.dot(x, tl.load(w1_ptr + e * D * H + d[:, None] * H + h[None, :]))
        u = (u / (1.0 + tl.exp(-u))).to(x.dtype)
        acc += c[:, None] * tl.dot(u, tl.load(w2_ptr + e * H * D + h[:, None] * D + d[None, :]))
    tl.store(o_ptr + rows[:, None] * D + d[None, :], acc.to(o_ptr.dtype.element_ty), mask=ok[:, None])


class Model(nn.Module):
    def __init__(self, top_k):
        super().__init__()
        self.top_k = top_k

    def forward(self, x, logits, bias, w1, w2):
        score = logits.float().sigmoid()
        ids = (score + bias).topk(self.top_k, dim=-1).indices
        weights = score.gather(1, ids)
        weights = weights / weights.sum(-1, keepdim=True)
        out = torch.zeros(x.shape, dtype=torch.float32, device=x.device)
        for e in range(w1.shape[0]):
            token, slot = torch.where(ids == e)
            y = nn.functional.silu(x[token] @ w1[e]) @ w2[e]
            out.index_add_(0, token, y.float() * weights[token, slot, None])
        return out.to(x.dtype)


class ModelNew(nn.Module):
    def __init__(self, top_k):
        super().__init__()
        self.top_k = top_k

    def forward(self, x, logits, bias, w1, w2):
        x = x.contiguous()
        t, (e, d, h) = x.shape[0], w1.shape
        combine = torch.empty(t, e, dtype=torch.float32, device=x.device)
        out = torch.empty_like(x)
        grid = (triton.cdiv(t, 128),)
        router_kernel[grid](logits.contiguous(), bias.contiguous(), combine, t, E=e, K=self.top_k, BT=128)
        expert_kernel[grid](x, combine, w1.contiguous(), w2.contiguous(), out, t, D=d, H=h, E=e, BT=128)
        return out


def get_inputs():
    logits = ((torch.randn(TOKENS, EXPERTS) * 16).round() / 16).half()
    bias = torch.randint(-2, 3, (EXPERTS,)) / 64.0
    w1 = (torch.randn(EXPERTS, DIM, INNER) * DIM**-0.5).half()
    w2 = (torch.randn(EXPERTS, INNER, DIM) * INNER**-0.5).half()
    return [torch.randn(TOKENS, DIM).half(), logits, bias, w1, w2]


def get_init_inputs():
    return [TOP_K]
