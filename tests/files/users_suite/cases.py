"""A user's tests, which know nothing of Kernelscope. Each one's name begins with what should be said of it."""

import random
import unittest

import numpy as np
import pytest
import torch
from ops import DEVICE, Cube, norm, plain_norm
from torch.testing import assert_close


def draw(dtype=torch.bfloat16):
    return torch.randn(4, 48).to(DEVICE, dtype), torch.randn(48).to(DEVICE, dtype)


def assert_rms_close(name, ref, tri, ratio):
    error = (ref - tri).float().square().mean().sqrt() / ref.float().square().mean().sqrt()
    assert error.item() < ratio, name


def check_results(expected, actual, tolerance):
    if not torch.allclose(actual, expected, atol=tolerance, rtol=0):
        raise ValueError("they differ")


@pytest.fixture
def inputs():
    return draw()


def test_rounding(inputs):
    assert_close(norm(*inputs), plain_norm(*inputs), atol=1e-5, rtol=1e-5)


def test_logic():
    x, gain = draw()
    assert_close(norm(x, gain, faulty=True), plain_norm(x, gain), atol=1e-3, rtol=1e-3)


def test_logic_with_the_reference_first():
    x, gain = draw(torch.float32)
    assert torch.allclose(plain_norm(x, gain), norm(x, gain, faulty=True))


def test_logic_of_a_gradient():
    x = torch.randn(30, device=DEVICE)
    mine, theirs, dy = x.clone().requires_grad_(), x.clone().requires_grad_(), torch.randn_like(x)
    Cube.apply(mine).backward(dy)
    (theirs**3).backward(dy)
    assert_close(mine.grad, theirs.grad)


def test_rounding_in_numpy():
    x, gain = draw(torch.float16)
    np.testing.assert_allclose(norm(x, gain).cpu().numpy(), plain_norm(x, gain).cpu().numpy(), rtol=1e-7)


@pytest.mark.parametrize("faulty", [False, True], ids=["rounding", "logic"])
def test_helper(faulty):
    x, gain = draw()
    assert_rms_close("y", plain_norm(x, gain), norm(x, gain, faulty), 1e-5)


def test_rounding_behind_a_helper_that_raises_its_own_error():
    x, gain = draw()
    check_results(plain_norm(x, gain), norm(x, gain), 1e-6)


class TestOldStyle(unittest.TestCase):
    def test_rounding(self):
        x, gain = draw()
        self.assertTrue(norm(x, gain).allclose(plain_norm(x, gain), 1e-6))


def test_other_than_the_values():
    x, gain = draw()
    assert_close(norm(x, gain).float(), plain_norm(x, gain), atol=0.1, rtol=0.1)


def test_hidden_logic():
    x, gain = draw()
    assert_close(norm(x, gain, faulty=True), plain_norm(x, gain), atol=0.05, rtol=0.05)


def test_zeros_would_do():
    x, gain = draw()
    assert_close(norm(x, gain / 1000), plain_norm(x, gain / 1000), atol=0.1, rtol=0.1)


def test_nothing_to_say():
    x, gain = draw(torch.float32)
    assert_close(norm(x, gain), plain_norm(x, gain))
    assert not torch.allclose(x, 2 * x)


def test_nothing_but_another_error():
    raise KeyError("gain")


def test_nothing_but_a_skip():
    pytest.skip("not here")


def test_nothing_has_moved_the_generators(record_property):
    record_property("draws", (torch.rand(1).item(), np.random.rand(), random.random()))
