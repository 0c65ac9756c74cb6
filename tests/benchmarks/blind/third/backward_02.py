import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 14
HIDDEN = 24
VOCAB = 50


class Model(nn.Module):
    """A linear head and the cross-entropy of each token."""

    def forward(self, x, weight, target):
        return nn.functional.cross_entropy(x @ weight.t(), target, reduction="none")


@triton.jit
def loss_kernel(logits_ptr, target_ptr, loss_ptr, grad_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    logits = tl.load(logits_ptr + row * n + cols, mask=live, other=float("-inf"))
    hit = cols == tl.load(target_ptr + row)
    top = tl.max(logits, 0)
    lse = top + tl.log(tl.sum(tl.exp(logits - top), 0))
    tl.store(loss_ptr + row, lse - tl.sum(tl.where(hit, logits, 0.0), 0))
    tl.store(grad_ptr + row * n + cols, tl.exp(logits - lse) - hit.to(tl.float32), mask=live)


@triton.jit
def chain_kernel(grad_ptr, dloss_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < n
    upstream = tl.load(dloss_ptr)
    grad = tl.load(grad_ptr + row * n + cols, mask=live, other=0.0)
    tl.store(out_ptr + row * n + cols, grad * upstream, mask=live)


class LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, target):
        logits = x @ weight.t()
        rows, n = logits.shape
        loss, grad = x.new_empty(rows), torch.empty_like(logits)
        loss_kernel[(rows,)](logits, target, loss, grad, n, BLOCK=triton.next_power_of_2(n))
        ctx.save_for_backward(x, weight, grad)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        x, weight, grad = ctx.saved_tensors
        rows, n = grad.shape
        dlogits = torch.empty_like(grad)
        chain_kernel[(rows,)](grad, dloss.contiguous(), dlogits, n, BLOCK=triton.next_power_of_2(n))
        return dlogits @ weight, dlogits.t() @ x, None


class ModelNew(nn.Module):
    def forward(self, x, weight, target):
        return LinearCrossEntropy.apply(x, weight, target.contiguous())


def get_inputs():
    return [torch.randn(TOKENS, HIDDEN), torch.randn(VOCAB, HIDDEN) / 4, torch.randint(0, VOCAB, (TOKENS,))]


def get_init_inputs():
    return []
