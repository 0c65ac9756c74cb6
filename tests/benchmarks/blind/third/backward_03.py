import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 12
CLASSES = 40


class Model(nn.Module):
    """The cross-entropy of each token, on logits squashed by tanh."""

    def forward(self, x, target):
        return nn.functional.cross_entropy(torch.tanh(x), target, reduction="none")


@triton.jit
def loss_kernel(logits_ptr, target_ptr, loss_ptr, grad_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    target = tl.load(target_ptr + row)
    logits = tl.load(logits_ptr + row * n + cols, mask=live, other=float("-inf"))
    picked = tl.sum(tl.where(cols == target, logits, 0.0), 0)
    top = tl.max(logits, 0)
    weights = tl.exp(logits - top)
    total = tl.sum(weights, 0)
    grad = weights / total - tl.where(cols == target, 1.0, 0.0)
    tl.store(grad_ptr + row * n + cols, grad, mask=live)
    tl.store(loss_ptr + row, top + tl.log(total) - picked)


@triton.jit
def chain_kernel(grad_ptr, dloss_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    grad = tl.load(grad_ptr + row * n + cols, mask=live, other=0.0)
    tl.store(out_ptr + row * n + cols, grad * tl.load(dloss_ptr + row), mask=live)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target):
        rows, n = logits.shape
        loss = logits.new_empty(rows)
        grad = logits.detach()
        loss_kernel[(rows,)](logits, target, loss, grad, n, BLOCK=triton.next_power_of_2(n))
        ctx.save_for_backward(grad)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        (grad,) = ctx.saved_tensors
        rows, n = grad.shape
        dlogits = torch.empty_like(grad)
        chain_kernel[(rows,)](grad, dloss.contiguous(), dlogits, n, BLOCK=triton.next_power_of_2(n))
        return dlogits, None


class ModelNew(nn.Module):
    def forward(self, x, target):
        return CrossEntropy.apply(torch.tanh(x.contiguous()), target.contiguous())


def get_inputs():
    return [torch.randn(TOKENS, CLASSES), torch.randint(0, CLASSES, (TOKENS,))]


def get_init_inputs():
    return []
