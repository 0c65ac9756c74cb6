"""Holds the third-party rules to their originals: PyTorch's own functions, and the others' formulas restated."""

import math
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelscope
from kernelscope.engine.common.conversion import comparable
from kernelscope.engine.verdict.judge import judge
from kernelscope.engine.verdict.third_party import THIRD_PARTY_RULES
from kernelscope.schema.rules import REFERENCE, TRUTH

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
SPECIAL = [0.0, math.nan, math.inf, -math.inf]


def passes(rule, expected, actual):
    return kernelscope.compare(expected, actual, rule=rule).verdict != "fail"


def by_assert_close(expected, actual):
    try:
        torch.testing.assert_close(actual, expected, check_dtype=False)
    except AssertionError:
        return False
    return True


def by_allclose(expected, actual):
    return torch.allclose(actual, expected, 1e-2, 1e-2)


def by_kernelbench(expected, actual):
    both = 1e-2 if expected.dtype.itemsize == 2 else 1e-4
    return torch.allclose(expected, actual, both, both)


def finite_sizes_and_errors(expected, actual):
    """Returns what both of AKG's rules look at, or None if a NaN or an infinity is unmatched."""
    finite = expected.isfinite() & actual.isfinite()
    if not (finite | (expected == actual) | (expected.isnan() & actual.isnan())).all():
        return None
    expected, actual = (each[finite].real.float() for each in (expected, actual))
    return expected.abs(), (expected - actual).abs()


def by_akg(expected, actual):
    if not (found := finite_sizes_and_errors(expected, actual)):
        return False
    (size, error), limit = found, {torch.float16: 0.004, torch.bfloat16: 0.03}.get(expected.dtype, 0.02)
    return (error / size.where(size > 1e-8, 1) > limit).sum() <= int(len(size) * limit)


def by_akg_agents(expected, actual):
    if not (found := finite_sizes_and_errors(expected, actual)):
        return False
    by_dtype = {torch.float16: (1e-3, 9.77e-4, 0.005), torch.bfloat16: (1e-2, 7.81e-3, 0.01)}
    (size, error), (atol, rtol, share) = found, by_dtype.get(expected.dtype, (1e-5, 1.22e-4, 0.001))
    limit = atol + rtol * size
    return (error <= 10 * limit).all() and (error > limit).sum() <= int(len(size) * share)


def by_fla(expected, actual):
    error, size = ((each * each).mean().sqrt().item() for each in (expected - actual, expected))
    return (expected - actual).abs().max().item() <= 1e-6 or error / (size + 1e-8) < 0.005


# Each has its original, the dtypes for which that is defined, and relative errors about its limits.
ORIGINALS = {
    "torch": (by_assert_close, FLOATS + COMPLEX, [1e-7, 1.3e-6, 1e-5, 1e-3, 1.6e-2]),
    "allclose": (by_allclose, FLOATS + COMPLEX, [1e-2, 2e-2]),
    "kernelbench": (by_kernelbench, FLOATS + COMPLEX, [1e-4, 1e-2]),
    "akg": (by_akg, FLOATS + COMPLEX, [4e-3, 3e-2, 1.0]),
    "akg-agents": (by_akg_agents, FLOATS + COMPLEX, [1.22e-4, 1e-3, 1e-2, 1e-1]),
    "fla": (by_fla, FLOATS, [5e-3, 1e-1]),
}


