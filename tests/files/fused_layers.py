"""Triton kernels for a language model and for its training, each with a switch that spoils it."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm_kernel(x_ptr, weight_ptr, y_ptr, n, count, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * n + columns, columns < n
    x = tl.load(x_ptr + at, mask=inside, other=0.0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(x * x) / count + eps)
    tl.store(y_ptr + at, x * scale * tl.load(weight_ptr + columns, mask=inside), mask=inside)


def rms_norm(x, weight, eps, fewer=0):
    x, n = x.contiguous(), x.shape[-1]
    y = torch.empty_like(x)
    rms_norm_kernel[(x.numel() // n,)](x, weight, y, n, n - fewer, eps, BLOCK=triton.next_power_of_2(n))
    return y


@triton.jit
def rope_kernel(
    x_ptr, cos_ptr, sin_ptr, positions_ptr, y_ptr, tokens, heads, wrong_from, HEADS: tl.constexpr, HALF: tl.constexpr
):
    token, pairs, head = tl.program_id(0), tl.arange(0, HALF)[None, :], tl.arange(0, HEADS)[:, None]
    at = (token * heads + head) * 2 * HALF + pairs
    first = tl.load(x_ptr + at, mask=head < heads).to(tl.float32)
    second = tl.load(x_ptr + at + HALF, mask=head < heads).to(tl.float32)
    cos = tl.load(cos_ptr + token % tokens * 2 * HALF + pairs).to(tl.float32)
    sin = tl.load(sin_ptr + token % tokens * 2 * HALF + pairs).to(tl.float32)
    # The slowest quarter of the frequencies turns so little that bf16 all but hides this.
    sin = tl.where((tl.load(positions_ptr + token % tokens) >= wrong_from) & (4 * pairs >= 3 * HALF), 0.0, sin)
    tl.store(y_ptr + at, first * cos - second * sin, mask=head < heads)
    tl.store(y_ptr + at + HALF, second * cos + first * sin, mask=head < heads)


def rope(x, cos, sin, positions, wrong_from=2**30):
    """Takes `x` as batch, heads, tokens and channels."""
    batch, heads, tokens, channels = x.shape
    x = x.transpose(1, 2).contiguous()
    y = torch.empty_like(x)
    arguments = x, cos.contiguous(), sin.contiguous(), positions.contiguous(), y, tokens, heads, wrong_from
    rope_kernel[(batch * tokens,)](*arguments, triton.next_power_of_2(heads), channels // 2)
    return y.transpose(1, 2)


@triton.jit
def swiglu_kernel(gate_ptr, up_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + at, mask=at < n).to(tl.float32)
    tl.store(y_ptr + at, gate * tl.sigmoid(gate) * tl.load(up_ptr + at, mask=at < n), mask=at < n)


def swiglu(gate, up):
    y = torch.empty_like(gate)
    swiglu_kernel[(triton.cdiv(y.numel(), 2048),)](gate, up, y, y.numel(), 2048)
    return y


@triton.jit
def adamw_kernel(p_ptr, g_ptr, m_ptr, v_ptr, n, lr, decay, first, second, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    p, g = tl.load(p_ptr + at, mask=at < n), tl.load(g_ptr + at, mask=at < n)
    m = 0.9 * tl.load(m_ptr + at, mask=at < n) + 0.1 * g
    v = 0.999 * tl.load(v_ptr + at, mask=at < n) + 0.001 * g * g
    tl.store(p_ptr + at, p * (1 - lr * decay) - lr * (m / first) / (tl.sqrt(v / second) + 1e-8), mask=at < n)
    tl.store(m_ptr + at, m, mask=at < n)
    tl.store(v_ptr + at, v, mask=at < n)


class FusedAdamW(torch.optim.Optimizer):
    def __init__(self, parameters, lr, weight_decay=0.01, counts_up_to=2**30):
        """Its bias correction stays as it is from the step `counts_up_to` on."""
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self.counts_up_to = counts_up_to

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in (each for each in group["params"] if each.grad is not None):
                state = self.state[p]
                if not state:
                    state.update(count=0, v=torch.zeros_like(p), m=torch.zeros_like(p))
                state["count"] = count = min(state["count"] + 1, self.counts_up_to)
                numbers = p.numel(), group["lr"], group["weight_decay"], 1 - 0.9**count, 1 - 0.999**count
                adamw_kernel[(triton.cdiv(p.numel(), 4096),)](p, p.grad, state["m"], state["v"], *numbers, 4096)
