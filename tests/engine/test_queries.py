import contextlib
import math
from typing import get_args
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kernelscope.engine.compare import blocks, operands
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.queries import curves, elements, tiles, tolerances
from kernelscope.engine.run import Run
from kernelscope.engine.two_results import TwoResults
from kernelscope.schema.queries import DriftRequest, ErrorMap, Metric, TileRequest, WorstRequest
from kernelscope.schema.rules import Limit
from kernelscope.schema.saved import TensorKey
from kernelscope.schema.tuning import InjectionRequest

ERROR_MAP = ErrorMap("run", "y", "double", "reference", Limit(0.5))


@pytest.fixture(scope="module")
def run_of(run, file, device):
    """Returns a function that makes a run from two tensors."""
    info = run(file("misbehaving.py"), candidates=("double",)).info

    def run_of(expected, actual):
        described = replace(info, outputs=(replace(info.outputs[0], name="y", shape=tuple(actual.shape)),))
        values = {"reference": expected, "double": actual}
        return Run(described, {TensorKey("values", name, "y"): each.to(device) for name, each in values.items()})

    return run_of


@st.composite
def views(draw):
    shape = draw(st.lists(st.integers(1, 9), max_size=4))
    starts = [draw(st.integers(0, size - 1)) for size in shape]
    region = tuple((start, draw(st.integers(start + 1, size))) for start, size in zip(starts, shape, strict=True))
    row_axis, column_axis = draw(st.permutations([None, None, *range(len(shape))]))[:2]
    request = TileRequest(
        replace(ERROR_MAP, metric="signed"), region, row_axis, column_axis, *draw(st.tuples(*[st.integers(1, 5)] * 2))
    )
    return shape, request


@pytest.mark.slow
@given(views(), st.sampled_from([2, 7, 10**6]))
def test_each_cell_shows_the_largest_error_that_it_covers(run_of, view, block):
    shape, request = view
    actual = torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_ELEMENTS", {"cpu": block, "cuda": max(block, 50)})
        tile = tiles.tile(run_of(torch.zeros(shape), actual), request)
    values = tile.values.numpy()
    assert values.shape[0] <= request.max_rows and values.shape[1] <= request.max_columns
    want = np.zeros(values.shape)
    for offset in np.ndindex(*blocks.extent(request.region)):
        value = actual[tuple(start + at for (start, _), at in zip(request.region, offset, strict=True))].item()
        axes = (request.row_axis, tile.row_step), (request.column_axis, tile.column_step)
        cell = tuple(0 if axis is None else offset[axis] // step for axis, step in axes)
        want[cell] = max(want[cell], value, key=abs)
    np.testing.assert_array_equal(values, want)
    np.testing.assert_array_equal(tile.over.numpy(), abs(want) > 0.5)


@pytest.mark.parametrize("wrong", [2.0, math.nan, math.inf])
def test_one_wrong_element_survives_zooming_out(run_of, device, wrong):
    size = 1024 if device == "cpu" else 16384
    expected = torch.zeros(size, size, device=device)
    actual = expected.clone()
    actual[size - 1, 777] = wrong
    run = run_of(expected, actual)
    tile = tiles.tile(run, TileRequest(ERROR_MAP, blocks.whole(actual), 0, 1, 100, 100))
    cell = (size - 1) // tile.row_step, 777 // tile.column_step
    assert np.argwhere(tile.over.numpy()).tolist() == [list(cell)]
    np.testing.assert_equal(tile.values.numpy()[cell], wrong / 0.5)
    assert elements.worst(run, WorstRequest(ERROR_MAP, blocks.whole(actual), 3)).worst_first[0].index == (size - 1, 777)


def test_matching_nans_are_no_error_but_show_in_the_values(run_of):
    both = torch.tensor([1.0, math.nan, -math.inf])
    for metric, want in (("ratio", [0, 0, 0]), ("ulp", [0, 0, 0]), ("actual", both.tolist())):
        request = TileRequest(replace(ERROR_MAP, metric=metric), ((0, 3),), None, 0, 9, 9)
        np.testing.assert_array_equal(tiles.tile(run_of(both, both), request).values.numpy(), [want])


def test_an_element_has_values_bits_and_errors(run_of):
    run = run_of(torch.tensor([0.0, 1.0]).bfloat16(), torch.tensor([0.0, -2.5]).bfloat16())
    element = elements.worst(run, WorstRequest(ERROR_MAP, ((0, 2),), 2)).worst_first[0]
    assert [(each.implementation, each.value, each.hex, each.bits) for each in element.values] == [
        ("reference", "1", "0x3F80", "0 01111111 0000000"),
        ("double", "-2.5", "0xC020", "1 10000000 0100000"),
    ]
    assert (element.index, element.error, element.ulps, element.allowed, element.ratio) == ((1,), -3.5, 448, 0.5, 7)


def test_drift_finds_the_exact_first_step_along_a_long_axis(run_of):
    actual = torch.zeros(3, 100_000)
    actual[1, 54_321:] = 1
    (curve,) = curves.drift(run_of(torch.zeros_like(actual), actual), DriftRequest((ERROR_MAP,), 1)).curves
    assert curve.tile.column_step > 1
    assert curve.first_over == 54_321


@pytest.mark.slow
@settings(max_examples=30)
@given(views(), st.sampled_from(get_args(Metric)), st.booleans(), st.integers(0, 99))
def test_the_fused_picture_is_the_plain_one(scope, run_of, device, view, metric, by_noise, seed):
    (shape, request), draw = view, torch.Generator().manual_seed(seed)
    assume(shape)
    expected = torch.randn(shape, generator=draw, dtype=torch.float64 if by_noise else torch.float32)
    actual = (expected + torch.randn(shape, generator=draw) * (expected > 0)).float()
    actual.view(-1)[-1] = (0.0, math.nan, math.inf, -math.inf)[seed % 4]
    run, limit = run_of(expected, actual), Limit(noise=3) if by_noise else Limit(0.5, 0.1, seed > 50)
    run.tensors |= {TensorKey("noise", None, "y"): torch.rand(shape, generator=draw).to(device)} if by_noise else {}
    error_map = replace(ERROR_MAP, metric=metric, limit=limit)
    ask = replace(request, error_map=error_map), WorstRequest(error_map, blocks.whole(actual), 3)
    plain, plain_worst = tiles.tile(run, ask[0]), elements.worst(run, ask[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operands, "FUSED_FROM", 0)
        patch.setattr(operands, "can_fuse", lambda _: True)
        patch.setattr(elements, "_CHUNK", -(-actual.numel() // 7))
        with contextlib.nullcontext() if device != "cpu" else mock.patch("torch.cuda.device"):
            fused, fused_worst = tiles.tile(run, ask[0]), elements.worst(run, ask[1])
    np.testing.assert_allclose(fused.values.numpy(), plain.values.numpy(), rtol=1e-12)
    assert fused.over == plain.over
    measures = Errors(expected, actual, limit, run.noise("y").cpu() if by_noise else None).of(metric).abs()
    sizes = [
        [measures[each.index].nan_to_num(math.inf) for each in found.worst_first]
        for found in (plain_worst, fused_worst)
    ]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.uint16, torch.uint32, torch.int64])
def test_faults_are_injected_into_integers_of_any_dtype(dtype):
    values = torch.ones(4, 3, dtype=dtype)
    run = TwoResults(values, values.clone(), None).run
    faults = tolerances.injections(run, InjectionRequest(run.info.id, "out", "actual", None)).faults
    assert [each.verdict for each in faults] == ["fail"] * 3
