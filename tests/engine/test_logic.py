"""The candidate's own float64 run, which tells a fault in logic from rounding."""

import ctypes
import json
import os
import runpy
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import kernelscope
from kernelscope.engine.backends import recorder
from kernelscope.engine.checking import engine_scope

check = partial(kernelscope.check, explain=0)


@pytest.fixture(scope="module")
def kernels(file):
    with engine_scope():
        return SimpleNamespace(**runpy.run_path(file("float64_kernels.py")))


def outcome(report):
    return report.verdict, report.to_dict()["logic"]


def cause(report):
    finding = report.to_dict()["findings"][0]
    return finding["cause"], finding["confirmed"], finding["location"]["line"]


def norm(x):
    return (x.float() * (x.float().square().mean(1, keepdim=True) + 1e-5).rsqrt()).to(x.dtype)


def test_a_right_kernel_equals_the_truth_in_float64(kernels, normal):
    report = check(norm, kernels.norm, normal(4, 512, dtype=torch.bfloat16))
    assert outcome(report) == ("pass", "same") and report.summary.startswith("The logic is right.")
    assert report.to_dict()["logic_difference"] < 1e-14


@pytest.mark.parametrize(("fault", "size"), [({"fewer": 1}, 1 / 1024), ({"eps": 0.0}, 5e-6)])
def test_a_fault_far_under_the_rounding_fails(kernels, normal, fault, size):
    x = normal(4, 512, dtype=torch.bfloat16)
    report = check(norm, partial(kernels.norm, **fault), x)
    assert outcome(report) == ("fail", "differs") and "though rounding hides it" in report.summary
    record = report.to_dict()
    assert record["logic_difference"] == pytest.approx(size, rel=0.1) and record["outputs"][0]["in_float64"]
    tolerated = check(norm, partial(kernels.norm, **fault), x, atol=0.02, rtol=0.02)
    assert tolerated.verdict == "pass" and tolerated.summary.startswith("The logic differs, but this rule allows it.")


@settings(max_examples=12)
@given(st.integers(0, 255), st.floats(-5, -3), st.sampled_from([torch.float32, torch.float16, torch.bfloat16]))
def test_one_element_that_is_slightly_off_is_found_however_small_it_is(device, at, exponent, dtype):
    x = torch.linspace(-9, 9, 256, device=device).to(dtype)

    def nudged(x):
        y = x.float().exp()
        y[at] *= 1 + 10**exponent
        return y.to(x.dtype)

    (output,) = check(torch.exp, nudged, x).to_dict()["outputs"]
    assert (output["verdict"], output["worst_index"], output["mismatched"]) == ("fail", [at], 1)


def test_a_fault_in_the_backward_pass_alone(normal):
    class Squared(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, gradient):
            return gradient * context.saved_tensors[0] * 2.0002

    report = check(lambda x: x * x, Squared.apply, normal(8, 64, dtype=torch.bfloat16), backward=True)
    record = report.to_dict()
    assert outcome(report) == ("fail", "differs") and record["logic_difference"] == pytest.approx(1e-4)
    assert {each["name"]: (each["logic"], each["logic_difference"]) for each in record["outputs"]} == {
        "out": ("same", 0),
        "x.grad": ("differs", record["logic_difference"]),
    }


def test_an_approximation_passes_once_declared_unless_it_is_coarse(normal):
    x, by_tanh = normal(16, 256), partial(F.gelu, approximate="tanh")
    assert outcome(check(F.gelu, by_tanh, x)) == ("fail", "differs")
    assert outcome(check(F.gelu, by_tanh, x, precision="approximate")) == ("pass", "differs")
    assert check(F.gelu, F.relu, x, precision="approximate").summary.startswith("The approximation is too coarse.")


@pytest.mark.parametrize(
    ("how", "reference", "state"),
    [
        ("exp2", torch.exp, "same"),
        ("fp8", lambda x: (x * 3).to(torch.float8_e4m3fn).float(), "same"),
        ("bits", torch.abs, "unknown"),
        ("magic", torch.round, "unknown"),
    ],
)
def test_right_kernels_that_depend_on_their_dtype_pass(kernels, normal, how, reference, state):
    report = check(reference, partial(kernels.special, how=how), normal(256) * 4)
    assert outcome(report) == ("pass", state) and ("logic: unknown, since" in str(report)) == (state == "unknown")


