import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 12
VOCAB = 70
CAP = 3


class Model(nn.Module):
    """The cross-entropy of each token, on soft-capped logits."""

    def forward(self, logits, target):
        return nn.functional.cross_entropy(CAP * torch.tanh(logits / CAP), target, reduction="none")


@triton.jit
def tanh(x):
    return 2.0 * tl.sigmoid(2.0 * x) - 1.0


@triton.jit
def forward_kernel(x_ptr, target_ptr, loss_ptr, lse_ptr, n, cap, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    raw = tl.load(x_ptr + row * n + cols, mask=live, other=float("-inf"))
    logits = cap * tanh(raw / cap)
    top = tl.max(logits, 0)
    lse = top + tl.log(tl.sum(tl.exp(logits - top), 0))
    picked = tl.load(x_ptr + row * n + tl.load(target_ptr + row))
    tl.store(loss_ptr + row, lse - cap * tanh(picked / cap))
    tl.store(lse_ptr + row, lse)


@triton.jit
def backward_kernel(dloss_ptr, x_ptr, target_ptr, lse_ptr, dx_ptr, n, cap, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    squashed = tanh(tl.load(x_ptr + row * n + cols, mask=live, other=0.0) / cap)
    probs = tl.exp(cap * squashed - tl.load(lse_ptr + row))
    grad = tl.where(cols == tl.load(target_ptr + row), probs - 1.0, probs)
    grad *= (1.0 - squashed * squashed) * tl.load(dloss_ptr + row)
    tl.store(dx_ptr + row * n + cols, grad, mask=live)


class CappedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, target):
        rows, n = x.shape
        loss, lse = x.new_empty(rows), x.new_empty(rows)
        forward_kernel[(rows,)](x, target, loss, lse, n, float(CAP), BLOCK=triton.next_power_of_2(n))
        ctx.save_for_backward(x, target, lse)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        x, target, lse = ctx.saved_tensors
        rows, n = x.shape
        dx = torch.empty_like(x)
        backward_kernel[(rows,)](dloss.contiguous(), x, target, lse, dx, n, float(CAP), BLOCK=triton.next_power_of_2(n))
        return dx, None


class ModelNew(nn.Module):
    def forward(self, logits, target):
        return CappedCrossEntropy.apply(logits.contiguous(), target.contiguous())


def get_inputs():
    return [2 * torch.randn(TOKENS, VOCAB) - 2, torch.randint(0, VOCAB, (TOKENS,))]


def get_init_inputs():
    return []
