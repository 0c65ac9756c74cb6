import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 30
EXPERTS = 4
TOP_K = 2
HIDDEN = 64
WIDTH = 96


class Model(nn.Module):
    """The up projection of each token by each of its experts."""

    def forward(self, x, weight, topk_ids):
        every = torch.einsum("tk,enk->ten", x.float(), weight.float())
        return every[torch.arange(len(x), device=x.device)[:, None], topk_ids.long()].to(x.dtype)


@triton.jit
def column_major(pid, rows, cols, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    grid_m = tl.cdiv(rows, BLOCK_M)
    grid_n = tl.cdiv(cols, BLOCK_N)
    pid_m = pid % grid_n
    pid_n = pid // grid_m
    return pid_m, pid_n, grid_n


@triton.jit
def expert_gemm_kernel(
    x_ptr,
    w_ptr,
    out_ptr,
    sorted_ptr,
    expert_ptr,
    padded_rows,
    num_pairs,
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
    pid_m, pid_n, grid_n = column_major(tl.program_id(0), padded_rows, N, BLOCK_M, BLOCK_N)
    if pid_n >= grid_n:
        return
    pairs = tl.load(sorted_ptr + pid_m * BLOCK_M + tl.arange(0, BLOCK_M))
    live = pairs < num_pairs
    expert = tl.load(expert_ptr + pid_m)
    offs_n = pid_n * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    x_ptrs = x_ptr + (pairs // TOP_K)[:, None] * stride_xm + offs_k[None, :]
    w_ptrs = w_ptr + expert * stride_we + offs_n[None, :] * stride_wn + offs_k[:, None]
    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for k in range(0, K, BLOCK_K):
        x = tl.load(x_ptrs, mask=live[:, None] & (offs_k[None, :] < K - k), other=0.0)
        w = tl.load(w_ptrs, mask=(offs_n[None, :] < N) & (offs_k[:, None] < K - k), other=0.0)
        acc = tl.dot(x, w, acc)
        x_ptrs += BLOCK_K
        w_ptrs += BLOCK_K
    out_ptrs = out_ptr + pairs[:, None] * N + offs_n[None, :]
    tl.store(out_ptrs, acc.to(out_ptr.dtype.element_ty), mask=live[:, None] & (offs_n[None, :] < N))


def sort_by_expert(topk_ids, experts, block):
    flat = topk_ids.flatten()
    runs, owners = [], []
    for expert in range(experts):
        pairs = (flat == expert).nonzero().flatten()
        runs.append(nn.functional.pad(pairs, (0, -len(pairs) % block), value=len(flat)))
        owners += [expert] * triton.cdiv(len(pairs), block)
    return torch.cat(runs).int(), flat.new_tensor(owners)


class ModelNew(nn.Module):
    def forward(self, x, weight, topk_ids):
        x, weight = x.contiguous(), weight.contiguous()
        experts, n, k = weight.shape
        sorted_pairs, owners = sort_by_expert(topk_ids, experts, 16)
        out = x.new_zeros(*topk_ids.shape, n)
        grid = (len(owners) * triton.cdiv(n, 32),)
        expert_gemm_kernel[grid](
            x,
            weight,
            out,
            sorted_pairs,
            owners,
            len(sorted_pairs),
            topk_ids.numel(),
            n,
            k,
            x.stride(0),
            weight.stride(0),
            weight.stride(1),
            TOP_K=topk_ids.shape[1],
            BLOCK_M=16,
            BLOCK_N=32,
            BLOCK_K=32,
        )
        return out


def get_inputs():
    x = torch.randn(TOKENS, HIDDEN).half()
    weight = (torch.randn(EXPERTS, WIDTH, HIDDEN) * HIDDEN**-0.5).half()
    return [x, weight, torch.rand(TOKENS, EXPERTS).topk(TOP_K).indices.int()]


def get_init_inputs():
    return []
