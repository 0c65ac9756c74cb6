import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 30
EXPERTS = 3
K = 48
N = 32


class Model(nn.Module):
    """Multiplies each token by the matrix of its expert."""

    def forward(self, x, w, ids):
        return torch.einsum("tk,tkn->tn", x.float(), w[ids].float()).to(x.dtype)


@triton.jit
def grouped_kernel(
    x_ptr, w_ptr, order_ptr, bound_ptr, out_ptr, k, n, stride_we, stride_wk, stride_wn, BLOCK: tl.constexpr
):
    expert = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inner = tl.arange(0, BLOCK)
    end = tl.load(bound_ptr + expert + 1)
    for first in range(tl.load(bound_ptr + expert), end, BLOCK):
        rows = first + tl.arange(0, BLOCK)
        live = rows < end
        token = tl.load(order_ptr + rows, mask=live, other=0)
        x_ptrs = x_ptr + token[:, None] * k + inner[None, :]
        w_ptrs = w_ptr + expert * stride_we + inner[:, None] * stride_wk + cols[None, :] * stride_wn
        acc = tl.zeros([BLOCK, BLOCK], tl.float32)
        for done in range(0, k, BLOCK):
            x = tl.load(x_ptrs, mask=live[:, None] & (inner[None, :] < k - done), other=0.0)
            w = tl.load(w_ptrs, mask=(inner[:, None] < k - done) & (cols[None, :] < n), other=0.0)
            acc += tl.dot(x, w)
            x_ptrs += BLOCK
            w_ptrs += BLOCK
        out = acc.to(out_ptr.dtype.element_ty)
        tl.store(out_ptr + token[:, None] * n + cols[None, :], out, mask=live[:, None] & (cols[None, :] < n))


class ModelNew(nn.Module):
    def forward(self, x, w, ids):
        x = x.contiguous()
        experts, k, n = w.shape
        order = ids.argsort(stable=True).int()
        counts = torch.bincount(ids, minlength=experts)
        bounds = nn.functional.pad(counts.cumsum(0), (1, 0)).int()
        out = x.new_empty(len(x), n)
        grouped_kernel[(experts, triton.cdiv(n, 16))](x, w, order, bounds, out, k, n, *w.stride(), BLOCK=16)
        return out


def get_inputs():
    w = (torch.randn(EXPERTS, K, N) / 7).half()
    return [torch.randn(TOKENS, K).half(), w, torch.randint(0, EXPERTS, (TOKENS,))]


def get_init_inputs():
    return []
