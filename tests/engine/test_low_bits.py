"""Formats of 8 bits and fewer: comparing and decoding them, their own loss, and mistakes of convention."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kernelscope
from kernelscope.engine.common.swizzling import swizzled_order
from kernelscope.engine.low_bits import schemes
from kernelscope.engine.queries.stored_values import stored_value
from kernelscope.schema.report import OutputInfo

check = partial(kernelscope.check, explain=0)
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def in_groups(values, group, top, codes, scales=lambda each: each):
    """Quantises and dequantises along the last axis."""
    groups = values.float().unflatten(-1, (-1, group))
    scale = scales(groups.abs().amax(-1, keepdim=True) / top)
    return (codes(groups / scale) * scale).flatten(-2)


def fp4(values):
    grid = E2M1.to(values.device)
    return grid[(values.abs()[..., None] - grid).abs().argmin(-1)] * values.sign()


def fp8(values):
    return values.clamp(-448, 448).to(torch.float8_e4m3fn).float()


QUANTISERS = {
    "int8": partial(in_groups, group=128, top=127, codes=torch.round),
    "int4": partial(in_groups, group=32, top=7, codes=torch.round, scales=lambda each: each.half().float()),
    "fp8": partial(in_groups, group=64, top=448, codes=fp8),
    "mxfp4": partial(in_groups, group=32, top=4, codes=fp4, scales=lambda each: each.log2().floor().exp2()),
    "nvfp4": partial(in_groups, group=16, top=6, codes=fp4, scales=fp8),
}


def linear(x, w):
    return x @ w.T


@pytest.mark.parametrize("dtype", FP8, ids=str)
def test_every_fp8_must_be_the_nearest_value(normal, dtype, tmp_path):
    def coded(x, factor=1.0):
        return (x.abs() * 3 + 0.1).mul(factor).to(dtype)

    def one_step_off(x):
        codes = coded(x)
        codes.view(torch.uint8)[2, 3] += 1
        return codes

    x = normal(8, 32)
    assert check(coded, lambda x: ((x.abs() + 0.1 / 3) * 3).to(dtype), x)
    report = check(coded, one_step_off, x)
    assert not report and report.to_dict()["outputs"][0]["mismatched"] == 1
    report.save(tmp_path / "a.ksrun")
    assert kernelscope.compare(coded(x), coded(x)) and not kernelscope.compare(coded(x), coded(x, 1 / 4))


@given(st.floats(-500, 500, width=32), st.sampled_from([(schemes.E4M3, FP8[0]), (schemes.E5M2, FP8[1])]))
def test_an_emulated_format_rounds_as_the_real_one(value, formats):
    value = torch.tensor(value).clamp(-448, 448)
    assert formats[0].rounded(value.double()) == value.to(formats[1]).double()


@pytest.mark.parametrize(
    ("raw", "dtype", "named", "precision", "decoded"),
    [
        (124, torch.float8_e8m0fnu, "float8_e8m0fnu", None, ("e8m0: 2^-3",)),
        (0xB7, torch.uint8, "float4_e2m1fn_x2", None, ("fp4: 6, -1.5",)),
        (0xB7, torch.uint8, "uint8", "int4", ("int4: 7, 11; signed 7, -5",)),
        (0x38, torch.uint8, "uint8", "nvfp4", ("fp4: -0, 1.5", "e4m3: 1")),
        (0x7F, torch.uint8, "uint8", "mxfp4", ("fp4: -6, 6", "e8m0: 2^0")),
        (0x01FF807F, torch.int32, "int32", "int8", ("int8: 127, -128, -1, 1",)),
        (1234, torch.int32, "int32", None, ()),
    ],
)
def test_an_element_is_decoded(raw, dtype, named, precision, decoded):
    value = torch.tensor(raw, dtype=torch.uint8 if dtype.itemsize == 1 else dtype).view(dtype)
    assert stored_value("a", value, OutputInfo("out", (), named, ()), precision).decoded == decoded


@pytest.mark.slow
@pytest.mark.parametrize("name", QUANTISERS)
def test_only_what_the_kernel_adds_is_judged(normal, name):
    def quantised(x, w, kept=128):
        left = x.float() if name == "int4" else QUANTISERS[name](x)
        return (left[:, :kept] @ QUANTISERS[name](w)[:, :kept].T).to(x.dtype)

    x, w = normal(24, 128, dtype=torch.float16), normal(48, 128, dtype=torch.float16).flip(0)
    report = check(linear, quantised, x, w, precision=name)
    split, exact = report.to_dict()["outputs"][0]["quantisation"], linear(x.double(), w.double())
    assert report and name.removeprefix("mx") in report.summary and split["kernel_snr"] > split["format_snr"] + 6
    assert split["format_snr"] == pytest.approx(
        20 * (exact.norm() / (quantised(x, w) - exact).norm()).log10().item(), abs=0.3
    )
    # One lost term of 128 is a smaller error than that of 4 bits.
    assert check(linear, partial(quantised, kept=127), x, w, precision=name).verdict == "fail"


@pytest.mark.slow
def test_a_scheme_that_is_not_known_is_held_to_a_usual_one(normal):
    def rotated(x, w, top=127, factor=1.0):
        basis = torch.linalg.qr(w[:128].float())[0]
        quantised = partial(in_groups, group=128, top=top, codes=torch.round)
        return quantised(x @ basis) @ quantised(w @ basis).T * factor

    x, w = normal(24, 128), normal(128, 128).flip(0)
    assert "not reproduced" in (report := check(linear, rotated, x, w, precision="int8")).summary and report
    wrong = partial(rotated, top=95), partial(rotated, top=31), partial(rotated, factor=1.008)
    assert [check(linear, each, x, w, precision="int8").verdict for each in wrong] == ["unsure", "fail", "fail"]


@pytest.mark.slow
def test_a_quantised_result_and_a_mistake_against_an_unquantised_reference(normal):
    x, w = normal(24, 128), normal(48, 128).flip(0)
    assert check(torch.nn.SiLU(), lambda x: QUANTISERS["fp8"](x * x.sigmoid()), x, precision="fp8")
    for codes, said in ((lambda y: y.round() + 1, "zero point"), (torch.trunc, "cut toward zero")):
        report = check(linear, lambda x, w, codes=codes: x @ in_groups(w, 32, 7, codes).T, x, w, precision="int4")
        finding = report.to_dict()["findings"][0]
        assert (finding["cause"], finding["confirmed"]) == ("convention", True) and said in finding["summary"]


def dequantised(x, packed, scales, order=(0, 4), zero=8):
    codes = torch.stack([packed >> each & 15 for each in order], -1).flatten(1).float() - zero
    return x @ (codes * scales.repeat_interleave(16, 1)).T


def to_blocked(scales):
    return (
        scales.view(-1, 128, scales.shape[1] // 4, 4)
        .transpose(1, 2)
        .reshape(-1, 4, 32, 4)
        .transpose(1, 2)
        .reshape(scales.shape)
    )


def test_the_swizzled_layout_is_that_of_tensor_cores():
    offsets = torch.arange(256 * 8).view(256, 8)
    assert torch.equal(swizzled_order(256, 8), to_blocked(offsets).flatten()) and swizzled_order(100, 8) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("said", "wrong"),
    [
        ("nibbles of each byte exchanged", partial(dequantised, order=(4, 0))),
        ("zero point that is 1 too small", partial(dequantised, zero=7)),
        ("zero point that is 8 too small", partial(dequantised, zero=0)),
        ("signed nibbles", lambda x, q, s: dequantised(x, q ^ 0x88, s)),
        ("scales inverted", lambda x, q, s: dequantised(x, q, 1 / s)),
        ("first group's scale", lambda x, q, s: dequantised(x, q, s[:, :1].expand_as(s))),
        ("plain where it is swizzled", lambda x, q, s: dequantised(x, q, to_blocked(s))),
    ],
)
def test_a_mistake_of_convention_is_confirmed(normal, said, wrong):
    packed, scales = (normal(128, 32) * 1e4).long().to(torch.uint8), normal(128, 4).abs() + 0.5
    finding = check(dequantised, wrong, normal(8, 64), packed, scales, explain=30).to_dict()["findings"][0]
    assert (finding["cause"], finding["confirmed"]) == ("convention", True) and said in finding["summary"]