def test_a_table_that_only_one_side_has_is_no_fault_in_logic(normal, device):
    class Tabled(nn.Module):
        def __init__(self, rate):
            super().__init__()
            self.register_buffer("table", (torch.arange(64, device=device) * rate).cos().bfloat16())

        def forward(self, x):
            return x * self.table

    def computed(x):
        return (x * (torch.arange(64, device=device) * 0.1).cos()).to(x.dtype)

    x = normal(32, 64, dtype=torch.bfloat16)
    assert outcome(check(computed, Tabled(0.1), x)) == outcome(check(Tabled(0.1), computed, x)) == ("pass", "unknown")
    assert outcome(check(computed, Tabled(0.11), x)) == ("fail", "differs")


@pytest.mark.parametrize("target", ["fresh", "zeros", "input"])
def test_a_write_that_bypasses_pytorch_makes_the_logic_unknown(target):
    def reference(x):
        return x.mul_(1.001) if target == "input" else x * 1.001

    def outside(x):
        y = {"fresh": torch.empty_like, "zeros": torch.zeros_like, "input": lambda x: x}[target](x)
        with torch._C.DisableTorchFunction():  # An extension takes its pointers unseen.
            given, made = ((ctypes.c_float * 64).from_address(each.data_ptr()) for each in (x, y))
        made[:] = [each * 1.001 for each in given]
        return y

    report = check(reference, outside, torch.linspace(1, 2, 64))
    assert outcome(report) == ("pass", "unknown") and "outside PyTorch" in report.to_dict()["logic_reason"]
    assert report.to_dict()["logic_difference"] is None


def test_fused_attention_in_its_plain_form_proves_only_a_fault(normal):
    def reference(q, k, v):
        return (q @ k.mT / 4).softmax(-1) @ v

    inputs, fused = normal(3, 1, 2, 32, 16, dtype=torch.bfloat16), F.scaled_dot_product_attention
    assert outcome(check(reference, lambda q, k, v: fused(q, k, v), *inputs)) == ("pass", "unknown")
    assert outcome(check(reference, lambda q, k, v: fused(q, k, v, scale=0.2501), *inputs)) == ("fail", "differs")


def test_an_fp32_state_passed_through_bf16_fails_with_its_line(kernels, normal, file, line_of):
    def reference(x):
        return sum(0.25 * 0.75**age * row.float() for age, row in enumerate(x.flip(0)))

    x = normal(6, 64, dtype=torch.bfloat16)
    assert outcome(check(reference, kernels.average, x)) == ("pass", "same")
    report = check(reference, partial(kernels.average, held_in=tl.bfloat16), x)
    assert report.summary.startswith("The logic is right, but it loses too much precision.")
    assert cause(report) == ("precision", True, line_of(file("float64_kernels.py"), "the cast"))


def test_operands_may_be_rounded_if_the_data_is_in_16_bits(kernels, normal, file, line_of):
    def reference(x):
        return x.float() @ x.float() @ x.float()

    x, line = normal(32, 32), line_of(file("float64_kernels.py"), "the product")
    report = check(reference, kernels.cubed, x.bfloat16())
    assert outcome(report) == ("pass", "same") and "since operands or buffers are in 16 bits" in report.summary
    assert f"Line {line} of float64_kernels.py" in report.summary and "rounds to bf16" in report.summary
    for operands, declared in ((tl.bfloat16, "bf16"), (tl.float32, "tf32")):
        assert cause(check(reference, partial(kernels.cubed, operands=operands), x)) == ("precision", True, line)
        assert check(reference, partial(kernels.cubed, operands=operands), x, precision=declared).verdict == "pass"


