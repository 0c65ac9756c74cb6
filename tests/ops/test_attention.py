"""Flash attention with grouped heads against PyTorch's own attention in float64, and the gallery's faults of it."""

import pytest
import torch

from kernelscope.kernels import gqa_flash_attention as kernel
from kernelscope.references import gqa_flash_attention as reference

pytestmark = pytest.mark.usefixtures("scope")

OUTPUTS = ("out", "dq", "dk", "dv")
FAULTS = {"leaky_mask": set(OUTPUTS), "short_ln2": {"dq"}, "lost_queries": {"dk", "dv"}}


def draw(device, dtype=torch.float64, B=1, HKV=1, G=2, T=35, D=8):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(B, heads, T, D, generator=generator).to(device, dtype) for heads in (HKV * G, HKV, HKV, HKV * G)
    ]


@torch.enable_grad()
def by_pytorch(q, k, v, d_out):
    leaves = [each.detach().double().requires_grad_() for each in (q, k, v)]
    out = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=True)
    return out.detach(), *torch.autograd.grad(out, leaves, d_out.double())


def assert_right(found, inputs, atol):
    assert {each.dtype for each in found} == {inputs[0].dtype}
    torch.testing.assert_close(found, by_pytorch(*inputs), atol=atol, rtol=0, check_dtype=False)


@pytest.mark.parametrize("module", [reference, kernel], ids=["reference", "kernel"])
@pytest.mark.parametrize(
    "sizes", [{"B": 2, "HKV": 2, "T": 5}, {"G": 3, "T": 33, "D": 5}, {"G": 1, "T": 64, "D": 128}, {"T": 1}], ids=str
)
def test_in_float64_only_rounding_remains(device, module, sizes):
    inputs = draw(device, **sizes)
    assert_right(module.gqa_flash_attention(*inputs), inputs, 1e-13)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_each_dtype_is_as_exact_as_it_can_be(device, dtype):
    """The values reach about 4. TF32 would miss the limit of fp32 a hundredfold."""
    inputs = draw(device, dtype, T=70)
    assert_right(
        kernel.gqa_flash_attention(*inputs), inputs, torch.finfo(dtype).eps * (4 if dtype.itemsize == 2 else 32)
    )


def test_scores_whose_exp_overflows(device):
    q, k, *_ = inputs = draw(device)
    q[..., 0] = k[..., 0] = 60
    assert_right(kernel.gqa_flash_attention(*inputs), inputs, 1e-9)


@torch.enable_grad()
def test_autograd_takes_strided_inputs_and_an_expanded_gradient(device):
    *leaves, d_out = (each.transpose(1, 2).contiguous().transpose(1, 2) for each in draw(device, HKV=2, T=5))
    out = kernel.attention(*(each.requires_grad_() for each in leaves))
    out.sum().backward()
    assert_right((out, *(each.grad for each in leaves)), (*leaves, torch.ones_like(d_out)), 1e-13)


@pytest.mark.parametrize(
    ("q", "k", "words"),
    [
        ((1, 3, 4, 8), (1, 2, 4, 8), "2 key heads do not divide 3"),
        ((1, 2, 4, 8), (1, 2, 5, 8), "differ only"),
        ((2, 4, 8), (2, 4, 8), "four axes"),
        ((1, 1, 4, 129), (1, 1, 4, 129), "from 1 to 128"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(q, k, words):
    with pytest.raises(ValueError, match=words):
        kernel.attention(torch.zeros(q), torch.zeros(k), torch.zeros(k))


@pytest.mark.slow
@pytest.mark.parametrize("backward", [False, True])
def test_gradients_are_checked_unasked(check, backward):
    (judgement,) = check("gqa_flash_attention", preset="small", dtype="fp32", backward=backward).judgements
    further = ("q.grad", "k.grad", "v.grad") if backward else ()
    assert judgement.verdict == "pass" and tuple(each.output for each in judgement.checks) == OUTPUTS + further


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_plain_in_fp32_and_within_the_usual_tolerance_in_16_bits(check, run, name):
    (judgement,) = check(name, dtype="fp32").judgements
    assert {each.output for each in judgement.checks if each.failed} == FAULTS[name]
    for dtype in ("fp16", "bf16"):
        result = run(name, dtype=dtype)
        for output in OUTPUTS:
            assert torch.allclose(result.values("triton", output), result.values("reference", output), 1e-2, 1e-2)
