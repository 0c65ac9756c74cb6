"""Distillation loss against a teacher's probabilities on a draft vocabulary, with gradients."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 12
DRAFT_VOCAB = 200
TEACHER_VOCAB = 260


class Model(nn.Module):
    def forward(self, logits, targets):
        return -(targets.detach() * logits.float().log_softmax(-1)).sum(-1)


@triton.jit
def soft_loss_kernel(Logits, Targets, Loss, Lse, vocab, stride_x, stride_t, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    top = float("-inf")
    total = 0.0
    weighted = 0.0
    mass = 0.0
    for start in range(0, vocab, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(Logits + row * stride_x + cols, mask=cols < vocab, other=0.0).to(tl.float32)
        t = tl.load(Targets + row * stride_t + cols, mask=cols < vocab, other=0.0)
        weighted += tl.sum(t * x, 0)
        mass += tl.sum(t, 0)
        x = tl.where(cols < vocab, x, float("-inf"))
        new_top = tl.maximum(top, tl.max(x, 0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top), 0)
        top = new_top
    lse = top + tl.log(total)
    tl.store(Loss + row, lse * mass - weighted)
    tl.store(Lse + row, lse)


@triton.jit
def soft_grad_kernel(Logits, Targets, Lse, DLoss, DLogits, vocab, stride_x, stride_t, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < vocab
    logits = tl.load(Logits + row * stride_x + cols, mask=live, other=float("-inf")).to(tl.float32)
    targets = tl.load(Targets + row * stride_t + cols, mask=live, other=0.0)
    probs = tl.exp(logits - tl.load(Lse + row))
    grad = (probs - targets) * tl.load(DLoss + row)
    tl.store(DLogits + row * stride_x + cols, grad.to(DLogits.dtype.element_ty), mask=live)


class SoftCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, targets):
        tokens, vocab = logits.shape
        loss, lse = (logits.new_empty(tokens, dtype=torch.float32) for _ in range(2))
        soft_loss_kernel[(tokens,)](logits, targets, loss, lse, vocab, logits.stride(0), targets.stride(0), 128)
        ctx.save_for_backward(logits, targets, lse)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        logits, targets, lse = ctx.saved_tensors
        tokens, vocab = logits.shape
        dlogits = torch.empty_like(logits)
        layout = (vocab, logits.stride(0), targets.stride(0), triton.next_power_of_2(vocab))
        soft_grad_kernel[(tokens,)](logits, targets, lse, dloss.contiguous(), dlogits, *layout)
        return dlogits, None


class ModelNew(nn.Module):
    def forward(self, logits, targets):
        return SoftCrossEntropy.apply(logits.contiguous(), targets.detach().contiguous())


def get_inputs():
    teacher = (2 * torch.randn(TOKENS, TEACHER_VOCAB)).softmax(-1)
    return [2 * torch.randn(TOKENS, DRAFT_VOCAB), teacher[:, :DRAFT_VOCAB].contiguous()]


def get_init_inputs():
    return []
