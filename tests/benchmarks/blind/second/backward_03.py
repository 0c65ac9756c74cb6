"""Per-token cross entropy of scaled logits, with gradients."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 14
VOCAB = 300
LOGIT_SCALE = 0.5


class Model(nn.Module):
    def forward(self, logits, labels):
        return nn.functional.cross_entropy(logits.float() * LOGIT_SCALE, labels, reduction="none")


@triton.jit
def loss_kernel(Logits, Labels, Loss, Lse, vocab, stride, scale, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    top = float("-inf")
    total = 0.0
    for start in range(0, vocab, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(Logits + row * stride + cols, mask=cols < vocab, other=float("-inf")).to(tl.float32) * scale
        new_top = tl.maximum(top, tl.max(x, 0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top), 0)
        top = new_top
    lse = top + tl.log(total)
    label = tl.load(Labels + row)
    picked = tl.load(Logits + row * stride + label, mask=label >= 0, other=0.0).to(tl.float32) * scale
    tl.store(Loss + row, tl.where(label >= 0, lse - picked, 0.0))
    tl.store(Lse + row, lse)


@triton.jit
def grad_kernel(Logits, Labels, Lse, DLoss, DLogits, vocab, stride, scale, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    label = tl.load(Labels + row)
    dloss = tl.where(label >= 0, tl.load(DLoss + row), 0.0)
    x = tl.load(Logits + row * stride + cols, mask=cols < vocab, other=0.0).to(tl.float32)
    probs = tl.exp(x * scale - tl.load(Lse + row))
    target = (cols == label).to(tl.float32)
    grad = (probs * scale - target) * dloss
    tl.store(DLogits + row * stride + cols, grad.to(DLogits.dtype.element_ty), mask=cols < vocab)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels, scale):
        tokens, vocab = logits.shape
        loss, lse = (logits.new_empty(tokens, dtype=torch.float32) for _ in range(2))
        loss_kernel[(tokens,)](logits, labels, loss, lse, vocab, logits.stride(0), scale, 128)
        ctx.save_for_backward(logits, labels, lse)
        ctx.scale = scale
        return loss

    @staticmethod
    def backward(ctx, dloss):
        logits, labels, lse = ctx.saved_tensors
        tokens, vocab = logits.shape
        dlogits = torch.empty_like(logits)
        grid = (tokens, triton.cdiv(vocab, 128))
        grad_kernel[grid](logits, labels, lse, dloss.contiguous(), dlogits, vocab, logits.stride(0), ctx.scale, 128)
        return dlogits, None, None


class ModelNew(nn.Module):
    def forward(self, logits, labels):
        return CrossEntropy.apply(logits.contiguous(), labels, LOGIT_SCALE)


def get_inputs():
    labels = torch.randint(0, VOCAB, (TOKENS,))
    labels[:2] = -100
    return [3 * torch.randn(TOKENS, VOCAB, dtype=torch.bfloat16), labels]


def get_init_inputs():
    return []