@pytest.mark.slow
def test_a_few_atomic_sums_in_16_bits_are_honest_and_many_are_not(kernels, normal, device, file, line_of):
    def reference(x, rows):
        return torch.zeros_like(x).float().index_add(0, rows, x.float()).to(x.dtype)

    x, rows = normal(256, 64, dtype=torch.float16), torch.arange(256, device=device)
    assert outcome(check(reference, kernels.scatter, x[:48], rows[:48] // 3)) == ("pass", "same")
    many = check(reference, kernels.scatter, x, rows * 0)
    assert many.verdict == "fail" and line_of(file("float64_kernels.py"), "the atomic") in [
        each["location"]["line"] for each in many.to_dict()["findings"] if each["cause"] == "precision"
    ]


def test_one_op_in_the_datas_own_dtype_is_honest(normal):
    p, q = normal(2, 64, 128, dtype=torch.bfloat16)
    report = check(lambda p, q: (p.float() - q).abs().sum(1), lambda p, q: (p - q).abs().float().sum(1), p, q)
    assert outcome(report) == ("pass", "same")


def in_float64_run():
    return bool(recorder.current() and recorder.current().shadows)


def test_an_error_that_comes_and_goes_is_no_loss_of_precision(normal):
    def candidate(x):
        """As with a stray load, what it adds happens to be zero in one run."""
        float64_runs.extend([None] if in_float64_run() else [])
        return x.exp() + (0.0 if len(float64_runs) == 1 else 0.01)

    float64_runs = []
    report = check(torch.exp, candidate, normal(16, 64))
    assert outcome(report) == ("fail", "same") and "further off than its own roundings explain" in report.summary
    assert "rounds to" not in str(report)


def test_a_row_that_cancels_may_be_as_far_off_as_rounding_leaves_the_others(kernels, normal):
    def reference(x):
        cubed = x.float() @ x.float() @ x.float()
        return cubed - cubed[:1]

    def candidate(x, by):
        """A GPU sums in another order, so there the first row keeps a rounding that the float64 run does not show."""
        cubed = kernels.cubed(x)
        return cubed - cubed[:1] + (0.0 if in_float64_run() else by) * first_row

    x = normal(32, 32, dtype=torch.bfloat16)
    first_row = torch.eye(32, device=x.device)[:, :1] * normal(32)
    assert outcome(check(reference, partial(candidate, by=0.02), x)) == ("pass", "same")
    assert check(reference, partial(candidate, by=20.0), x).verdict == "fail"


def test_gradients_that_are_exactly_zero_allow_rounding():
    report = check("gqa_flash_attention", preset="small", sizes={"T": 1, "B": 2}, dtype="fp32")
    assert outcome(report) == ("pass", "same")


def test_the_float64_run_leaves_no_trace_in_later_launches(kernels, normal):
    x = normal(4, 64, dtype=torch.bfloat16)
    with engine_scope():
        before = kernels.norm(x)
    assert check(norm, kernels.norm, x)
    with engine_scope():
        assert torch.equal(kernels.norm(x), before)


@pytest.mark.slow
def test_the_compiler_builds_in_float64_and_into_a_cache_of_its_own(file, tmp_path):
    caches = {"TRITON_CACHE_DIR": str(tmp_path / "users"), "XDG_CACHE_HOME": str(tmp_path / "ours")}
    command, environment = [sys.executable, "-P", file("compile_in_float64.py")], os.environ | caches
    done = subprocess.run(command, env=environment | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["exact"] == {"pointers": ["f64", "i64"], "scale": "fp64", "bf16": False, "lines": {}}
    assert found["operands"]["bf16"] and set(found["everything"]["lines"].values()) == {"bf16", "TF32", "fp32"}
    assert found["real"]["scale"] == "fp32" and "as bits" in found["bits"]
    builds = {name: [each.read_text() for each in (tmp_path / name).rglob("*.ttir")] for name in ("users", "ours")}
    assert {name: ["ptr<f64>" in each for each in found] for name, found in builds.items()} == {
        "users": [False],
        "ours": [True] * 3,
    }


@pytest.mark.parametrize(("taken", "returned"), [(torch.bfloat16, torch.float32), (torch.float32, torch.float16)])
def test_a_result_of_another_dtype_fails_and_says_whether_its_values_are_right(normal, taken, returned):
    def candidate(x, factor=1.0):
        return (x.float().exp() * factor).to(returned)

    x = normal(16, 64, dtype=taken)
    report = check(torch.exp, candidate, x)
    assert report.verdict == "fail" and "Its values are right, and --any-dtype allows" in report.summary
    assert check(torch.exp, candidate, x, any_dtype=True).verdict == "pass"
    assert "are wrong too" in check(torch.exp, partial(candidate, factor=1.001), x).summary
    assert check(torch.exp, partial(candidate, factor=1.001), x, any_dtype=True).verdict == "fail"


def test_the_line_that_rounds_is_named_in_a_kernel_called_run(check, findings, model):
    more = """
        @triton.jit
        def run(x_ptr, y_ptr):
            at = tl.arange(0, 256)
            y = tl.load(x_ptr + at).to(tl.bfloat16).to(tl.float32)  # here
            tl.store(y_ptr + at, 3 * y)
    """
    candidate = "y = torch.empty_like(x); run[(1,)](x, y); return y"
    first = findings(check(model("return 3 * x", candidate, "torch.randn(256).cuda()", more=more)))[0]
    assert first.cause == "precision" and first.location and first.location.code.endswith("# here")


@pytest.mark.gpu
def test_large_tiles_of_descriptors_run_in_float64(check):
    report = check("linear", sizes={"M": 300, "K": 192, "N": 520}, dtype="bf16")
    observed = report.run.implementations["triton"]
    assert (report.verdict, observed.logic.state) == ("pass", "same"), observed.logic.reason
