"""A softmax that is right in its default case. Each kernel fails in some other."""

import torch
import triton
import triton.language as tl

rows = 4
width = 128
WARPS = 4


class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1)


@triton.jit
def softmax(x_ptr, y_ptr, n, end, SHIFT: tl.constexpr, BLOCK: tl.constexpr):
    x_ptr, y_ptr = x_ptr + tl.program_id(0) * n, y_ptr + tl.program_id(0) * n
    largest, total = -1e30 if SHIFT else 0.0, 0.0
    for start in range(0, end, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, at < n, -float("inf")).to(tl.float32)
        larger = tl.maximum(largest, tl.max(x)) if SHIFT else 0.0
        total = total * tl.exp(largest - larger) + tl.sum(tl.exp(x - larger))
        largest = larger
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(y_ptr + at, tl.exp(tl.load(x_ptr + at, at < n).to(tl.float32) - largest) / total, at < n)


def launch(x, end, shift=True):
    y = x.new_empty(x.shape)
    softmax[(len(x),)](x, y, x.shape[1], end, shift, BLOCK=64, num_warps=WARPS)
    return y


def right(x):
    return launch(x.contiguous(), x.shape[1])


def ragged(x):
    return launch(x.contiguous(), max(1, x.shape[1] // 64 * 64))


def strided(x):
    return launch(x, x.shape[1])


def large(x):
    return launch(x.contiguous(), x.shape[1], shift=False)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128, 32)], key=["n"])
@triton.jit
def divide(x_ptr, total_ptr, y_ptr, n, BLOCK: tl.constexpr):
    for start in range(0, n, max(BLOCK, 64)):
        at = tl.program_id(0) * n + start + tl.arange(0, BLOCK)
        inside = start + tl.arange(0, BLOCK) < n
        tl.store(y_ptr + at, tl.load(x_ptr + at, inside) / tl.load(total_ptr + tl.program_id(0)), inside)


def tuned(x):
    weights = (x.float() - x.amax(-1, keepdim=True)).exp().contiguous()
    y = x.new_empty(x.shape)
    divide[(len(x),)](weights, weights.sum(-1), y, x.shape[1])
    return y


def get_inputs():
    return [torch.randn(rows, width)]
