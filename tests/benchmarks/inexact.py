"""Quantised, routed and random kernels over many seeds: right ones must pass, and faulty ones fail.

Usage: inexact.py [--seeds N] [--processes N] [--false-alarms N] [NAME ...]. PyTorch's fp8 product needs a GPU.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
from torch.nn import functional as F

import kernelscope

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
OPS = {
    "fp8_block_matmul": "stale_block_scale",
    "int4_matmul": "swapped_nibbles",
    "per_token_quant": "truncating_quant",
    "topk_routing": "repeated_expert",
    "dropout": "repeated_mask",
}


def normal(*shape):
    return torch.randn(shape, device=DEVICE).bfloat16()


def to_fp8(values):
    scales = values.float().abs().amax(1, keepdim=True) / 448
    return (values / scales).to(torch.float8_e4m3fn), scales


def scaled_mm(a, a_scales, b, b_scales, faulty=False):
    b_scales = b_scales.roll(1, 0) if faulty else b_scales
    return torch._scaled_mm(a, b.T, a_scales, b_scales.T.contiguous(), out_dtype=torch.bfloat16)


def dequantised_product(faulty):
    def reference(a, a_scales, b, b_scales):
        return ((a.float() * a_scales) @ (b.float() * b_scales).T).bfloat16()

    return reference, partial(scaled_mm, faulty=faulty), (*to_fp8(normal(256, 1024)), *to_fp8(normal(512, 1024))), {}


def unquantised_product(faulty):
    def candidate(x, w):
        return scaled_mm(*to_fp8(x), *to_fp8(w), faulty)

    return F.linear, candidate, (normal(256, 1024), normal(512, 1024)), {"precision": "fp8"}


def top_k(faulty):
    def reference(x):
        return tuple(each[:, :50] for each in x.sort(descending=True, stable=True))

    def candidate(x):
        values, indices = x.topk(51 if faulty else 50)
        return values[:, :50], torch.cat([indices[:, :49], indices[:, -1:]], 1)

    return reference, candidate, (normal(64, 32000),), {}


def own_dropout(dtype):
    def candidate(x):
        return (x.float() * (torch.rand(x.shape[::-1], device=x.device).T > 0.1) / 0.9).to(x.dtype)

    return partial(F.dropout, p=0.1), candidate, (normal(16, 128).to(dtype),), {}


def own_sampling():
    def candidate(logits):
        return (logits.softmax(-1).cumsum(-1) < torch.rand_like(logits[:, :1])).sum(-1, keepdim=True).clamp_max(19)

    return lambda logits: torch.multinomial(logits.softmax(-1), 1), candidate, (normal(1024, 20).float() * 2,), {}


CALLS = {"topk": top_k, "_scaled_mm": dequantised_product, "_scaled_mm, unquantised": unquantised_product}
RANDOM = partial(own_dropout, torch.float32), partial(own_dropout, torch.bfloat16), own_sampling


def judged(item):
    name, faulty, seed = item
    torch.manual_seed(seed)
    if name in OPS:
        dtype = ("bf16", "fp16", "fp32")[seed % 3]
        report = kernelscope.check(OPS[name] if faulty else name, seed=seed, dtype=dtype, explain=0)
    else:
        reference, candidate, inputs, options = CALLS[name](faulty) if name in CALLS else RANDOM[seed % len(RANDOM)]()
        report = kernelscope.check(reference, candidate, *inputs, seed=seed, explain=0, **options)
    if report.verdict != ("fail" if faulty else "pass"):
        print(f"{name}, {'faulty' if faulty else 'right'}, seed {seed}: {report.verdict}. {report.summary}", flush=True)
    return name, faulty, report.verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--false-alarms", type=int, default=0, help="check only so many right random kernels")
    options = parser.parse_intermixed_args()
    names = options.names or [name for name in (*OPS, *CALLS) if DEVICE == "cuda" or "_scaled_mm" not in name]
    items = [(name, faulty, seed) for name in names for faulty in (False, True) for seed in range(options.seeds)]
    items = [("random", False, seed) for seed in range(options.false_alarms)] or items
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        counts = Counter(pool.map(judged, items, chunksize=5))
    for (name, faulty, verdict), count in counts.items():
        print(f"{name}, {'faulty' if faulty else 'right'}: {count} {verdict}")


if __name__ == "__main__":
    main()
