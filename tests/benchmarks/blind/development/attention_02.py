import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LEN = 72
Q_HEADS = 4
KV_HEADS = 2
HEAD_DIM = 32
SOFTCAP = 30.0


class Model(nn.Module):
    """Causal grouped-query attention with capped logits."""

    def __init__(self, softcap):
        super().__init__()
        self.softcap = softcap

    def forward(self, q, k, v):
        group = q.shape[1] // k.shape[1]
        k, v = (t.float().repeat_interleave(group, 1) for t in (k, v))
        scores = torch.einsum("mhd,nhd->hmn", q.float(), k) * q.shape[-1] ** -0.5
        scores = self.softcap * torch.tanh(scores / self.softcap)
        future = torch.ones_like(scores[0], dtype=torch.bool).triu(1)
        weights = scores.masked_fill(future, float("-inf")).softmax(-1)
        return torch.einsum("hmn,nhd->mhd", weights, v).to(q.dtype)


@triton.jit
def cap_logits(scores, cap):
    x = scores / cap
    up = tl.exp(x)
    down = tl.exp(-x)
    return cap * (up - down) / (up + down)


@triton.jit
def prefill_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    stride_qt,
    stride_qh,
    stride_kt,
    stride_kh,
    seq_len,
    sm_scale,
    softcap,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
):
    tile = tl.program_id(0)
    head = tl.program_id(1)
    kv_head = head // GROUP
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q_offsets = rows[:, None] * stride_qt + head * stride_qh + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < seq_len, other=0.0)

    running_max = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, tl.minimum((tile + 1) * BLOCK, seq_len), BLOCK):
        cols = start + tl.arange(0, BLOCK)
        kv_offsets = cols[:, None] * stride_kt + kv_head * stride_kh + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=cols[:, None] < seq_len, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=cols[:, None] < seq_len, other=0.0)
        scores = sm_scale * tl.dot(q, tl.trans(k))
        scores = cap_logits(scores, softcap)
        scores = tl.where(cols[None, :] <= rows[:, None], scores, float("-inf"))
        new_max = tl.maximum(running_max, tl.max(scores, 1))
        p = tl.exp(scores - new_max[:, None])
        rescale = tl.exp(running_max - new_max)
        total = total * rescale + tl.sum(p, 1)
        acc = acc * rescale[:, None] + tl.dot(p.to(v.dtype), v)
        running_max = new_max
    out = acc / total[:, None]
    tl.store(out_ptr + q_offsets, out.to(out_ptr.dtype.element_ty), mask=rows[:, None] < seq_len)


class ModelNew(nn.Module):
    def __init__(self, softcap):
        super().__init__()
        self.softcap = softcap

    def forward(self, q, k, v):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        seq_len, heads, dim = q.shape
        out = torch.empty_like(q)
        prefill_kernel[(triton.cdiv(seq_len, 32), heads)](
            q,
            k,
            v,
            out,
            q.stride(0),
            q.stride(1),
            k.stride(0),
            k.stride(1),
            seq_len,
            dim**-0.5,
            self.softcap,
            GROUP=heads // k.shape[1],
            D=dim,
            BLOCK=32,
        )
        return out


def get_inputs():
    q = torch.randn(SEQ_LEN, Q_HEADS, HEAD_DIM)
    k = torch.randn(SEQ_LEN, KV_HEADS, HEAD_DIM)
    v = torch.randn(SEQ_LEN, KV_HEADS, HEAD_DIM)
    q[::9, :, 3] *= 120
    k[::7, :, 3] *= 120
    return [q.bfloat16(), k.bfloat16(), v.bfloat16()]


def get_init_inputs():
    return [SOFTCAP]
