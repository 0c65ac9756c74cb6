"""On a GPU these same kernels are compiled, which shows that the patched interpreter and the hardware agree."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.engine.backends.triton.backend import TritonBackend
from kernelscope.engine.backends.triton.interpreter.small_floats import SmallFloat

SMALL_FLOATS = [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
CODECS = {dtype: SmallFloat(dtype) for dtype in SMALL_FLOATS}


def as_torch_rounds(values, dtype):
    largest = torch.finfo(dtype).max
    return (values.clamp(-largest, largest) if dtype.itemsize == 1 else values).to(dtype)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
@given(st.lists(st.floats(width=32), min_size=1))
def test_rounding_is_torchs(dtype, values):
    codec = CODECS[dtype]
    got = codec.decode(codec.encode(np.array(values, np.float32)))
    np.testing.assert_array_equal(got, as_torch_rounds(torch.tensor(values), dtype).float().numpy())


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_every_tie_goes_to_even(dtype):
    codec = CODECS[dtype]
    values = codec.decode(np.arange(256**dtype.itemsize // 2, dtype=codec.storage))
    values = values[np.isfinite(values)].astype(np.float64)
    assert not (codec.encode((values[1:] + values[:-1]) / 2) % 2).any()


@triton.jit
def _copy(source_ptr, target_ptr):
    at = tl.arange(0, 256)
    tl.store(target_ptr + at, tl.load(source_ptr + at).to(target_ptr.dtype.element_ty))


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_casts_round_to_nearest_and_fp8_saturates(scope, device, dtype):
    values = torch.randn(256, generator=torch.Generator().manual_seed(0)) * torch.logspace(-4, 6, 256)
    small, back = torch.empty(256, dtype=dtype, device=device), torch.empty(256, device=device)
    _copy[(1,)](values.to(device), small)
    _copy[(1,)](small, back)
    assert torch.equal(back.cpu(), as_torch_rounds(values, dtype).float())


@triton.jit
def _assorted(x_ptr, out_ptr, total_ptr):
    at = tl.arange(0, 16)
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, -x - x * 2)
    tl.store(out_ptr + 16 + at, tl.cumsum(x))
    tl.store(out_ptr + 32 + at, tl.maximum(x, 1.0))
    tl.store(out_ptr + 48 + at, tl.clamp(x, -1.0, 2.0))
    tl.store(out_ptr + 64 + at, tl.argmax(x, 0) + tl.zeros((16,), tl.bfloat16))
    tl.store(out_ptr + 80 + at, tl.fma(x, x, x))
    tl.store(out_ptr + 96 + at, tl.maximum(tl.full((16,), float("nan"), tl.float32), x))
    tl.atomic_add(total_ptr + at % 2, x)


def test_bf16_operations(scope, device):
    x = torch.tensor([-3, 1, 2, -0.5, 7, 0, -6, 2, 1, 1, -4, 3, 0.5, 2, -1, 5], dtype=torch.bfloat16, device=device)
    out, total = x.new_empty(7, 16), x.new_ones(2)
    _assorted[(1,)](x, out, total)
    want = [-3 * x, x.cumsum(0), x.clamp_min(1), x.clamp(-1, 2), torch.full_like(x, 4), x * x + x, x]
    assert out.tolist() == torch.stack(want).tolist()
    assert total.tolist() == (1 + x.view(8, 2).sum(0)).tolist()


def test_an_interpreter_that_fails_the_self_test_is_refused(device, monkeypatch):
    if device != "cpu":
        pytest.skip("Triton compiles in this process")
    from triton.runtime.interpreter import InterpreterBuilder

    monkeypatch.setattr(InterpreterBuilder, "create_fadd", InterpreterBuilder.create_fsub)
    assert "failed its self-test (bf16 addition" in TritonBackend().why_unavailable("no GPU")


@triton.jit
def _copy_unless_first(x_ptr, y_ptr):
    at = tl.arange(0, 8)
    tl.store(y_ptr + tl.program_id(0) * 8 + at, tl.load(x_ptr + at, (at < 5) & (tl.program_id(0) > 0), 0.0))


def test_a_scalar_comparison_can_be_part_of_a_mask(scope, device):
    y = torch.ones(2, 8, device=device)
    _copy_unless_first[(2,)](torch.ones(8, device=device), y)
    assert y.sum(1).tolist() == [0, 5]
