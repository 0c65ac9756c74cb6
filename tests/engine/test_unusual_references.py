"""References that hide their ops from the shadows, and data that could loosen the expected rounding."""

import math

import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import kernelscope


def verdict(*arguments, **options):
    return kernelscope.check(*arguments, explain=0, **options).verdict


def in_float64(function):
    return lambda *inputs: function(*(each.double() for each in inputs)).to(inputs[0].dtype)


def test_a_reference_that_is_a_kernel_has_a_truth(run):
    from kernelscope.kernels import linear

    of_kernel = run("linear", preset="small", reference=f"{linear.__file__}:linear")
    (output,) = of_kernel.info.outputs
    wanted = run("linear", preset="small").values("truth", "y")
    torch.testing.assert_close(of_kernel.values("truth", output.name), wanted, atol=1e-12, rtol=0)


def causal_attention(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(later, -torch.inf).softmax(-1) @ v


def with_its_own_back_end(q, k, v):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def with_flex(q, k, v):
    from torch.nn.attention.flex_attention import flex_attention

    return flex_attention(q, k, v, lambda score, batch, head, i, j: torch.where(i >= j, score, -torch.inf))


@torch.inference_mode()
def in_inference_mode(q, k, v):
    return causal_attention(q.float().reshape(q.shape), k.to(torch.float32), v.float()).to(q.dtype)


@torch.library.custom_op("kernelscope_tests::attention", mutates_args=())
def custom_op(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return causal_attention(q, k, v)


@pytest.mark.parametrize(
    "reference",
    [
        with_its_own_back_end,
        in_inference_mode,
        pytest.param(lambda q, k, v: custom_op(q, k, v), marks=pytest.mark.slow, id="custom op"),
        pytest.param(with_flex, marks=pytest.mark.slow),
    ],
)
def test_the_truth_of_attention_however_it_is_called(normal, reference):
    inputs = normal(3, 1, 2, 32, 16, dtype=torch.bfloat16)
    report = kernelscope.check(reference, in_float64(causal_attention), *inputs)
    assert report.verdict == "pass"
    torch.testing.assert_close(report.tensor(side="truth"), causal_attention(*inputs.double()), atol=1e-13, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("peak", [1, 3])
def test_the_backward_pass_of_fused_attention_passes_and_half_of_it_does_not(normal, peak):
    def halved(q, k, v):
        return with_its_own_back_end(q / 2 + q.detach() / 2, k, v)

    q, k, v = normal(3, 1, 2, 256, 64, dtype=torch.bfloat16)
    assert verdict(causal_attention, with_its_own_back_end, q * peak, k * peak, v, backward=True) == "pass"
    assert verdict(causal_attention, halved, q * peak, k * peak, v, backward=True) == "fail"


def test_a_reference_may_work_through_python_floats(normal):
    def summed(x):
        return torch.tensor([math.fsum(row) for row in (x / 3).tolist()], device=x.device)

    x = normal(40, 100)
    assert (verdict(summed, lambda x: x.sum(1) / 3, x), verdict(summed, lambda x: x.sum(1) / 3.01, x)) == (
        "pass",
        "fail",
    )


def test_shapes_that_depend_on_rounding_follow_the_truth(normal):
    def routed(x, weight):
        chosen = ((x @ weight).argmax(1) == 0).nonzero()[:, 0]
        return torch.zeros_like(x).index_add(0, chosen, x[chosen] * 3)

    x, weight = normal(2048, 32, dtype=torch.bfloat16), normal(32, 2, dtype=torch.bfloat16)
    weight[:, 1] = weight[:, 0] + weight[:, 1] / 4
    assert not torch.equal(routed(x, weight), in_float64(routed)(x, weight))
    assert verdict(routed, in_float64(routed), x, weight) == "pass"


def test_zeros_do_not_pass_for_a_result_that_jitter_would_ruin(normal):
    def inverse(x):
        return torch.linalg.pinv(x[:, :4] @ x[:4])

    x = normal(48, 48)
    assert (verdict(inverse, inverse, x), verdict(inverse, torch.zeros_like, x)) == ("pass", "fail")


def test_a_result_that_is_the_error_of_a_cast_keeps_the_cast(normal):
    def split(x):
        high = (x * 3).half()
        return high, x * 3 - high.float()

    x = normal(32, 64)
    assert (verdict(split, split, x), verdict(split, lambda x: (split(x)[0], x * 0), x)) == ("pass", "fail")


def test_what_padding_holds_is_not_taken_for_noise(normal):
    leftovers = iter((normal(99, 8, 24) * 10).exp())

    def padded(x):
        return torch.cat([x.exp(), next(leftovers)], 1)

    x, options = normal(8, 40), {"padding": "out[:, 40:]"}
    assert verdict(padded, lambda x: F.pad(x.exp(), (0, 24)), x, **options) == "pass"
    assert verdict(padded, lambda x: F.pad(x.exp() * 1.001, (0, 24)), x, **options) == "fail"


def test_an_argument_beside_the_data_loosens_nothing(normal):
    def in_bf16(x, weight):
        return (x.bfloat16() @ weight.bfloat16()).float()

    x, weight, gain, other = normal(32, 64), normal(64, 64), normal(1).bfloat16(), normal(99, 99).bfloat16()
    assert verdict(lambda x, w, g: x @ w * g, lambda x, w, g: in_bf16(x, w) * g, x, weight, gain) == "fail"
    assert verdict(lambda x, w, o: (x @ w, o * 3), lambda x, w, o: (in_bf16(x, w), o * 3), x, weight, other) == "fail"
    assert verdict(lambda x, g: x * g, lambda x, g: (x.float() * g).double(), x.double() / 3, gain.float()) == "fail"


@pytest.mark.gpu
@pytest.mark.parametrize("fast", [False, True])
def test_fp8_tensor_cores_pass(normal, fast):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs fp8 tensor cores")
    a, b, scale = *normal(2, 128, 4096).to(torch.float8_e4m3fn), torch.tensor(0.1, device="cuda")

    def fused(a, b, scale):
        return torch._scaled_mm(a, b.T, scale, scale, out_dtype=torch.bfloat16, use_fast_accum=fast)

    assert verdict(lambda a, b, scale: (a.float() @ b.float().T * scale**2).bfloat16(), fused, a, b, scale) == "pass"


@pytest.mark.gpu
def test_the_weight_gradient_of_cudnn_passes(normal):
    def unfolded(x, weight):
        return (weight.flatten(1) @ F.unfold(x, 3, padding=1)).view(x.shape)

    def convolved(x, weight):
        return F.conv2d(x.contiguous(memory_format=torch.channels_last), weight, padding=1)

    assert verdict(unfolded, convolved, normal(8, 64, 32, 32), normal(64, 64, 3, 3) / 24, backward=True) == "pass"
