"""Kernels with a generator of their own are judged by the distribution of their results."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import kernelscope
from kernelscope.engine.distributions import thresholds
from kernelscope.engine.distributions.significance import chance_of_more

check = partial(kernelscope.check, explain=0)
P, CALLS = 0.2, itertools.count()


@pytest.fixture(autouse=True)
def fewer_samples(monkeypatch):
    monkeypatch.setattr(thresholds, "WANTED_SAMPLES", 2**13)
    monkeypatch.setattr(thresholds, "MOST_IN_BANK", 256)
    monkeypatch.setattr(thresholds, "WANTED_SECONDS", 60)  # The machine's load must not decide.


def uniform(like, seed=None):
    seed = int(torch.randint(2**30, ())) if seed is None else seed
    return torch.rand(like.shape, generator=torch.Generator().manual_seed(seed)).to(like.device)


def dropout(x, draw=uniform, p=P, scale=1 / (1 - P)):
    return (x.float() * (draw(x) > p) * scale).to(x.dtype)


def unscaled_corner(x):
    out = dropout(x)
    out[-1, -1] *= 1 - P
    return out


reference = partial(F.dropout, p=P)


@given(st.lists(st.integers(0, 9), min_size=8, max_size=8), st.integers(1, 4))
def test_the_bound_is_never_under_the_exact_chance(values, count):
    sums = [sum(each) for each in itertools.combinations(values, count)]
    exact = np.mean(np.array(sums) >= sum(values[:count]))
    assert chance_of_more(np.array(values[:count], float), np.array(values[count:], float)) >= exact - 1e-9


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_right_dropout_passes_alone_and_fused(normal, dtype):
    x, w = normal(16, 128, dtype=dtype), normal(128, 32, dtype=dtype)
    found = check(reference, dropout, x, backward=True).to_dict()
    assert found["verdict"] == "pass" and found["distribution"]["false_alarm_rate"] < 1e-3
    assert check(lambda x, r: reference(x) + r, lambda x, r: (dropout(x.float()) + r).to(dtype), x, x.flip(0))
    assert check(lambda x, w: reference(x) @ w, lambda x, w: (dropout(x.float()) @ w.float()).to(dtype), x, w)


@pytest.mark.parametrize(
    ("said", "wrong"),
    [
        ("0.8 times", partial(dropout, scale=1)),
        ("is zero for 2", partial(dropout, p=0.23)),
        ("elements on", partial(dropout, draw=lambda x: uniform(x[:2]).repeat(8, 1))),
        ("not independent", partial(dropout, draw=lambda x: uniform(x[:, :1]))),
        ("same in every call", partial(dropout, draw=partial(uniform, seed=1))),
        ("same in every call", partial(dropout, draw=lambda x: uniform(x, torch.initial_seed()))),
        ("same seed gives another", partial(dropout, draw=lambda x: uniform(x, next(CALLS)))),
        ("first at [15, 127]", unscaled_corner),
    ],
)
def test_each_fault_of_dropout_is_named(normal, said, wrong):
    report = check(reference, wrong, normal(16, 128))
    assert report.verdict == "fail" and said in report.summary


def test_a_seed_argument_is_varied_and_must_be_followed(normal):
    def seeded(x, seed):
        return dropout(x, partial(uniform, seed=seed))

    x = normal(16, 128)
    assert check(seeded, lambda x, seed: seeded(x, seed + 1), x, 5)
    assert "same in every call" in check(seeded, lambda x, seed: seeded(x, 6), x, 5).summary
    assert "same seed gives another" in check(seeded, lambda x, seed: dropout(x), x, 5).summary


@pytest.mark.parametrize("after", [lambda y: y, lambda y: y.cumsum(1)], ids=["alone", "fused"])
def test_the_backward_pass_must_use_the_same_mask(normal, after):
    def other_mask(x):
        return after(dropout(x.detach()) + dropout(x - x.detach()))

    report = check(lambda x: after(reference(x)), other_mask, normal(32, 64), backward=True)
    assert report.verdict == "fail" and "backward pass does not use the mask" in report.summary


def test_a_kernel_that_makes_the_references_draws_is_held_to_them(normal):
    found = check(lambda x: x + torch.randn_like(x), lambda x: x * 1.001 + torch.randn_like(x), normal(8, 32)).to_dict()
    assert (found["verdict"], found["distribution"]) == ("fail", None)


@pytest.mark.slow
def test_sampling(normal, monkeypatch):
    monkeypatch.setattr(thresholds, "WANTED_SAMPLES", 2**15)  # A quarter of the default. A rare token needs more calls.

    def sampled(logits):
        return torch.multinomial(logits.masked_fill(logits < logits.topk(8).values[:, -1:], -torch.inf).softmax(-1), 1)

    def gumbel(logits, temperature=1.0, k=8, draw=uniform):
        noisy = logits / temperature - (-draw(logits).log()).log()
        return noisy.masked_fill(logits < logits.topk(k).values[:, -1:], -torch.inf).argmax(-1, keepdim=True)

    logits = normal(128, 24) * 2
    assert check(sampled, gumbel, logits)
    for wrong in ({"temperature": 0.7}, {"k": 9}, {"k": 7}, {"draw": lambda x: uniform(x[:1])}):
        assert check(sampled, partial(gumbel, **wrong), logits).verdict == "fail", wrong


def test_stochastic_rounding(normal):
    def rounded(x, noise):
        return ((x.view(torch.int32) + noise(x)) & -(2**16)).view(torch.float32).bfloat16()

    x, theirs = normal(16, 128), partial(rounded, noise=lambda x: torch.randint_like(x, 2**16, dtype=torch.int32))
    assert check(theirs, partial(rounded, noise=lambda x: (uniform(x) * 2**16).int()), x)
    for wrong in (partial(rounded, noise=lambda x: (uniform(x) * 2**15).int()), torch.Tensor.bfloat16):
        assert check(theirs, wrong, x).verdict == "fail"


def test_too_few_samples_are_unsure(normal, monkeypatch):
    monkeypatch.setattr(thresholds, "MOST_CALLS", 32)
    report = check(reference, dropout, normal(2, 4))
    assert report.verdict == "unsure" and "too few" in report.summary
