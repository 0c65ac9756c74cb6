"""Split-KV decode attention for a sliding-window layer."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (30, 150, 44, 97)
HEADS = 3
HEAD_DIM = 32
WINDOW = 48
SPLITS = 4


class Model(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v, seq_lens):
        pos = torch.arange(k.shape[2], device=q.device)
        live = (pos < seq_lens[:, None]) & (pos >= seq_lens[:, None] - self.window)
        scores = torch.einsum("bhd,bhnd->bhn", q.float(), k.float()) * q.shape[-1] ** -0.5
        probs = scores.masked_fill(~live[:, None], float("-inf")).softmax(-1)
        return torch.einsum("bhn,bhnd->bhd", probs, v.float()).to(q.dtype)


@triton.jit
def split_kernel(Q, K, V, SeqLens, Part, Lse, stride_kh, scale, window, D: tl.constexpr, BN: tl.constexpr):
    b, split = tl.program_id(0), tl.program_id(2)
    row = b * tl.num_programs(1) + tl.program_id(1)
    n_splits = tl.num_programs(2)
    seq_len = tl.load(SeqLens + b)
    first = tl.maximum(seq_len - window, 0)
    per_split = tl.cdiv(tl.cdiv(seq_len - first, n_splits), BN) * BN
    begin = first + split * per_split
    end = tl.minimum(begin + per_split, seq_len)
    if end > begin:
        dims = tl.arange(0, D)
        q = tl.load(Q + row * D + dims).to(tl.float32)
        e_max = float("-inf")
        e_sum = 0.0
        acc = tl.zeros([D], tl.float32)
        for start in range(begin, end, BN):
            pos = start + tl.arange(0, BN)
            offs = row * stride_kh + pos[:, None] * D + dims[None, :]
            k = tl.load(K + offs, mask=pos[:, None] < end, other=0.0).to(tl.float32)
            v = tl.load(V + offs, mask=pos[:, None] < end, other=0.0).to(tl.float32)
            s = tl.where(pos < end, tl.sum(q[None, :] * k, 1) * scale, float("-inf"))
            new_max = tl.maximum(tl.max(s, 0), e_max)
            shrink = tl.exp(e_max - new_max)
            p = tl.exp(s - new_max)
            acc = acc * shrink + tl.sum(p[:, None] * v, 0)
            e_sum = e_sum * shrink + tl.sum(p, 0)
            e_max = new_max
        tl.store(Part + (row * n_splits + split) * D + dims, acc / e_sum)
        tl.store(Lse + row * n_splits + split, e_max + tl.log(e_sum))


@triton.jit
def reduce_kernel(Part, Lse, SeqLens, Out, N_SPLITS: tl.constexpr, D: tl.constexpr, BN: tl.constexpr):
    b = tl.program_id(0)
    row = b * tl.num_programs(1) + tl.program_id(1)
    n_keys = tl.load(SeqLens + b)
    chunk = tl.cdiv(tl.cdiv(n_keys, N_SPLITS), BN) * BN
    splits = tl.arange(0, N_SPLITS)
    dims = tl.arange(0, D)
    live = splits * chunk < n_keys
    lse = tl.load(Lse + row * N_SPLITS + splits, mask=live, other=float("-inf"))
    part = tl.load(Part + (row * N_SPLITS + splits[:, None]) * D + dims[None, :], mask=live[:, None], other=0.0)
    weight = tl.exp(lse - tl.max(lse, 0))
    out = tl.sum(part * weight[:, None], 0) / tl.sum(weight, 0)
    tl.store(Out + row * D + dims, out.to(Out.dtype.element_ty))


class ModelNew(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v, seq_lens):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch, heads, dim = q.shape
        part = torch.empty(batch, heads, SPLITS, dim, dtype=torch.float32, device=q.device)
        lse = torch.empty(batch, heads, SPLITS, dtype=torch.float32, device=q.device)
        out = torch.empty_like(q)
        split_kernel[(batch, heads, SPLITS)](
            q, k, v, seq_lens, part, lse, k.stride(1), dim**-0.5, self.window, D=dim, BN=16
        )
        reduce_kernel[(batch, heads)](part, lse, seq_lens, out, N_SPLITS=SPLITS, D=dim, BN=16)
        return out


def get_inputs():
    q = torch.randn(len(SEQ_LENS), HEADS, HEAD_DIM).half()
    k, v = (torch.randn(len(SEQ_LENS), HEADS, max(SEQ_LENS), HEAD_DIM).half() for _ in range(2))
    return [q, k, v, torch.tensor(SEQ_LENS, dtype=torch.int32)]


def get_init_inputs():
    return [WINDOW]
