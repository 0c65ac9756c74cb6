"""Compiles kernels in float64 for an H100, and prints for each run what its code holds. It needs no GPU."""

import json
import re
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.language.extra import libdevice
from triton.runtime.jit import JITFunction

from kernelscope.engine.backends.shadow_launch import NoFloat64, Roundings
from kernelscope.engine.backends.triton.float64.compiled import launch

H100 = SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32), get_current_device=int, get_current_stream=int
)


@triton.jit
def softmax(scores, axis: tl.constexpr = 1):
    weights = tl.exp(scores - tl.max(scores, axis)[:, None])
    return weights / tl.sum(weights, axis)[:, None]


@triton.jit
def varied(x_ptr, quantised_ptr, y_ptr, peak_ptr, scale, steps):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    x, quantised = tl.load(x_ptr + at), tl.load(quantised_ptr + at)
    tl.static_assert(x.dtype == tl.bfloat16)
    total = tl.zeros((32, 32), tl.float32)
    for _ in range(steps):
        total = tl.dot(softmax(total * scale).to(x.dtype), x, total)
    total += tl.dot(quantised, quantised) + tl.dot(total, total)
    total = tl.div_rn(libdevice.tanh(total), tl.sqrt_rn(libdevice.fast_expf(total))) + libdevice.pow(total, scale)
    tl.store(quantised_ptr + at, tl.clamp(total, -448.0, 448.0).to(tl.float8e4nv))
    tl.store(y_ptr + at, tl.cumsum(total, 1) + libdevice.float2int_rn(total) + tl.argmax(x, 1)[:, None] / 3)
    tl.atomic_max(peak_ptr, tl.max(total))
    tl.atomic_add(y_ptr + at, x * 0.1)


@triton.jit
def reads_bits(x_ptr, quantised_ptr, y_ptr, peak_ptr, scale, steps):
    tl.store(y_ptr, tl.load(x_ptr).to(tl.int16, bitcast=True))


def only_compile(kernel, *arguments, **named):
    return JITFunction.run(kernel, *arguments, **named, grid=(1,), warmup=True)


def described(kernel, roundings):
    x = torch.zeros(32, 32, dtype=torch.bfloat16)
    arguments = x, x.to(torch.float8_e4m3fn), x.clone(), torch.zeros(1), 0.5, 3
    if roundings is None:
        compiled, lines = only_compile(kernel, *arguments), {}
    else:
        shadows = SimpleNamespace(
            roundings=roundings, lines=(lines := {}), launching=lambda given: nullcontext([t.double() for t in given])
        )
        try:
            compiled = launch(only_compile, shadows, kernel, *arguments)
        except NoFloat64 as reason:
            return str(reason)
    return {
        "pointers": sorted(set(re.findall(r"ptr<(\w+)>", compiled.asm["ttir"]))),
        "scale": compiled.src.signature["scale"],
        "bf16": "xbf16>" in compiled.asm["ttir"],
        "lines": {line: name for (_, line), name in lines.items()},
    }


triton.runtime.driver.set_active(H100)
RUNS = {"exact": Roundings(), "operands": Roundings(operands=True), "everything": Roundings(everything=True)}
found = {name: described(varied, roundings) for name, roundings in (RUNS | {"real": None}).items()}
print(json.dumps(found | {"bits": described(reads_bits, Roundings())}))
