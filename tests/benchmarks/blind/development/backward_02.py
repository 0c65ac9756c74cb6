import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 12
VOCAB = 200
UNUSED_TOKENS = 11


class Model(nn.Module):
    """The total variation distance between a student's and a teacher's distributions, for each row."""

    def forward(self, student, teacher):
        return 0.5 * (student - teacher.detach()).abs().sum(-1)


@triton.jit
def distance_kernel(p_ptr, q_ptr, loss_ptr, stride_p, stride_q, vocab, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, vocab, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        p = tl.load(p_ptr + row * stride_p + cols, mask=cols < vocab, other=0.0).to(tl.float32)
        q = tl.load(q_ptr + row * stride_q + cols, mask=cols < vocab, other=0.0).to(tl.float32)
        total += tl.abs(p - q)
    tl.store(loss_ptr + row, 0.5 * tl.sum(total, 0))


@triton.jit
def distance_backward_kernel(
    p_ptr, q_ptr, dloss_ptr, dp_ptr, stride_p, stride_q, stride_dloss, stride_dp, vocab, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    p_ptr += row * stride_p
    q_ptr += row * stride_q
    dp_ptr += row * stride_dp
    dloss = tl.load(dloss_ptr + row * stride_dloss).to(tl.float32)
    for start in range(0, vocab, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        mask = cols < vocab
        p = tl.load(p_ptr + cols, mask=mask, other=0.0)
        q = tl.load(q_ptr + cols, mask=mask, other=0.0)
        slope = tl.where(p > q, 0.5, -0.5)
        dp = slope * dloss
        tl.store(dp_ptr + cols, dp.to(dp_ptr.dtype.element_ty), mask=mask)


class TotalVariation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, p, q):
        rows, vocab = p.shape
        loss = p.new_empty(rows)
        distance_kernel[(rows,)](p, q, loss, p.stride(0), q.stride(0), vocab, BLOCK=128)
        ctx.save_for_backward(p, q)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        p, q = ctx.saved_tensors
        rows, vocab = p.shape
        dp = torch.empty_like(p)
        distance_backward_kernel[(rows,)](
            p, q, dloss, dp, p.stride(0), q.stride(0), dloss.stride(0), dp.stride(0), vocab, BLOCK=128
        )
        return dp, None


class ModelNew(nn.Module):
    def forward(self, student, teacher):
        return TotalVariation.apply(student.contiguous(), teacher.detach().contiguous())


def get_inputs():
    logits = torch.randn(2, ROWS, VOCAB)
    logits[..., VOCAB - UNUSED_TOKENS :] = float("-inf")
    return [side.softmax(-1) for side in logits]


def get_init_inputs():
    return []
