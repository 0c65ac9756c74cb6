import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 24
EXPERTS = 4
TOP_K = 2
HIDDEN = 96
WIDTH = 48


class Model(nn.Module):
    """A W8A8 expert projection with a bias, weighted by the router."""

    def forward(self, x, x_scale, weight, w_scale, bias, topk_ids, topk_weights):
        every = torch.einsum("tk,enk->ten", x.float() * x_scale[:, None], weight.float() * w_scale[..., None])
        chosen = (every + bias.float())[torch.arange(len(x), device=x.device)[:, None], topk_ids.long()]
        return (chosen * topk_weights[..., None]).to(bias.dtype)


@triton.jit
def w8a8_moe_kernel(
    x_ptr,
    w_ptr,
    out_ptr,
    x_scale_ptr,
    w_scale_ptr,
    bias_ptr,
    gate_ptr,
    order_ptr,
    bounds_ptr,
    N,
    K,
    stride_xm,
    stride_we,
    stride_wn,
    TOP_K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    expert = tl.program_id(2)
    first = tl.load(bounds_ptr + expert) + tl.program_id(0) * BLOCK_M
    end = tl.load(bounds_ptr + expert + 1)
    if first >= end:
        return
    ranks = first + tl.arange(0, BLOCK_M)
    live = ranks < end
    pairs = tl.load(order_ptr + ranks, mask=live, other=0)
    tokens = pairs // TOP_K
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    mask_n = offs_n < N
    x_scale = tl.load(x_scale_ptr + tokens, mask=live, other=0.0)
    w_scale = tl.load(w_scale_ptr + expert * N + offs_n, mask=mask_n, other=0.0)
    bias = tl.load(bias_ptr + expert * N + offs_n, mask=mask_n, other=0.0)

    products = tl.zeros([BLOCK_M, BLOCK_N], tl.int32)
    for k in range(0, K, BLOCK_K):
        offs_k = k + tl.arange(0, BLOCK_K)
        x_ptrs = x_ptr + tokens[:, None] * stride_xm + offs_k[None, :]
        w_ptrs = w_ptr + expert * stride_we + offs_n[None, :] * stride_wn + offs_k[:, None]
        x = tl.load(x_ptrs, mask=live[:, None] & (offs_k[None, :] < K), other=0)
        w = tl.load(w_ptrs, mask=mask_n[None, :] & (offs_k[:, None] < K), other=0)
        products += tl.dot(x, w, out_dtype=tl.int32)

    acc = products.to(tl.float32)
    acc += bias.to(tl.float32)[None, :]
    acc *= x_scale[:, None] * w_scale[None, :]
    acc *= tl.load(gate_ptr + pairs, mask=live, other=0.0)[:, None]
    out_ptrs = out_ptr + pairs[:, None] * N + offs_n[None, :]
    tl.store(out_ptrs, acc.to(out_ptr.dtype.element_ty), mask=live[:, None] & mask_n[None, :])


class ModelNew(nn.Module):
    def forward(self, x, x_scale, weight, w_scale, bias, topk_ids, topk_weights):
        x_scale, w_scale, bias, topk_weights = (t.contiguous() for t in (x_scale, w_scale, bias, topk_weights))
        experts, n, k = weight.shape
        flat = topk_ids.flatten()
        order = flat.argsort(stable=True)
        bounds = nn.functional.pad(flat.bincount(minlength=experts).cumsum(0), (1, 0))
        out = bias.new_empty(*topk_ids.shape, n)
        grid = (triton.cdiv(len(x), 16), triton.cdiv(n, 32), experts)
        w8a8_moe_kernel[grid](
            x,
            weight,
            out,
            x_scale,
            w_scale,
            bias,
            topk_weights,
            order,
            bounds,
            n,
            k,
            x.stride(0),
            weight.stride(0),
            weight.stride(1),
            TOP_K=topk_ids.shape[1],
            BLOCK_M=16,
            BLOCK_N=32,
            BLOCK_K=64,
        )
        return out


def get_inputs():
    x = torch.randint(-127, 128, (TOKENS, HIDDEN), dtype=torch.int8)
    weight = torch.randint(-127, 128, (EXPERTS, WIDTH, HIDDEN), dtype=torch.int8)
    x_scale = 0.01 + 0.01 * torch.rand(TOKENS)
    w_scale = 0.001 + 0.001 * torch.rand(EXPERTS, WIDTH)
    bias = (0.2 * torch.randn(EXPERTS, WIDTH)).bfloat16()
    logits, ids = torch.randn(TOKENS, EXPERTS).topk(TOP_K)
    return [x, x_scale, weight, w_scale, bias, ids.int(), logits.softmax(-1)]


def get_init_inputs():
    return []