@st.composite
def pairs(draw, dtypes, errors):
    """Draws two results, of which some elements differ by about a rule's limit, and one may be special."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    dtype, count = draw(st.sampled_from(dtypes)), draw(st.sampled_from([2, 1000]))
    values, directions = torch.randn(2, count, dtype=torch.promote_types(dtype, torch.float64), generator=generator)
    values *= draw(st.sampled_from([1, 1e-5, 1e-3, 100]))
    error = draw(st.sampled_from(errors)) * draw(st.sampled_from([0.5, 0.9, 1, 1.1, 2]))
    wrong = torch.arange(count) < draw(st.sampled_from([1000, 1, 2, 5, 11, 21, 31]))
    expected, actual = values.to(dtype), (values * (1 + error * directions.sgn() * wrong)).to(dtype, copy=True)
    if draw(st.integers(0, 4)) == 4:
        expected[-1] = special = draw(st.sampled_from(SPECIAL))
        actual[-1] = draw(st.sampled_from([special, 1e-3, *SPECIAL]))
    return expected, actual


@pytest.fixture(scope="module")
def run_of(run, tmp_path_factory):
    """Returns a run with two given results. One real run is made for each shape and dtype, since it takes 0.1 s."""
    folder = tmp_path_factory.mktemp("results")

    @cache
    def blank(shape, dtype):
        torch.save(torch.zeros(shape, dtype=dtype), file := str(folder / f"{shape[0]}-{dtype}.pt"))
        return run(file, candidates=(file,))

    def run_of(expected, actual):
        result = blank(expected.shape, expected.dtype)
        for name, values in ((REFERENCE, expected), (result.info.candidates[0], actual)):
            kept = comparable(values, torch.device(result.info.case.device))
            result = result.with_values(name, result.info.outputs[0].name, kept)
        return result

    return run_of


@pytest.mark.slow
@pytest.mark.parametrize("rule", ORIGINALS)
def test_each_verdict_is_the_originals(run_of, rule):
    original, dtypes, errors = ORIGINALS[rule]
    seen = set()

    @settings(max_examples=200)
    @given(pairs(dtypes, errors))
    def agrees(pair):
        seen.add(verdict := bool(original(*pair)))
        assert (judge(run_of(*pair), rule).verdict != "fail") == verdict

    agrees()
    assert seen == {True, False}


@pytest.mark.parametrize(
    ("expected", "actual", "close"),
    [
        (torch.tensor([1000 + 0j]), torch.tensor([1000 + 1e-3j]), True),  # The limit follows the modulus.
        (torch.tensor([0j]), torch.tensor([9e-6 + 9e-6j]), False),  # So does the error.
        (torch.tensor([1.0]), torch.tensor([1.0078125]).bfloat16(), True),
        (torch.tensor([2**40]), torch.tensor([2**40 + 1]), False),
        (torch.tensor([True]), torch.tensor([False]), False),
        (torch.tensor([1.0]).to(torch.float8_e4m3fn), torch.tensor([1.125]).to(torch.float8_e4m3fn), False),
    ],
)
def test_torch_on_complex_values_and_other_dtypes(expected, actual, close):
    assert passes("torch", expected, actual) == by_assert_close(expected, actual) == close


@pytest.mark.parametrize(("error", "close"), [(9e-7, True), (2e-6, False)])
def test_fla_passes_at_once_up_to_1e_6(error, close):
    assert passes("fla", torch.zeros(4), torch.full((4,), error)) == close


def by_flash_attention(right, plain, actual):
    atol = 2 * (right + 0.3 - 0.3 - right).abs().max().item()
    return (actual - right).abs().max().item() <= 2 * (plain - right).abs().max().item() + atol


def attention(q, k, v):
    return (q @ k.mT / 4).softmax(-1) @ v


def with_a_state(q, k, v):
    state = torch.zeros_like(q, dtype=torch.float32)
    for each in (q, k, v) * 3:
        state = state * 0.9 + each * each
    return state


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("formula", [attention, with_a_state])
def test_flash_attention_measures_against_a_baseline_that_is_not_upcast(formula, dtype):
    def upcast(*inputs):
        return formula(*(each.to(dtype=torch.float32) for each in inputs)).to(dtype)

    inputs = (torch.randn(3, 48, 16, generator=torch.Generator().manual_seed(0)) * 2).to(dtype)
    report = kernelscope.check(upcast, upcast, *inputs)
    run, candidate = report._run, report.to_dict()["candidate"]
    right, plain = run.values(TRUTH, "out").to(dtype), formula(*inputs).to(dtype)
    assert run.info.not_upcast == {"out": (plain.double() - right).abs().max().item()}
    seen = set()
    for step in range(20):
        actual = right.clone()
        actual.view(-1)[right.abs().argmin()] += 2**step * torch.finfo(dtype).eps / 64
        passed = judge(run.with_values(candidate, "out", actual), "flash-attention").verdict == "pass"
        assert passed == by_flash_attention(right, plain, actual)
        seen.add((passed, by_flash_attention(right, run.values(REFERENCE, "out"), actual)))
    assert seen == {(True, True), (True, False), (False, False)}


@pytest.mark.parametrize(("error", "close"), [(2**-12, True), (2**-10, False)])
def test_flash_attention_adds_an_atol_where_the_baseline_is_exact(error, close):
    x = torch.linspace(0, 0.1, 50).half()
    assert by_flash_attention(x, x, x + error) == close
    assert bool(kernelscope.check(torch.clone, lambda x: x + error, x, rule="flash-attention")) == close


@pytest.mark.parametrize("special", [math.nan, -math.inf])
def test_which_rules_accept_what_is_not_finite_in_both_results(special):
    x = torch.tensor([1.0, special])
    passing = {rule for rule in THIRD_PARTY_RULES if kernelscope.check(torch.clone, torch.clone, x, rule=rule)}
    assert passing == {"akg", "akg-agents"} | (set() if math.isnan(special) else {"torch", "allclose", "kernelbench"})


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.uint16, torch.float8_e5m2, torch.complex64], ids=str)
def test_equal_results_pass_every_rule_in_any_dtype_or_shape(dtype):
    def outputs(x):
        return x.to(dtype), x[0].to(dtype), x[:0].to(dtype)

    assert all(kernelscope.check(outputs, outputs, torch.ones(3), rule=rule) for rule in THIRD_PARTY_RULES)
