"""Measures in float64 how far a fault moves a kernel's results, with no part of Kernelscope's verdict.

The process renames every float dtype to float64 before it imports the libraries. It then runs a mutant and the
unchanged kernel on the inputs of the check, under one upstream gradient. The unchanged kernel is also held against our
reference, which shows a mistake in a wrapper.
"""

import os
from importlib import import_module
from importlib.machinery import SourceFileLoader
from unittest.mock import patch

import torch
import triton
import triton.language as tl
from catalog import DEVICE, gpu_or_emulation, load_ops
from triton.language.semantic import TritonSemantic
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

_NARROW = ("float32", "float16", "bfloat16")
_REFUSES_FP32 = "fla.ops.delta_rule.chunk"  # After the renaming, its assertion would refuse float64 too.


class Float64Worker:
    def __init__(self, settings):
        # Triton's cache does not know of the renaming, so no other build may share these entries.
        os.environ["TRITON_CACHE_DIR"] = os.path.join(triton.knobs.cache.dir, "renamed-to-float64")
        self._settings, self._unchanged = settings, {}
        import_module("torch._dynamo")  # It builds tables of the real dtypes.
        with gpu_or_emulation():
            pass  # The interpreter's self-test needs the real dtypes too.
        _widen_torch()
        _widen_triton()
        with _without_assertions(_REFUSES_FP32):
            self.ops = load_ops()
        torch.mm, torch.addmm = _without_out_dtype(torch.mm), _without_out_dtype(torch.addmm)

    def prepare(self, name):
        if name not in self._unchanged:
            self._unchanged[name] = self._results(name, self.ops[name].candidate)

    def run(self, name, is_mutant):
        other = self._results(name, self.ops[name].candidate if is_mutant else self.ops[name].reference)
        differences = {key: _difference(each, other[key]) for key, each in self._unchanged[name].items()}
        return {"difference": max(differences.values()), "differences": differences}

    def _results(self, name, function):
        op, seed = self.ops[name], self._settings.seed
        inputs = op.draw(seed, self._settings.tiny, DEVICE)
        inputs = {key: each.double() if each.is_floating_point() else each for key, each in inputs.items()}
        floats = [key for key, each in inputs.items() if each.is_floating_point() and key not in op.constants]
        leaves = {key: inputs[key].requires_grad_() for key in floats if op.backward}
        with gpu_or_emulation(), torch.enable_grad():
            outputs = function(**{key: each.clone() for key, each in inputs.items()})
            results = {f"out[{at}]": each.detach().clone() for at, each in enumerate(outputs)}
            if leaves:
                generator = torch.Generator().manual_seed(seed + 1)
                upstream = [torch.randn(each.shape, generator=generator).to(each) for each in outputs]
                edges = [torch.autograd.graph.get_gradient_edge(each) for each in (*outputs, *leaves.values())]
                gradients = torch.autograd.grad(edges[: len(outputs)], edges[len(outputs) :], upstream)
                results |= {f"{key}.grad": each for key, each in zip(leaves, gradients, strict=True)}
        return results


def _difference(expected, actual):
    """Returns the RMS of the difference over that of the expected values. A NaN or an infinity counts as 1."""
    return ((actual - expected).norm() / expected.norm().clamp_min(1e-300)).nan_to_num(1.0, 1.0).item()


def _without_assertions(module):
    get_code = SourceFileLoader.get_code

    def optimized(loader, name):
        if name != module:
            return get_code(loader, name)
        return compile(loader.get_data(loader.path), loader.path, "exec", optimize=1)

    return patch.object(SourceFileLoader, "get_code", optimized)


def _widen_torch():
    for name in (*_NARROW, "float", "half"):
        setattr(torch, name, torch.float64)
    torch.Tensor.float = torch.Tensor.half = torch.Tensor.bfloat16 = torch.Tensor.double
    torch.set_default_dtype(torch.float64)


def _without_out_dtype(matmul):
    return lambda *arguments, out_dtype=None, **named: matmul(*arguments, **named)


class _RealDtypes:
    """Stands for triton.language inside the interpreter, which must go on telling the dtypes apart."""

    def __getattr__(self, name):
        return getattr(tl.core if name in _NARROW else tl, name)

    def __setattr__(self, name, value):
        setattr(tl, name, value)

    def __eq__(self, other):
        return other is tl


def _widen_triton():
    for name in _NARROW:
        setattr(tl, name, tl.float64)
    to_tensor, dot, pack, run = TritonSemantic.to_tensor, TritonSemantic.dot, JITFunction._pack_args, JITFunction.run

    def wide_literal(semantic, x, *arguments, **named):
        if isinstance(value := getattr(x, "value", x), float):
            return semantic.scalar_constant(value, dtype=tl.float64)
        return to_tensor(semantic, x, *arguments, **named)

    def wide_dot(semantic, a, b, accumulator, precision, imprecise, dtype):
        a, b = semantic.cast(a, tl.float64), semantic.cast(b, tl.float64)
        return dot(semantic, a, b, accumulator, "ieee", imprecise, tl.float64)

    def wide_arguments(kernel, *arguments):
        options, signature, *rest = pack(kernel, *arguments)
        return options, {name: "fp64" if kind == "fp32" else kind for name, kind in signature.items()}, *rest

    def with_one_stage(kernel, /, *arguments, **named):
        """Leaves room in shared memory for the wider tiles, unless the kernel has a parameter of that name."""
        return run(kernel, *arguments, **named | ({} if "num_stages" in kernel.arg_names else {"num_stages": 1}))

    TritonSemantic.to_tensor, TritonSemantic.dot, JITFunction._pack_args = wide_literal, wide_dot, wide_arguments
    JITFunction.run = with_one_stage
    Autotuner._bench = lambda *_, **__: [0.0, 0.0, 0.0]  # Under equal timings, the first config wins.
    if DEVICE == "cpu":
        import_module("triton.runtime.interpreter").tl = _RealDtypes()
