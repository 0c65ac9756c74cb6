import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 12
VOCAB = 50


class Model(nn.Module):
    """Smoothed cross entropy for each token, weighted by its importance."""

    def forward(self, logits, target, weight):
        return nn.functional.cross_entropy(logits, target, reduction="none", label_smoothing=0.1) * weight


@triton.jit
def loss_kernel(logit_ptr, target_ptr, loss_ptr, grad_ptr, vocab, smoothing, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < vocab
    logits = tl.load(logit_ptr + row * vocab + cols, mask=mask, other=float("-inf"))
    top = tl.max(logits, 0)
    lse = top + tl.log(tl.sum(tl.exp(logits - top), 0))
    hit = cols == tl.load(target_ptr + row)
    wanted = tl.where(hit, 1 - smoothing, 0.0) + smoothing / vocab
    tl.store(loss_ptr + row, lse - tl.sum(tl.where(mask, logits, 0.0) * wanted, 0))
    tl.store(grad_ptr + row * vocab + cols, tl.exp(logits - lse) - wanted, mask=mask)


@triton.jit
def chain_kernel(grad_ptr, dloss_ptr, out_ptr, vocab, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    dloss = tl.load(dloss_ptr)
    grad = tl.load(grad_ptr + row * vocab + cols, mask=cols < vocab, other=0.0)
    tl.store(out_ptr + row * vocab + cols, grad * dloss, mask=cols < vocab)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target):
        rows, vocab = logits.shape
        loss, grad = logits.new_empty(rows), torch.empty_like(logits)
        loss_kernel[(rows,)](logits, target, loss, grad, vocab, 0.1, BLOCK=triton.next_power_of_2(vocab))
        ctx.save_for_backward(grad)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        (grad,) = ctx.saved_tensors
        rows, vocab = grad.shape
        out = torch.empty_like(grad)
        chain_kernel[(rows, triton.cdiv(vocab, 32))](grad, dloss.contiguous(), out, vocab, BLOCK=32)
        return out, None


class ModelNew(nn.Module):
    def forward(self, logits, target, weight):
        return CrossEntropy.apply(logits.contiguous(), target.contiguous()) * weight


def get_inputs():
    return [torch.randn(TOKENS, VOCAB), torch.randint(0, VOCAB, (TOKENS,)), torch.rand(TOKENS) + 0.5]


def get_init_inputs():
    return []
