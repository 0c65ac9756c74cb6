import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 3
PATCHES = 36
DIM = 40


class Model(nn.Module):
    """Full attention between the patches of an image, with tokens before heads."""

    def forward(self, qkv):
        q, k, v = qkv.permute(1, 2, 0, 3)
        return nn.functional.scaled_dot_product_attention(q, k, v).transpose(0, 1)


@triton.jit
def patch_kernel(qkv_ptr, out_ptr, tokens, heads, scale, BLOCK: tl.constexpr, D: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    feats = tl.program_id(1) * D + tl.arange(0, D)[None, :]
    width = heads * D
    row_ok = rows[:, None] < tokens
    q = tl.load(qkv_ptr + rows[:, None] * 3 * width + feats, mask=row_ok, other=0.0)
    q = q * (scale * 1.44269504)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, tokens, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        token_ptrs = qkv_ptr + cols[:, None] * 3 * width + feats
        k = tl.load(token_ptrs + width, mask=cols[:, None] < tokens, other=0.0)
        v = tl.load(token_ptrs + 2 * width, mask=cols[:, None] < tokens, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        scores = tl.where(cols[None, :] < tokens, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp2(scores - new_top[:, None])
        decay = tl.exp2(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p, v, input_precision="ieee")
        top = new_top
    tl.store(out_ptr + rows[:, None] * width + feats, acc / total[:, None], mask=row_ok)


class ModelNew(nn.Module):
    def forward(self, qkv):
        tokens, _, heads, dim = qkv.shape
        size = max(16, triton.next_power_of_2(dim))
        qkv = nn.functional.pad(qkv, (0, size - dim)).contiguous()
        scale = qkv.shape[-1] ** -0.5
        out = qkv.new_empty(tokens, heads, size)
        patch_kernel[(triton.cdiv(tokens, 16), heads)](qkv, out, tokens, heads, scale, BLOCK=16, D=size)
        return out[..., :dim]


def get_inputs():
    return [torch.randn(PATCHES, 3, HEADS, DIM)]


def get_init_inputs():
    return []
