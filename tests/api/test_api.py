import json
import random

import numpy as np
import pytest
import torch

import kernelscope
from kernelscope import stage
from kernelscope.engine.isolation.torch_flags import TorchFlags


@pytest.fixture
def x(device):
    return torch.randn(12, 32, generator=torch.Generator().manual_seed(0)).to(device)


def test_compare(x):
    assert kernelscope.compare(x, x.bfloat16().cpu()) and kernelscope.compare(x.cpu().numpy()[::-1], x.flip(0))
    wrong = x.clone()
    wrong[3, 4] += 0.01
    report = kernelscope.compare(x, wrong)
    assert report.verdict == "fail" and not report and report.to_dict()["outputs"][0]["worst_index"] == [3, 4]
    assert torch.equal(report.tensor(), wrong) and torch.equal(report.tensor(side="reference"), x)
    assert kernelscope.compare(x, wrong, atol=0.02).verdict == "pass"
    assert "shape [32, 12]" in kernelscope.compare(x, x.T).summary and json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_with_no_truth_the_tolerance_follows_the_scale(x, scale, dtype):
    expected = (x * scale).masked_fill(x > -0.3, -1e9 * scale)
    assert kernelscope.compare(expected, expected.to(dtype))
    assert not kernelscope.compare(expected, expected.masked_fill(x <= -0.3, 0).to(dtype))


def test_the_caller_finds_everything_as_it_was(x):
    def state():
        return TorchFlags.current(), torch.get_rng_state().tolist(), random.getstate(), np.geterr(), x.tolist()

    def rude(x):
        torch.set_default_dtype(torch.half)
        return x.add_(torch.rand(1).item() * random.random() * 0)

    layer = torch.nn.Linear(32, 2, device=x.device)
    with torch.enable_grad():
        before = state()
        assert kernelscope.check(lambda x: x, rude, x) and kernelscope.check(layer, layer, x, backward=True)
        assert state() == before and layer.weight.grad is None and not x.requires_grad


def test_assert_matches_says_what_and_where(x):
    def tail_lost(x):
        return torch.cat([x[:, :24].exp(), torch.zeros_like(x[:, 24:])], 1)

    with pytest.raises(AssertionError) as caught:
        kernelscope.assert_matches(torch.exp, tail_lost, x)
    assert all(words in str(caught.value) for words in ("FAIL", "96 of 384", "worst is out[", "·" * 24 + "#" * 8))
    assert kernelscope.assert_matches(torch.exp, lambda x: 1 / (-x).exp(), x).verdict == "pass"


def test_an_exception_is_an_error_and_stays_reachable(x):
    assert kernelscope.check(torch.exp, lambda x: 1 / 0, x).verdict == "error"
    assert "The reference raised" in kernelscope.check(lambda x: 1 / 0, torch.exp, x).summary
    with pytest.raises(AssertionError) as caught:
        kernelscope.assert_matches(torch.exp, lambda x: 1 / 0, x)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_bad_usage_raises(x):
    with pytest.raises(TypeError, match="use compare"):
        kernelscope.check(x, x)
    with pytest.raises(ValueError, match="no values 'huge'"):
        kernelscope.check(torch.exp, torch.exp, x, values="huge")


def test_the_first_stage_that_diverges_is_named_though_later_ones_are_worse(x):
    def pipeline(x, slip=0.0):
        return stage("c", stage("b", stage("a", x * 2) + slip) * 1 + 100 * slip)

    report = kernelscope.check(pipeline, lambda x: pipeline(x, 0.01), x)
    assert report.to_dict()["first_stage"] == "b" and "The first stage to diverge is b (2 of" in report.summary
    assert "Every stage matches, up to c" in kernelscope.check(pipeline, lambda x: -pipeline(x), x).summary
    silent = kernelscope.check(pipeline, lambda x: x * 2, x)
    assert silent and len(silent.to_dict()["warnings"]) == 3 and stage("outside", x) is x


def test_a_stage_in_a_loop_has_steps(x):
    def loop(x, bad=None):
        for i in range(5):
            x = stage("h", x + 1 + (i == bad))
        return x

    assert "first at call 3" in kernelscope.check(loop, lambda x: loop(x, 3), x).summary


@pytest.mark.slow
def test_gradients(x):
    assert kernelscope.check(lambda x: x.relu_(), lambda x: x.clamp_(min=0), x, backward=True)
    assert "no backward pass" in kernelscope.check(torch.exp, lambda x: x.detach().exp(), x, backward=True).summary
    # Under an upstream gradient of ones, every gradient of a softmax is zero.
    wrong = kernelscope.check(lambda x: x.softmax(1), lambda x: x.softmax(1).detach() + 0 * x, x, backward=True)
    assert wrong.verdict == "fail" and "x.grad" in wrong.summary


def test_a_declared_op():
    op = kernelscope.Op(
        name="double",
        sizes={"n": kernelscope.Size("Length")},
        presets={"default": kernelscope.Preset({"n": 4})},
        inputs=lambda draw, n: {"x": draw.normal(n)},
        reference=lambda x: 2 * x,
        candidates={"sum": lambda x: x + x},
    )
    report = kernelscope.check(op, sizes={"n": 9}, dtype=torch.bfloat16)
    assert report and (report.tensor().shape, report.tensor().dtype) == ((9,), torch.bfloat16)
    assert kernelscope.check(op, lambda x: x).verdict == "fail"


@pytest.mark.slow
def test_parameters_that_a_function_closes_over_get_their_gradients_compared(x):
    layer = torch.nn.Linear(32, 4, device=x.device)

    def doubled_gradient(x):
        return torch.nn.functional.linear(x, 2 * layer.weight - layer.weight.detach(), layer.bias)

    for reference in (layer, layer.forward, lambda x: layer(x)):
        assert kernelscope.check(reference, lambda x: x @ layer.weight.T + layer.bias, x, backward=True)
        assert kernelscope.check(reference, doubled_gradient, x, backward=True).verdict == "fail"
    frozen = [each.detach() for each in layer.parameters()]
    assert (
        kernelscope.check(layer, lambda x: torch.nn.functional.linear(x, *frozen), x, backward=True).verdict == "unsure"
    )


def test_a_function_may_take_gradients_inside(x):
    with torch.enable_grad():
        assert kernelscope.check(lambda x: torch.autograd.grad(x.sin().sum(), x), torch.cos, x.requires_grad_())


def test_two_tensors_can_be_asserted_and_all_nan_proves_nothing(x):
    kernelscope.assert_matches(x, x.half())
    with pytest.raises(AssertionError, match="Every element is NaN"):
        kernelscope.assert_matches(x * torch.nan, x * torch.nan)
