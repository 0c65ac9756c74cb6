"""Passes that would prove little: easy inputs, buffers that hold the answer, and kernels that never ran."""

import contextlib

import pytest
import torch
import triton
import triton.language as tl
from torch import nn
from torch.nn import functional as F

import kernelscope


@pytest.fixture
def x(device):
    return torch.randn(8, 16, generator=torch.Generator().manual_seed(0)).to(device)


def outcome(report):
    return report.verdict, " ".join(report.to_dict()["warnings"])


class Norm(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.gain, self.shift, self.compute = nn.Parameter(torch.ones(16)), nn.Parameter(torch.zeros(16)), forward

    def forward(self, x):
        return self.compute(F.layer_norm(x, (16,)), self.gain, self.shift)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("wrong", [lambda y, g, b: y * g, lambda y, g, b: y * g.flip(0) + b])
def test_weights_at_ones_and_zeros_hide_no_fault(x, dtype, wrong):
    x = x.to(dtype)
    reference, candidate = nn.LayerNorm(16).to(x), Norm(wrong).to(x)
    report = kernelscope.check(reference, candidate, x, explain=0)
    assert report.verdict == "fail" and "--weights random" in report.summary
    shown = kernelscope.check(reference, candidate, x, weights="random", explain=0).to_dict()
    assert shown["outputs"][0]["verdict"] == "fail"
    assert (reference.weight == 1).all() and not candidate.shift.any()


@pytest.mark.parametrize("options", [{}, {"weights": "random"}, {"backward": True}], ids=str)
def test_a_right_norm_passes_without_a_word(x, options):
    right = Norm(lambda y, g, b: y * g + b).to(x)
    assert outcome(kernelscope.check(nn.LayerNorm(16).to(x), right, x, **options)) == ("pass", "")


def test_weights_that_a_constructor_has_packed_are_only_a_warning(x):
    candidate = Norm(None).to(x)
    candidate.packed = packed = torch.stack([candidate.gain, candidate.shift]).detach()
    candidate.compute = lambda y, *_: y * packed[0] + packed[1]
    for each in (candidate, lambda x: F.layer_norm(x, (16,))):
        verdict, warnings = outcome(kernelscope.check(nn.LayerNorm(16).to(x), each, x))
        assert verdict == "pass" and "prove little" in warnings


def test_a_function_that_uses_the_references_own_weights(x):
    norm = nn.LayerNorm(16).to(x)
    assert outcome(kernelscope.check(norm, lambda x: F.layer_norm(x, (16,), norm.weight, norm.bias), x)) == ("pass", "")
    assert kernelscope.check(norm, lambda x: F.layer_norm(x, (16,), norm.weight), x, explain=0).verdict == "fail"
    assert (norm.weight == 1).all() and not norm.bias.any()


def test_an_input_of_ones(x):
    ones = torch.ones_like(x[0])
    assert outcome(kernelscope.check(torch.mul, lambda x, gain: gain * x, x, ones)) == ("pass", "")
    assert kernelscope.check(torch.mul, lambda x, gain: x * 1, x, ones).verdict == "unsure"
    assert kernelscope.check(torch.mul, lambda x, gain: x * 1, x, ones, weights="random", explain=0).verdict == "fail"


@pytest.mark.parametrize(
    "reference", [F.leaky_relu, torch.abs, lambda x: x.clamp(min=0), lambda x: torch.where(x > 0, x, x.expm1())]
)
def test_data_of_one_sign_hides_no_fault(x, reference):
    report = kernelscope.check(reference, torch.clone, x.abs(), explain=0)
    assert report.verdict == "fail" and "--values normal" in report.summary
    assert outcome(kernelscope.check(reference, lambda x: reference(x), x.abs())) == ("pass", "")


def test_positive_data_stays_where_the_reference_needs_it(x):
    assert outcome(kernelscope.check(torch.square, lambda x: x.sqrt() ** 4, x.abs())) == ("pass", "")
    verdict, warnings = outcome(kernelscope.check(lambda x: x.relu() + x.log(), lambda x: x + x.log(), x.abs() + 1))
    assert verdict == "pass" and "prove little" in warnings


def doubled(x, out):
    return torch.add(x, x, out=out)


def fill(x, out):
    out.copy_(x * 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize("reference", [doubled, fill])
def test_a_buffer_that_holds_the_answer_is_poisoned(x, reference, dtype):
    x = (x * 9).to(dtype)
    report = kernelscope.check(reference, lambda x, out: fill(x[:5], out[:5]), x, 2 * x, explain=0)
    assert "48 of 128 elements of out were never written" in report.summary
    assert kernelscope.check(reference, doubled, x, 2 * x) and kernelscope.check(reference, fill, x, 2 * x)


def test_a_kernel_may_not_add_to_what_the_reference_overwrites(x):
    def add(x, out):
        out += 2 * x

    assert kernelscope.check(fill, add, x, torch.zeros_like(x), explain=0).verdict == "fail"
    assert kernelscope.check(lambda x, out: out.add_(x, alpha=2), add, x, torch.zeros_like(x))


def test_only_what_the_reference_overwrites_is_poisoned(x):
    def append(x, cache):
        cache[6:] = x[:2]
        return cache.sum(0)

    cache = torch.cat([x[2:], x[:2]])
    assert kernelscope.check(append, lambda x, cache: append(x, cache), x, cache)
    assert kernelscope.check(append, lambda x, cache: cache.sum(0), x, cache, explain=0).verdict == "fail"


def sine(backward):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(context, gradient):
            return backward(gradient, *context.saved_tensors)

    return Sine.apply


def test_the_upstream_gradient_equals_no_input(x):
    upstream = kernelscope.check(torch.clone, torch.clone, x, backward=True).tensor("input 0.grad")
    near = [torch.randn(8, 16, generator=torch.Generator().manual_seed(seed)).to(x) for seed in (1, 2)]
    for given in (upstream, *near):
        assert not kernelscope.check(torch.sin, sine(lambda g, x: x * g.cos()), given, backward=True, explain=0)


def test_overwriting_the_upstream_gradient_is_a_warning(x):
    verdict, warnings = outcome(kernelscope.check(torch.sin, sine(lambda g, x: g.mul_(x.cos())), x, backward=True))
    assert verdict == "pass" and "overwrites the gradient" in warnings
    assert outcome(kernelscope.check(torch.sin, sine(lambda g, x: g * x.cos()), x, backward=True)) == ("pass", "")


@triton.jit
def negate(x, y, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK == 128)
    at = tl.arange(0, BLOCK)
    tl.store(y + at, -tl.load(x + at))


@pytest.mark.parametrize(("blocks", "verdict"), [((256,), "unsure"), ((256, 128), "pass")])
def test_a_launch_that_raised_and_was_caught(x, blocks, verdict):
    def trying(x):
        for block in blocks:
            with contextlib.suppress(Exception):
                negate[(1,)](x, y := torch.empty_like(x), block)
                return y
        return -x

    report = kernelscope.check(torch.neg, trying, x)
    assert outcome(report) == (verdict, "") and ("negate did not run" in report.summary) == (verdict == "unsure")
