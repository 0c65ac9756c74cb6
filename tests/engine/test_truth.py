"""The float64 truth of references as people write them, and the noise rule on top of it."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import kernelscope
from kernelscope.schema.variants import VALUES

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def in_float64(function):
    """Returns the function as exact as a kernel can be: in float64, and rounded once."""
    return lambda *inputs: function(*(each.double() for each in inputs)).to(inputs[0].dtype)


def with_casts(x):
    assert x.dtype == torch.bfloat16
    out = torch.zeros(x.shape, dtype=torch.float32, device=x.device)
    out[:] = x.float().exp().half() * torch.arange(x.shape[-1], device=x.device) / 3
    return (out / (x.sum().item() + torch.finfo(x.dtype).eps)).to(torch.bfloat16)


def test_casts_assertions_and_finfo_need_no_change(normal):
    x = normal(4, 40, dtype=torch.bfloat16)
    wanted = x.double().exp() * torch.arange(40, device=x.device) / 3 / (x.double().sum() + 2**-7)
    truth = kernelscope.check(with_casts, with_casts, x).tensor(side="truth")
    torch.testing.assert_close(truth, wanted, atol=0, rtol=1e-14)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_default_epsilon_stays_that_of_the_working_dtype(normal, dtype):
    def norm(x):
        return F.rms_norm(x, (64,))

    report = kernelscope.check(norm, norm, normal(8, 64, dtype=dtype) * 1e-3)
    assert report and report.to_dict()["outputs"][0]["reference_bits"] > 7


def test_random_draws_captured_weights_and_bit_views(normal):
    weight = normal(32, 32)

    def reference(x):
        return F.dropout(x @ weight + torch.randn_like(x), 0.5).view(torch.int32).abs().view(torch.float32)

    report = kernelscope.check(reference, reference, normal(8, 32))
    assert report and report.to_dict()["outputs"][0]["reference_bits"] > 20


MODULES = {
    "conv": lambda: (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)),
        (2, 3, 9, 9),
    ),
    "transformer": lambda: (nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True).eval(), (2, 9, 32)),
    "lstm": lambda: (nn.LSTM(8, 16, batch_first=True), (2, 7, 8)),
    "norms": lambda: (nn.Sequential(nn.GroupNorm(2, 4), nn.Softmax(-1), nn.Upsample(scale_factor=2)), (3, 4, 40)),
}


@pytest.mark.slow
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", MODULES)
def test_real_modules_have_a_truth_and_a_small_fault_fails(normal, device, name, backward):
    torch.manual_seed(0)
    module, shape = MODULES[name]()
    module, x = module.to(device), normal(*shape)
    before = {key: each.clone() for key, each in module.state_dict().items()}
    report = kernelscope.check(module, lambda x: module(x * 3 / 3), x, backward=backward)
    assert report and not report.to_dict()["warnings"], str(report)
    # A function has no buffers of its own, so those are compared only between modules.
    outputs = [each for each in report.to_dict()["outputs"] if not each["name"].endswith("(buffer)")]
    outputs += [each for each in kernelscope.check(module, module, x).to_dict()["outputs"] if each["dtype"] == "fp32"]
    assert all(each["against"] == "truth" for each in outputs)
    assert kernelscope.check(module, lambda x: module(x.half().float()), x).verdict == "fail"
    assert kernelscope.check(module, module, x) and all(
        torch.equal(each, module.state_dict()[key])
        for key, each in before.items()
        if "running" not in key and "num" not in key
    )


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: torch.from_numpy(x.cpu().numpy() ** 2).to(x.device),
        lambda x: torch.from_dlpack(x.__dlpack__()).square(),
    ],
)
def test_with_no_truth_it_falls_back_and_says_so(normal, reference):
    report = kernelscope.check(reference, lambda x: x * x, normal(40))
    assert report and "there is no truth" in report.to_dict()["warnings"][0]
    assert not kernelscope.check(reference, lambda x: x * x * 1.001, normal(40))


def test_rounding_that_belongs_to_the_contract(normal):
    def stated(x):
        return kernelscope.rounded(x.exp(), torch.bfloat16).float().log()

    x = normal(16, 64)
    assert kernelscope.check(stated, lambda x: (1 / (-x).exp()).bfloat16().float().log(), x)
    assert kernelscope.check(stated, lambda x: x, x).verdict == "fail"
    assert (
        "less exact of the two" in kernelscope.check(lambda x: x.exp().bfloat16().float().log(), lambda x: x, x).summary
    )


def test_a_quantiser_may_fall_either_way_only_at_a_threshold(normal):
    def quantise(x, scale=lambda x: x / 0.3):
        return scale(x).round() * 0.3

    x = normal(64, 64)
    x[::2] = (x[::2].round() + 0.5) * 0.3
    assert kernelscope.check(quantise, lambda x: quantise(x, lambda x: (x.double() / 0.3).float()), x)
    assert kernelscope.check(quantise, lambda x: (x / 0.3).floor() * 0.3, x).verdict == "fail"


def test_fp8_outputs(normal):
    def cast(x):
        return (x * 3.3).to(torch.float8_e4m3fn)

    x = normal(64, 64, dtype=torch.bfloat16)
    assert kernelscope.check(cast, lambda x: cast(x.float()), x)
    assert kernelscope.check(cast, lambda x: cast(x * 1.05), x).verdict == "fail"


def test_a_copy_must_be_exact(normal):
    x = normal(8, 8, dtype=torch.bfloat16)
    assert kernelscope.check(lambda x: x.T.contiguous(), lambda x: x.T * (1 + 2**-7), x).verdict == "fail"


def test_a_huge_mask_value_loosens_nothing(normal):
    def scores(x, factor=1.0):
        return x.exp() * factor + torch.full_like(x, -1e9).triu(1)

    assert kernelscope.check(scores, lambda x: scores(x, 1.0001), normal(64, 64)).verdict == "fail"


def test_integers_are_exact_but_for_ties(device):
    x = torch.tensor([[1.0, 3.0, 3.0], [2.0, 1.0, 0.0]], device=device)
    ties = {"out": lambda chosen, x: x.gather(1, chosen[:, None])}

    def verdict(candidate, **options):
        return kernelscope.check(lambda x: x.argmax(1), candidate, x, **options).verdict

    assert verdict(lambda x: 2 - x.flip(1).argmax(1)) == "pass" and verdict(lambda x: x.argmin(1)) == "fail"
    assert verdict(lambda x: 2 - x.flip(1).argmax(1), ties=ties) == "pass"
    assert verdict(lambda x: x.argmin(1), ties=ties) == verdict(lambda x: x.argmax(1) + 9, ties=ties) == "fail"


def test_a_bias_that_cannot_be_explained_is_unsure(normal):
    def in_numpy(x):
        return torch.from_numpy(x.float().exp().cpu().numpy() * 1.002).to(x)

    assert kernelscope.check(torch.exp, in_numpy, normal(32, 256, dtype=torch.bfloat16)).verdict == "unsure"


FUNCTIONS = {
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "gram": lambda x: x @ x.T / 1024,
    "cumsum": lambda x: x.cumsum(-1) / 256,
    "gelu": F.gelu,
    "logsumexp": lambda x: x.logsumexp(-1),
    "mean": lambda x: x.mean(),
}


@pytest.mark.slow
@settings(max_examples=150)
@given(
    name=st.sampled_from(list(FUNCTIONS)),
    dtype=st.sampled_from(DTYPES),
    values=st.sampled_from([each for each in VALUES if each != "infinities"]),
    shape=st.tuples(st.integers(1, 20), st.integers(2, 200)),
    seed=st.integers(0, 99),
)
def test_exact_results_never_fail_and_zeros_never_pass(device, name, dtype, values, shape, seed):
    function, x = FUNCTIONS[name], torch.ones(shape, dtype=dtype, device=device)
    options = {"values": values, "seed": seed, "explain": 0}
    exact = kernelscope.check(function, in_float64(function), x, **options)
    assert exact.verdict != "fail", str(exact)
    if exact.tensor().any():
        assert not kernelscope.check(function, lambda x: torch.zeros_like(function(x)), x, **options)


@pytest.mark.slow
@settings(max_examples=30)
@given(dtype=st.sampled_from(DTYPES), at=st.integers(0, 64 * 48 - 1))
def test_one_wrong_element_fails_wherever_it_is(device, dtype, at):
    def wrong(x, w):
        y = x @ w
        y.view(-1)[at] += 0.25 * max(16, abs(y.view(-1)[at].item()))
        return y

    x, w = torch.randn(112, 256, generator=torch.Generator().manual_seed(0)).to(device, dtype).split([64, 48])
    (output,) = kernelscope.check(torch.matmul, wrong, x, w.T, explain=0).to_dict()["outputs"]
    assert (output["mismatched"], output["worst_index"]) == (1, list(divmod(at, 48)))


def test_a_reference_that_cancels_in_16_bits_keeps_its_truth(normal):
    def loss(a, b):
        return 1 - F.cosine_similarity(a, b)

    a = normal(3, 512, dtype=torch.bfloat16)
    report = kernelscope.check(loss, in_float64(loss), a, a + 0.01 * normal(3, 512, dtype=torch.bfloat16))
    assert report and "less exact of the two" in report.summary


def test_a_small_fault_in_an_fp32_result_of_16_bit_inputs(normal):
    def loss(x, factor=1.0):
        return x.float().logsumexp(-1) * factor

    x = normal(32, 100, dtype=torch.bfloat16)
    assert "though rounding hides it" in kernelscope.check(loss, lambda x: loss(x, 1.00003), x).summary
    assert kernelscope.check(loss, lambda x: x.float().exp().sum(-1).log(), x)


def test_with_no_room_for_the_truth_it_falls_back_and_says_so(monkeypatch):
    monkeypatch.setattr("kernelscope.engine.loading.memory_budget.available", lambda device: 1000)
    reports = [kernelscope.check(torch.exp, each, torch.linspace(0, 1, 99)) for each in (torch.exp, torch.expm1)]
    assert [each.verdict for each in reports] == ["pass", "fail"]
    assert all("the float64 run does not fit in memory" in str(each) for each in reports)


@pytest.mark.parametrize(("more", "passes"), [(0.0, True), (-4e-5, False)])
def test_a_bias_that_the_references_own_rounding_has_too_is_no_doubt(normal, more, passes):
    def reference(x):
        for _ in range(1000):
            x = x + 5e-8  # Each of these is lost in fp32.
        return x

    def candidate(x):
        return torch.from_numpy(x.cpu().numpy() + more).to(x.device)

    report = kernelscope.check(reference, candidate, 1 + normal(16, 64).sigmoid(), explain=0)
    assert report.to_dict()["logic"] == "unknown" and bool(report) == passes, report.summary
