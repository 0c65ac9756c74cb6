"""The tape's adjoints, and the interpreter's memory of what each call of the language comes to."""

import numpy as np
import pytest
import torch

from kernelscope.engine import checking
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.loading import user_files
from kernelscope.engine.localisation.inspection import program_values
from kernelscope.engine.tracing.adjoints import sweep
from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.subject import Subject
from kernelscope.schema.case import Case

KERNEL = """
@triton.jit
def kernel(x_ptr, y_ptr):
    rows = tl.arange(0, 16)
    at = rows[:, None] * 16 + rows[None, :]
    x = tl.load(x_ptr + at)
    tl.store(y_ptr + at, {})
def launch(x):
    kernel[(1,)](x, y := torch.empty_like(x))
    return y
"""
OPS = {
    "tl.exp(x) / (2 + tl.sin(x)) - tl.sqrt(tl.abs(x))": "x.exp() / (2 + x.sin()) - x.abs().sqrt()",
    "tl.dot(x, x.T, input_precision='ieee')": "x @ x.T",
    "x - tl.max(x, 1)[:, None] + tl.sum(x * x, 0)[None, :]": "x - x.amax(1, True) + (x * x).sum(0)",
    "tl.cumsum(x, 1) * tl.cumsum(x, 0, reverse=True)": "x.cumsum(1) * x.flip(0).cumsum(0).flip(0)",
    "tl.where(x > 0, tl.erf(x), tl.maximum(x, -0.5))": "torch.where(x > 0, x.erf(), x.clamp_min(-0.5))",
    "tl.split(tl.join(x * x, x).permute(1, 0, 2))[0]": "(x * x).T",
    "tl.extra.cuda.libdevice.tanh(x) * tl.sigmoid(x)": "x.tanh() * x.sigmoid()",
}


@pytest.mark.slow
@pytest.mark.parametrize("code", OPS)
def test_a_kernels_adjoints_are_the_references(model, code):
    path = model(f"return {OPS[code]} * 1", "return launch(x * 1)", "torch.randn(16, 16)", more=KERNEL.format(code))
    user_files.forget()
    with checking.engine_scope(case := Case(path)):
        subject = Subject(checking.prepare(case, Monitor()), Monitor())
        subject.survey(10)
        tapes = subject.traced(Probes(subject.sources)), subject.traced_reference()
    for index in np.random.default_rng(0).integers(16, size=(4, 2)).tolist():
        (own,), (theirs,) = (sweep(each, each.outputs["out"], [tuple(index)]).initial.values() or [0] for each in tapes)
        np.testing.assert_allclose(own, theirs, rtol=1e-4, atol=1e-9)


def test_a_remembered_call_follows_its_values_types_and_constants(source, scope, device):
    text = """
    @triton.jit
    def kernel(x_ptr, y_ptr, SHIFT: tl.constexpr):
        at = tl.arange(0, 4)
        x = tl.load(x_ptr + at, at < 3, SHIFT)
        for turn in range(2):
            x = x * x + x * (x + SHIFT) + turn.to(x.dtype)
        tl.store(y_ptr + at, x)
    """
    kernel = user_files.UserFiles(path := source(text)).module(path).kernel
    for dtype in (torch.int32, torch.float32, torch.int8) * 2:
        for shift in (1, 2, 0):
            x = torch.randint(3, (4,)).to(device, dtype)
            kernel[(1,)](x, y := torch.empty_like(x), shift)
            x[3] = shift
            for turn in range(2):
                x = x * x + x * (x + shift) + turn
            assert torch.equal(y, x)
    user_files.forget()


@pytest.mark.slow
def test_a_programs_values_are_those_of_its_element_in_its_dtype_and_in_float64(planted):
    path, line = planted("tl.sum(x) / width", "(tl.sum(x) / width).to(tl.bfloat16)")
    user_files.forget()
    with checking.engine_scope(case := Case(path)):
        plan = checking.prepare(case, Monitor())
        values = program_values(plan, Monitor(), "out", (6, 40), (4, 7), None)
        row = Subject(plan, Monitor()).call.inputs["x"][4].double().cpu()
    (mean,) = values.at(path, 0)[line]
    assert (values.program, values.launches, mean.name, mean.dtype) == ((4,), ("forward_kernel",), "mean", "bf16")
    assert mean.exact.numpy().item() == pytest.approx(row.mean().item(), rel=1e-12)
    assert mean.real.numpy().item() == row.mean().bfloat16().item()
    assert [(each.location.line, round(each.share)) for each in values.shares] == [(line, 1)]
