"""Attention of newly accepted tokens over their requests' entries in a token pool."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (41, 17, 70)
NEW_LENS = (3, 1, 5)
HEADS = 2
HEAD_DIM = 32
POOL_SIZE = 256


class Model(nn.Module):
    def forward(self, q, k, v, k_pool, v_pool, req_to_token, seq_lens, qo_indptr):
        outs = []
        for b, n in enumerate(seq_lens.tolist()):
            lo, hi = int(qo_indptr[b]), int(qo_indptr[b + 1])
            cached = req_to_token[b, : n - (hi - lo)].long()
            keys = torch.cat([k_pool[cached], k[lo:hi]]).float()
            values = torch.cat([v_pool[cached], v[lo:hi]]).float()
            scores = torch.einsum("qhd,nhd->hqn", q[lo:hi].float(), keys) * q.shape[-1] ** -0.5
            future = torch.ones(hi - lo, n, dtype=torch.bool, device=q.device).triu(len(cached) + 1)
            outs.append(torch.einsum("hqn,nhd->qhd", scores.masked_fill(future, float("-inf")).softmax(-1), values))
        return torch.cat(outs).to(q.dtype)


@triton.jit
def flatten_indices_kernel(ReqToToken, Indptr, Indices, stride_req, BLOCK: tl.constexpr):
    b = tl.program_id(0)
    begin = tl.load(Indptr + b)
    count = tl.load(Indptr + b + 1) - begin
    for start in range(0, count, BLOCK):
        offs = start + tl.arange(0, BLOCK)
        slots = tl.load(ReqToToken + b * stride_req + offs, mask=offs < count)
        tl.store(Indices + begin + offs, slots, mask=offs < count)


@triton.jit
def pool_extend_kernel(
    Q,
    K,
    V,
    KPool,
    VPool,
    QoIndptr,
    KvIndptr,
    KvIndices,
    Out,
    scale,
    stride_t,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    b, h = tl.program_id(0), tl.program_id(1)
    q_begin = tl.load(QoIndptr + b)
    n_new = tl.load(QoIndptr + b + 1) - q_begin
    kv_begin = tl.load(KvIndptr + b)
    n_cached = tl.load(KvIndptr + b + 1) - kv_begin
    rows = tl.arange(0, BM)
    dims = h * D + tl.arange(0, D)
    new_offs = (q_begin + rows[:, None]) * stride_t + dims[None, :]
    row_ok = rows[:, None] < n_new
    q = tl.load(Q + new_offs, mask=row_ok, other=0.0)
    k_new = tl.load(K + new_offs, mask=row_ok, other=0.0)
    v_new = tl.load(V + new_offs, mask=row_ok, other=0.0)
    s_new = tl.where(rows[:, None] >= rows[None, :], tl.dot(q, tl.trans(k_new)) * scale, float("-inf"))
    m = tl.max(s_new, 1)
    p_new = tl.exp(s_new - m[:, None])
    denom = tl.sum(p_new, 1)
    acc = tl.dot(p_new.to(v_new.dtype), v_new)
    for start in range(0, n_cached, BN):
        cols = start + tl.arange(0, BN)
        live = cols < n_cached
        slots = tl.load(KvIndices + kv_begin + cols, mask=live, other=0).to(tl.int64)
        k = tl.load(KPool + slots[None, :] * stride_t + dims[:, None], mask=live[None, :], other=0.0)
        v = tl.load(VPool + slots[:, None] * stride_t + dims[None, :], mask=live[:, None], other=0.0)
        s = tl.where(live[None, :], tl.dot(q, k) * scale, float("-inf"))
        m_next = tl.maximum(m, tl.max(s, 1))
        alpha = tl.exp(m - m_next)
        p = tl.exp(s - m_next[:, None])
        denom = denom * alpha + tl.sum(p, 1)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        m = m_next
    tl.store(Out + new_offs, (acc / denom[:, None]).to(Out.dtype.element_ty), mask=row_ok)


def build_indices(req_to_token, lens):
    indptr = F.pad(lens.cumsum(0), (1, 0)).int()
    indices = torch.empty(int(indptr[-1]), dtype=torch.int32, device=lens.device)
    flatten_indices_kernel[(len(lens),)](req_to_token, indptr, indices, req_to_token.stride(0), BLOCK=64)
    return indptr, indices


class ModelNew(nn.Module):
    def forward(self, q, k, v, k_pool, v_pool, req_to_token, seq_lens, qo_indptr):
        tensors = [t.contiguous() for t in (q, k, v, k_pool, v_pool)]
        _, heads, dim = q.shape
        kv_indptr, kv_indices = build_indices(req_to_token, seq_lens)
        block_m = max(16, triton.next_power_of_2(int(qo_indptr.diff().max())))
        out = torch.empty_like(tensors[0])
        pool_extend_kernel[(len(seq_lens), heads)](
            *tensors, qo_indptr, kv_indptr, kv_indices, out, dim**-0.5, heads * dim, D=dim, BM=block_m, BN=32
        )
        return out


def get_inputs():
    batch, width = len(SEQ_LENS), max(SEQ_LENS)
    q, k, v = (torch.randn(sum(NEW_LENS), HEADS, HEAD_DIM).bfloat16() for _ in range(3))
    k_pool, v_pool = (torch.randn(POOL_SIZE, HEADS, HEAD_DIM).bfloat16() for _ in range(2))
    table = torch.randperm(POOL_SIZE)[: batch * width].view(batch, width)
    slots = torch.cat([table[b, n - m : n] for b, (n, m) in enumerate(zip(SEQ_LENS, NEW_LENS, strict=True))])
    k_pool[slots], v_pool[slots] = k, v
    indptr = torch.tensor([0, *NEW_LENS]).cumsum(0).int()
    return [q, k, v, k_pool, v_pool, table.int(), torch.tensor(SEQ_LENS, dtype=torch.int32), indptr]


def get_init_inputs():
    return []
