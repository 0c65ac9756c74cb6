import torch
import triton
import triton.language as tl
from torch import nn

REQUESTS = 4
MAX_LEN = 90
HEADS = 2
HEAD_DIM = 32
WINDOW_LEFT = 47


class Model(nn.Module):
    """One decoding step over a token pool, for a layer with a sliding window."""

    def __init__(self, window_left):
        super().__init__()
        self.window_left = window_left

    def forward(self, q, k_pool, v_pool, token_table, seq_lens):
        k, v = k_pool[token_table.long()].float(), v_pool[token_table.long()].float()
        distance = seq_lens[:, None] - 1 - torch.arange(token_table.shape[1], device=q.device)
        visible = (distance >= 0) & (distance <= self.window_left)
        scores = torch.einsum("bhd,bnhd->bhn", q.float(), k) * q.shape[-1] ** -0.5
        weights = scores.masked_fill(~visible[:, None], float("-inf")).softmax(-1)
        return torch.einsum("bhn,bnhd->bhd", weights, v).to(q.dtype)


@triton.jit
def build_indices_kernel(table_ptr, first_ptr, indptr_ptr, indices_ptr, stride_table, BLOCK: tl.constexpr):
    request = tl.program_id(0)
    begin = tl.load(indptr_ptr + request)
    count = tl.load(indptr_ptr + request + 1) - begin
    source = table_ptr + request * stride_table + tl.load(first_ptr + request)
    for start in range(0, count, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        slots = tl.load(source + offsets, mask=offsets < count)
        tl.store(indices_ptr + begin + offsets, slots, mask=offsets < count)


@triton.jit
def decode_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    indptr_ptr,
    indices_ptr,
    out_ptr,
    stride_qb,
    stride_slot,
    sm_scale,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
):
    request = tl.program_id(0)
    dims = tl.program_id(1) * D + tl.arange(0, D)
    begin = tl.load(indptr_ptr + request)
    end = tl.load(indptr_ptr + request + 1)
    q = tl.load(q_ptr + request * stride_qb + dims).to(tl.float32)
    best = float("-inf")
    total = 0.0
    acc = tl.zeros([D], tl.float32)
    for start in range(begin, end, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        live = offsets < end
        slots = tl.load(indices_ptr + offsets, mask=live, other=0)
        kv_offsets = slots[:, None] * stride_slot + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=live[:, None], other=0.0).to(tl.float32)
        v = tl.load(v_ptr + kv_offsets, mask=live[:, None], other=0.0).to(tl.float32)
        scores = tl.where(live, tl.sum(q[None, :] * k, 1) * sm_scale, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 0))
        p = tl.exp(scores - new_best)
        rescale = tl.exp(best - new_best)
        acc = acc * rescale + tl.sum(p[:, None] * v, 0)
        total = total * rescale + tl.sum(p, 0)
        best = new_best
    tl.store(out_ptr + request * stride_qb + dims, (acc / total).to(out_ptr.dtype.element_ty))


class ModelNew(nn.Module):
    def __init__(self, window_left):
        super().__init__()
        self.window_left = window_left

    def plan(self, token_table, seq_lens):
        requests = len(seq_lens)
        kv_lens = seq_lens.clamp(max=self.window_left)
        first = seq_lens - kv_lens
        indptr = seq_lens.new_zeros(requests + 1)
        indptr[1:] = kv_lens.cumsum(0)
        indices = token_table.new_empty(int(indptr[-1]))
        build_indices_kernel[(requests,)](token_table, first, indptr, indices, token_table.stride(0), BLOCK=64)
        return indptr, indices

    def forward(self, q, k_pool, v_pool, token_table, seq_lens):
        q, k_pool, v_pool = q.contiguous(), k_pool.contiguous(), v_pool.contiguous()
        requests, heads, dim = q.shape
        indptr, indices = self.plan(token_table, seq_lens)
        out = torch.empty_like(q)
        decode_kernel[(requests, heads)](
            q, k_pool, v_pool, indptr, indices, out, q.stride(0), k_pool.stride(0), dim**-0.5, D=dim, BLOCK=32
        )
        return out


def get_inputs():
    q = torch.randn(REQUESTS, HEADS, HEAD_DIM).half()
    k_pool, v_pool = (torch.randn(REQUESTS * MAX_LEN, HEADS, HEAD_DIM).half() for _ in range(2))
    token_table = torch.randperm(REQUESTS * MAX_LEN).int().view(REQUESTS, MAX_LEN)
    return [q, k_pool, v_pool, token_table, torch.linspace(MAX_LEN // 5, MAX_LEN, REQUESTS).int()]


def get_init_inputs():
    return [WINDOW_LEFT]
