"""Compiles our Triton kernels for an H100 and prints their names. It launches none, so it needs no GPU."""

from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from kernelscope.engine.compare import fused
from kernelscope.engine.compare.picture_pass import fused_picture
from kernelscope.engine.compare.size_pass import fused_sizes
from kernelscope.engine.loading.built_in import catalog
from kernelscope.engine.loading.case_inputs import prepare_inputs
from kernelscope.engine.loading.plan import plan_case
from kernelscope.engine.loading.targets import load
from kernelscope.schema.case import Case
from kernelscope.schema.machine import Device, Machine
from kernelscope.schema.rules import Limit

MACHINE = Machine((Device("cpu", "CPU", 0),), {}, {})
H100 = SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32), get_current_device=int, get_current_stream=int
)
launch = JITFunction.run


def only_compile(kernel, *arguments, **named):
    on_gpu = {"ON_GPU": True} if "ON_GPU" in named else {}
    assert launch(kernel, *arguments, **named | on_gpu | {"warmup": True}).asm["cubin"]
    print(kernel.fn.__name__)


def call(name, preset, candidate):
    plan = plan_case(loaded := load(Case(name)), Case(name, preset))
    code, inputs = loaded.code(candidate), prepare_inputs(plan).arguments.inputs.values()
    if hasattr(code, "step"):
        code.step(0, code.start(*inputs), *inputs)
    else:
        code(*inputs)


def compare(expected, actual, limit):
    """What the comparison reads back is left over in memory, so its metrics are not made."""
    tensors = [torch.zeros(256, 256, dtype=each) for each in (expected, actual, torch.float32)]
    with patch.object(fused, "metrics_from"), patch("torch.empty", torch.ones):
        fused.compare_fused(*tensors[:2], limit, tensors[2], quick_from=0)
    fused_sizes(tensors[0].double().view(-1), 8)
    fused_picture(tensors, limit, "ratio", ((0, 256), (0, 256)), [2, 2])


triton.runtime.driver.set_active(H100)
with (
    patch.object(JITFunction, "run", only_compile),
    patch("kernelscope.kernels.checks.fetch_later", lambda values: values.zero_),  # No kernel has written them.
    patch("kernelscope.engine.backends.machine.describe", lambda: MACHINE),
):
    for op in catalog().ops:
        for candidate in {"triton", "fixed"} & {*op.candidates}:
            call(op.name, "small", candidate)
    from kernelscope.kernels.linear import linear

    linear(*torch.zeros(2, 256, 64, dtype=torch.bfloat16))
    compare(torch.float64, torch.bfloat16, Limit(noise=8))
    compare(torch.float32, torch.float32, Limit(1e-3, 1e-3))
