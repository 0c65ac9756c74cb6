"""The plain comparison against arithmetic done one element at a time, and the fused pass against the plain one."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from kernelscope.engine.compare import blocks, compare
from kernelscope.engine.compare.dtype_tolerance import plain_sizes, typical_size
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.compare.fused import compare_fused
from kernelscope.engine.compare.plain import compare_plain
from kernelscope.engine.compare.size_pass import fused_sizes
from kernelscope.schema.rules import Limit

pytestmark = pytest.mark.usefixtures("scope")

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8, torch.uint64, torch.bool]
DTYPE_PAIRS = [
    *((dtype, dtype) for dtype in FLOATS + INTEGERS),
    (torch.float32, torch.bfloat16),
    (torch.float64, torch.float32),
    (torch.float64, torch.float16),
    (torch.int32, torch.float32),
]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 3e38, -3e38, 1e-40]
shapes = st.lists(st.integers(1, 4), max_size=3).map(tuple)
tolerances = st.builds(Limit, st.sampled_from([0, 1e-3, 0.5]), st.sampled_from([0, 1e-2]), st.booleans())
limits = tolerances | st.just(Limit(noise=8))


def make_pair(dtypes, shape, seed, scale=1.0, specials=3):
    random = np.random.default_rng(seed)
    size = math.prod(shape)
    if not dtypes[1].is_floating_point:
        expected = random.integers(-(2**63), 2**63, size)
        actual = expected + random.integers(-1, 2, size)
    else:
        expected = random.normal(size=size) * scale * (1 if dtypes[0].is_floating_point else 50)
        actual = expected * (1 + random.normal(size=size) * random.choice([0, 1e-3, 0.1], size))
        for at in random.integers(size, size=specials):
            actual[at] = random.choice(SPECIAL)
            if dtypes[0].is_floating_point:
                expected[at] = random.choice([actual[at], expected[at], random.choice(SPECIAL)])
        if seed % 3 == 0 and dtypes[0].is_floating_point:
            expected[3::7] = actual[3::7] = -math.inf
    if dtypes[0] == torch.bool:
        expected, actual = expected % 2, actual % 2
    return [torch.tensor(each).to(dtype).reshape(shape) for each, dtype in zip((expected, actual), dtypes, strict=True)]


def noise_for(expected, seed):
    """Returns a noise as a truth's is: near each element's size, and for some elements zero."""
    factors = torch.rand(expected.shape, generator=torch.Generator().manual_seed(seed)).sub(0.05).clamp_min(0) / 500
    noise = expected.cpu().double().abs().nan_to_num(0, 0) * factors
    return noise.to(expected.device, torch.bfloat16 if seed % 2 else torch.float32)


def assert_same(expected, actual, limit, compare, seed=0):
    noise = noise_for(expected, seed) if limit.noise else None
    fused, plain = compare(expected, actual, limit, noise), compare_plain(expected, actual, limit, noise, math.inf)
    want, got = asdict(plain.metrics), asdict(fused.metrics)
    index = got.pop("worst_index")
    assert (want.pop("worst_index") is None) == (index is None)
    for name, value in want.items():
        tolerance = 2e-5 if name == "cosine" else 0
        assert got[name] == (pytest.approx(value, rel=2e-5, abs=tolerance) if isinstance(value, float) else value), name
    if index is not None:  # Ties may go either way.
        own = None if noise is None else noise[index].cpu()
        there = (
            Errors(expected[index].cpu(), actual[index].cpu(), limit, own).ratio.nan_to_num(math.inf, math.inf).item()
        )
        assert there == pytest.approx(want["worst_ratio"], rel=2e-5)
    np.testing.assert_allclose(fused.overview, plain.overview, rtol=2e-5, atol=1e-37)
    np.testing.assert_array_equal(fused.overview > 1, plain.overview > 1)


@pytest.mark.slow
@pytest.mark.parametrize("dtypes", DTYPE_PAIRS, ids=str)
@settings(max_examples=8)
@given(shapes, st.integers(0, 999), limits, st.sampled_from([1.0, 1e-25, 1e25]), st.booleans())
def test_fused_agrees_with_plain(device, dtypes, shape, seed, limit, scale, few_cells):
    expected, actual = (each.to(device) for each in make_pair(dtypes, shape, seed, scale))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernelscope.engine.compare.totals._OVERVIEW_SIDE", 1 if few_cells else 2)
        assert_same(expected, actual, limit, compare_fused, seed)


@pytest.mark.slow
@pytest.mark.parametrize("dtypes", [*DTYPE_PAIRS[1:4], *DTYPE_PAIRS[-4:-1]], ids=str)
@settings(max_examples=12)
@given(
    st.sampled_from([(37, 301), (5000,), (5, 1500), (900, 3)]),
    st.integers(0, 999),
    limits,
    st.sampled_from([1.0, 1.0, 1e-25, 1e25]),
    st.integers(0, 2),
)
def test_quick_pass_agrees_with_plain(device, dtypes, shape, seed, limit, scale, specials):
    expected, actual = (each.to(device) for each in make_pair(dtypes, shape, seed, scale, specials))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernelscope.engine.compare.totals._OVERVIEW_SIDE", 2)  # Each cell then has many blocks.
        assert_same(expected, actual, limit, partial(compare_fused, quick_from=0), seed)


@given(
    st.sampled_from([*DTYPE_PAIRS[:4], *DTYPE_PAIRS[-4:-1]]),
    st.sampled_from([(37, 301), (5000,), (900, 3)]),
    st.integers(0, 999),
    limits,
    st.sampled_from([1.0, 1.0, 1e-25, 1e25]),
    st.integers(0, 2),
)
def test_quick_blocks_agree_with_plain(dtypes, shape, seed, limit, scale, specials):
    expected, actual = make_pair(dtypes, shape, seed, scale, specials)
    actual = actual * (seed % 5 > 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(blocks.BLOCK_ELEMENTS, "cpu", 1024)
        assert_same(expected, actual, limit, partial(compare_plain, quick_from=0), seed)


def test_the_default_rule_and_masks_need_no_second_pass(device, monkeypatch):
    expected, actual = (each.to(device) for each in make_pair((torch.float64, torch.float32), (9, 50), 3, specials=0))
    monkeypatch.setattr("kernelscope.engine.compare.totals._OVERVIEW_SIDE", 2)
    monkeypatch.delattr("kernelscope.engine.compare.fused._careful")
    assert expected.isinf().any()
    assert_same(expected, actual, Limit(noise=8), partial(compare_fused, quick_from=0))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2**23 + 5,), (4099, 2051), (2**21 + 1, 3), (3, 50, 32768)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_tensors_agree_with_plain(device, shape, dtype):
    expected, actual = (each.to(device) for each in make_pair((dtype, dtype), shape, 1))
    assert_same(expected, actual, Limit(1e-3, 1e-2), compare)
    assert_same(expected.double(), actual, Limit(noise=8), compare)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2**31 + 2**20,), (2**16 + 16, 2**15)])
def test_offsets_past_two_to_the_31(device, shape):
    expected = torch.ones(shape, dtype=torch.bfloat16, device=device)
    actual = expected.clone()
    index = tuple(size - 2 for size in shape)
    actual[index] = 3
    metrics = compare(expected, actual, Limit(0.1)).metrics
    assert (metrics.mismatched, metrics.worst_index, metrics.max_abs) == (1, index, 2)


@given(st.sampled_from(FLOATS[1:4]), shapes, st.integers(0, 999), tolerances, st.sampled_from([3, 2**17]))
def test_plain_agrees_with_the_definitions(dtype, shape, seed, limit, block):
    expected, actual = make_pair((dtype, dtype), shape, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(blocks.BLOCK_ELEMENTS, "cpu", block)
        metrics = compare_plain(expected, actual, limit).metrics
    scaled_last = (expected, actual) if limit.of_actual else (actual, expected)
    close = torch.isclose(*(each.float() for each in scaled_last), limit.rtol, limit.atol, equal_nan=True)
    assert metrics.mismatched == (~close).sum()
    pairs = zip(expected.flatten().tolist(), actual.flatten().tolist(), strict=True)
    finite = [(e, a) for e, a in pairs if math.isfinite(e) and math.isfinite(a)] or [(0, 0)]
    errors = [abs(a - e) for e, a in finite]
    assert metrics.max_abs == max(errors)
    assert metrics.mean_abs == pytest.approx(np.mean(errors))
    assert metrics.rms == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert metrics.rel_max == pytest.approx(max(errors) / (max(abs(e) for e, _ in finite) + 1e-12))
    assert metrics.mean_rel == pytest.approx(np.mean([abs(a - e) / (abs(e) + 1e-6) for e, a in finite]))
    assert (metrics.expected_nan, metrics.actual_inf) == (expected.isnan().sum(), actual.isinf().sum())
    assert not metrics.mismatched or not close[metrics.worst_index]


def metrics_of(device, expected, actual, limit=None, dtype=torch.float32):
    tensors = (torch.tensor(each, dtype=dtype, device=device) for each in (expected, actual))
    return compare(*tensors, limit or Limit()).metrics


def test_equal_nans_and_infinities_match_and_spoil_nothing(device):
    special = [math.nan, math.inf, -math.inf]
    metrics = metrics_of(device, [*special, 3.0, 4.0], [*special, 4.0, 3.0], Limit(1.0))
    assert (metrics.mismatched, metrics.max_abs, metrics.mean_abs, metrics.rel_max) == (0, 1, 1, pytest.approx(0.25))
    assert metrics.cosine == pytest.approx(24 / 25)
    assert (metrics.actual_nan, metrics.actual_inf, metrics.nonfinite_mismatched) == (1, 2, 0)


@pytest.mark.parametrize("pair", [(1, math.nan), (math.nan, 1), (math.inf, -math.inf), (math.inf, 1), (1, math.inf)])
@pytest.mark.parametrize("of_actual", [False, True])
def test_unmatched_nonfinite_fails_any_tolerance(device, pair, of_actual):
    metrics = metrics_of(device, [5, pair[0]], [900, pair[1]], Limit(1e30, 1e3, of_actual))
    assert (metrics.mismatched, metrics.nonfinite_mismatched, metrics.worst_index) == (1, 1, (1,))


@pytest.mark.parametrize("dtype", FLOATS)
def test_neighbouring_values_are_one_ulp_apart(device, dtype):
    info = torch.finfo(dtype)
    for low, step in ((2.0, 2 * info.eps), (0.0, info.smallest_normal * info.eps)):
        assert metrics_of(device, [low], [low + step], dtype=dtype).max_ulp == 1


def test_large_integers_are_told_apart(device):
    metrics = metrics_of(device, [2**62, -(2**63)], [2**62 + 1, -(2**63)], dtype=torch.int64)
    assert (metrics.mismatched, metrics.max_abs, metrics.worst_index) == (1, 1, (0,))


def test_fp64_limits_keep_their_precision(device):
    assert metrics_of(device, [0.0, 0.0], [1e-60, 3e-60], Limit(2e-60), torch.float64).mismatched == 1


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty_tensors(device, shape):
    empty = torch.empty(shape, device=device)
    assert compare(empty, empty, Limit()).metrics.elements == 0


@given(st.lists(st.sampled_from([*SPECIAL, 1e-3, 0.1, -1.0, 2.0, 50.0, 1e-200, 1e200]), max_size=12))
def test_the_typical_size_is_the_rms_unless_outliers_set_that(values):
    sizes = np.abs([each for each in values if each and math.isfinite(each)])
    with np.errstate(over="ignore"):
        expected = min(np.sqrt(np.mean(sizes**2)), 8 * np.quantile(sizes, 0.25)) if len(sizes) else 0
    assert typical_size(torch.tensor(values, dtype=torch.float64)) == pytest.approx(expected, rel=1e-12, abs=0)


@settings(max_examples=20)
@given(st.sampled_from([1, 40, 9000]), st.integers(0, 999), st.sampled_from([0, 1, 1e-200, 1e200]), st.integers(0, 3))
def test_fused_sizes_agree_with_plain(device, length, seed, scale, specials):
    values = make_pair((torch.float64,) * 2, (2 * length,), seed, scale, specials)[1].to(device)[::2]
    assert fused_sizes(values, 8) == pytest.approx(plain_sizes(values, 8), rel=1e-12, abs=0)


@pytest.mark.gpu
@pytest.mark.parametrize("fill", [1.0, -1e9, -math.inf])
def test_the_typical_size_of_a_large_tensor_is_as_on_a_cpu(device, fill):
    values = torch.randn(4099, 2051, generator=torch.Generator().manual_seed(0))
    values[:, ::3] = fill
    assert typical_size(values.to(device)) == pytest.approx(typical_size(values), rel=1e-12)
