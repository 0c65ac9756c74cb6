"""The API leaves its caller as it was. What happens on first use can only be seen in a new process."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import kernelscope
from kernelscope.engine.isolation.torch_flags import TorchFlags

SCRIPT = """
import builtins, os, random, sys, warnings
import numpy as np, torch, triton, triton.language as tl
import triton.runtime.interpreter
from triton.language.extra.libdevice import rsqrt

@triton.jit
def kernel(x, y):
    at = tl.arange(0, 8)
    tl.store(y + at, rsqrt(tl.load(x + at)) + 0 * tl.sum(at))

def launch(x):
    y = torch.empty_like(x)
    kernel[(1,)](x, y)
    return y * torch.vmap(lambda i: (i >= 0).to(i.device) & i.new_ones((), dtype=torch.bool))(x)

def state():
    owners = [module for name, module in sys.modules.items() if name in MODULES]
    owners += [each for module in owners for each in vars(module).values() if type(each) is type]
    names = {(id(owner), name): id(each) for owner in owners for name, each in vars(owner).items() if callable(each)}
    backends = torch.backends
    flags = backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision, backends.cudnn.benchmark
    flags += backends.cuda.matmul.allow_fp16_accumulation, torch.is_grad_enabled(), triton.knobs.runtime.interpret
    drawn = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return names, (dict(os.environ), os.getcwd(), list(sys.path), flags, drawn, builtins.__import__, type(kernel))

x = torch.rand(8, device=sys.argv[1]) + 1
MODULES = {name for name in sys.modules if name.startswith("triton")} | {"torch.cuda", "torch.library"}
torch.backends.cuda.matmul.fp32_precision = "tf32"
torch.backends.cuda.matmul.allow_fp16_accumulation = torch.backends.cudnn.benchmark = True
names, rest = state()
import kernelscope
reports = kernelscope.check(torch.rsqrt, launch, x), kernelscope.check(torch.sqrt, launch, x, explain=1)
assert [each.verdict for each in reports] == ["pass", "fail"], reports
names_after, rest_after = state()
assert rest_after == rest, [pair for pair in zip(rest, rest_after) if pair[0] != pair[1]]
assert names.items() <= names_after.items(), names.items() - names_after.items()
"""


@pytest.mark.slow
def test_flags_environment_and_triton_are_as_before(tmp_path, device):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py", device], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("ending", ["return x", "raise ValueError", "raise KeyboardInterrupt"])
def test_a_file_leaves_nothing_behind_however_it_ends(model, ending):
    more = (
        "nn.functional.gelu = torch.relu\ntorch.set_default_dtype(torch.half)\ntorch.backends.fp32_precision = 'tf32'"
    )
    path, before = model("return x", ending, more=more), (F.gelu, TorchFlags.current())
    try:
        dtype = kernelscope.check(path).to_dict()["case"]["dtype"]
    except KeyboardInterrupt:
        dtype = "as-given"
    assert (F.gelu, TorchFlags.current(), dtype) == (*before, "as-given")


def test_a_files_default_dtype_holds_for_its_own_inputs(model):
    report = kernelscope.check(model("return x", "return x", more="torch.set_default_dtype(torch.half)"))
    assert report.tensor().dtype == torch.half


def test_the_callers_own_patch_stays_in_force(monkeypatch):
    monkeypatch.setattr(F, "gelu", F.relu)
    assert kernelscope.check(lambda x: F.gelu(x), torch.relu, torch.linspace(-1, 1, 9)) and F.gelu is F.relu


def test_a_patch_that_the_caller_has_taken_back_stays_away(monkeypatch):
    gelu, x = F.gelu, torch.ones(3)
    assert kernelscope.check(torch.relu, torch.relu, x)
    with monkeypatch.context() as patch:
        patch.setattr(F, "gelu", F.relu)
        assert kernelscope.check(torch.relu, torch.relu, x)
    assert kernelscope.check(torch.relu, torch.relu, x)
    assert kernelscope.check(torch.relu, lambda x: setattr(F, "gelu", F.silu) or x.relu(), x) and F.gelu is gelu


def test_both_implementations_see_the_same_flags():
    seen = {"reference": [], "candidate": []}

    def noting(name):
        return lambda x: seen[name].append(TorchFlags.current()) or x

    with TorchFlags.current().with_tf32().applied():
        assert kernelscope.check(noting("reference"), noting("candidate"), torch.ones(3))
    guarded = [*seen["reference"][:2], *seen["candidate"][:2]]  # The float64 runs come later.
    assert guarded == 4 * guarded[:1] and not guarded[0].lowered_precision()


@pytest.mark.gpu
def test_a_convolution_matches_itself_under_pytorchs_defaults():
    x, weight = torch.randn(8, 64, 32, 32, device="cuda"), torch.randn(64, 64, 3, 3, device="cuda")
    with TorchFlags.current().applied():
        torch.backends.cudnn.allow_tf32 = True
        assert kernelscope.check(F.conv2d, F.conv2d, x, weight, backward=True).verdict == "pass"
        assert torch.backends.cudnn.allow_tf32


@pytest.mark.gpu
def test_the_reference_is_as_exact_under_fp16_accumulation():
    a, b = torch.randn(256, 4096, device="cuda").half(), torch.randn(4096, 256, device="cuda").half()
    bits = []
    for allowed in (False, True):
        with TorchFlags.current().changed(fp16_accumulation=allowed).applied():
            bits.append(kernelscope.check(torch.matmul, torch.matmul, a, b).to_dict()["outputs"][0]["reference_bits"])
    assert bits[0] == bits[1]


@pytest.mark.gpu
def test_a_candidate_that_declares_tf32_gets_it_and_the_reference_does_not():
    a = torch.randn(512, 512, device="cuda")
    (output,) = kernelscope.check(torch.matmul, torch.matmul, a, a, precision="tf32").to_dict()["outputs"]
    assert output["verdict"] == "pass" and output["bits"] < 13 < 18 < output["reference_bits"]


def test_a_candidates_patch_is_confined_beside_a_built_in_reference():
    exp, found = torch.exp, []

    def patching(x, dim=-1):
        torch.exp = torch.zeros_like
        return x.float().log_softmax(dim).to(x.dtype)

    def noting(frame, event, _):
        if event == "call" and frame.f_code.co_name == "log_softmax_kernel":
            found.append(torch.exp)

    sys.setprofile(noting)
    try:
        assert kernelscope.check("log_softmax_kernel", patching, preset="small")
    finally:
        sys.setprofile(None)
    assert set(found) == {exp} and torch.exp is exp
