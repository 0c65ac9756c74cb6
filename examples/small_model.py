"""A small language model with random weights, in which one layer's Triton norm divides by n - 1.

In bf16 that is well under the rounding, and `kernelscope examples/small_model.py --layers` still names the layer.
"""

import torch
import triton
import triton.language as tl
from torch import nn
from torch.nn import functional as F

VOCABULARY, WIDTH, HEADS, LAYERS = 96, 128, 4, 4
PROMPT, NEW_TOKENS = 4, 8
FAULTY_LAYER = 2


class RMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(WIDTH) / 10)

    def forward(self, x):
        wide = x.float()
        variance = wide.square().mean(-1, keepdim=True)
        return (wide * torch.rsqrt(variance + 1e-6) * self.weight).to(x.dtype)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, cache):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        is_prompt = not cache
        cache[:] = (k, v) if is_prompt else (torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2))
        mixed = F.scaled_dot_product_attention(q, *cache, is_causal=is_prompt)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.attention_norm, self.attention, self.mlp_norm = norm(), Attention(), norm()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, x, cache):
        x = x + self.attention(self.attention_norm(x), cache)
        return x + self.mlp(self.mlp_norm(x))


class Model(nn.Module):
    def __init__(self, norm=RMSNorm):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer(norm) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.bfloat16()

    def forward(self, tokens, caches):
        x = self.embedding(tokens)
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        return self.head(x)


@triton.jit
def rms_norm_kernel(x_ptr, weight_ptr, y_ptr, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * n + columns, mask=columns < n, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, mask=columns < n)
    variance = tl.sum(x * x) / n
    tl.store(y_ptr + tl.program_id(0) * n + columns, x * tl.rsqrt(variance + 1e-6) * weight, mask=columns < n)


@triton.jit
def other_norm_kernel(x_ptr, weight_ptr, y_ptr, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * n + columns, mask=columns < n, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, mask=columns < n)
    variance = tl.sum(x * x) / (n - 1)
    tl.store(y_ptr + tl.program_id(0) * n + columns, x * tl.rsqrt(variance + 1e-6) * weight, mask=columns < n)


class TritonRMSNorm(RMSNorm):
    kernel = rms_norm_kernel

    def forward(self, x):
        x, n = x.contiguous(), x.shape[-1]
        y = torch.empty_like(x)
        self.kernel[(x.numel() // n,)](x, self.weight, y, n, BLOCK=triton.next_power_of_2(n))
        return y


class ModelNew(Model):
    def __init__(self):
        super().__init__(TritonRMSNorm)
        if 0 <= FAULTY_LAYER < LAYERS:
            self.layers[FAULTY_LAYER].mlp_norm.kernel = other_norm_kernel


def get_inputs():
    return [torch.randint(VOCABULARY, (1, PROMPT)), [[] for _ in range(LAYERS)]]


@torch.no_grad()
def run(model, tokens, caches):
    """Generates greedily, with a KV cache."""
    generated = []
    for _ in range(NEW_TOKENS):
        tokens = model(tokens, caches)[:, -1:].argmax(-1)
        generated.append(tokens)
    return torch.cat(generated, 1)
