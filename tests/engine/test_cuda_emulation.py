"""Files written for a GPU. With one these tests run on it; without, they prove the pretence."""

import textwrap

import pytest
import torch

KERNEL = """
    from triton.language.extra import libdevice
    from triton.language.extra.cuda.libdevice import tanh

    {decorator}
    @triton.jit
    def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr = 16):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, at < n, 1.0)
        tl.store(y_ptr + at, {expression}, at < n)

    def launch(x):
        y = torch.empty(x.shape, device="cuda")
        kernel[lambda meta: [triton.cdiv(meta["n"], meta["BLOCK"])]](x, y, x.numel())
        return y
"""
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs these")


@pytest.fixture
def kernel(model):
    def kernel(reference, expression, decorator=""):
        more = KERNEL.format(expression=expression, decorator=decorator)
        return model(f"return {reference}", "return launch(x)", "torch.rand(6, 8).cuda() + 0.1", more=more)

    return kernel


@pytest.mark.slow
@pytest.mark.parametrize(
    "habit",
    [
        "assert x.is_cuda and x.device.type == 'cuda' and torch.cuda.is_available()",
        "x = x.cuda().to('cuda:0').to(0).to(torch.device('cuda')).to(device=x.device)",
        "x = x + torch.zeros(8, device=x.device) + x.new_zeros(8, device='cuda') + torch.tensor(0, device=0)",
        "nn.Linear(2, 2, device='cuda').cuda().to(x.device)",
        "assert x.device == triton.runtime.driver.active.get_active_torch_device()",
        "assert torch.cuda.get_device_properties(x.device).multi_processor_count",
        "assert torch.cuda.get_device_capability() >= (8, 0)",
        "with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.Stream()): torch.cuda.synchronize()",
        "torch.randn(2, device='cuda', generator=torch.Generator(device='cuda').manual_seed(1))",
        "with torch.autocast('cuda'): assert (x @ x.T).dtype == torch.half",
        "torch.set_default_device('cuda'); x = x + torch.zeros(8)",
    ],
)
def test_habits(check, model, habit):
    report = check(model("return x", f"{habit}\n        return x"))
    assert report.verdict == "pass", report.judgements[0].summary


def test_the_kernel_is_not_passed_over_for_its_cpu_fallback(check, model):
    assert check(model("return x", "return -x if x.is_cuda else x")).verdict == "fail"


def test_autotuning(check, kernel, device):
    tune = "@triton.autotune([triton.Config({'BLOCK': n}) for n in (8, 32)], key=['n'])"
    (judgement,) = check(kernel("2 * x", "2 * x", tune)).judgements
    assert judgement.verdict == "pass" and ("first autotune config" in str(judgement.warnings)) == (device == "cpu")


@pytest.mark.parametrize(
    ("reference", "expression"),
    [
        ("x.tanh() + x.erf() + x.log1p()", "tanh(x) + libdevice.erf(x) + tl.extra.cuda.libdevice.log1p(x)"),
        ("x**2.5 + x.rsqrt() + x.exp()", "libdevice.pow(x, 2.5) + libdevice.rsqrt(x) + libdevice.fast_expf(x)"),
        (
            "(9 * x).round() + x / 3",
            "tl.where(libdevice.isnan(x), 0, libdevice.llrint(9 * x)) + libdevice.div_rn(x, 3.0)",
        ),
    ],
)
def test_libdevice(check, kernel, reference, expression):
    report = check(kernel(reference, expression))
    assert report.verdict == "pass", report.judgements[0].summary


@no_gpu
@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("libdevice.j0(x)", "libdevice.j0 cannot be emulated"),
        ("tl.inline_asm_elementwise('mov.b32 $0, $1;', '=f,f', [x], tl.float32, True, 1)", "Inline assembly cannot"),
    ],
)
def test_what_a_kernel_cannot_do_here_is_named_with_its_line(check, kernel, expression, words):
    (judgement,) = check(kernel("x", expression)).judgements
    assert judgement.verdict == "error" and words in judgement.summary and expression in judgement.error.location.code


@no_gpu
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("from torch.utils import cpp_extension; cpp_extension.load_inline('a', '', 'b')", "CUDA C++ extension"),
        ("torch.cuda.CUDAGraph()", "CUDA graph"),
        ("torch.cuda.mem_get_info()", "needs a real GPU: `torch.cuda.mem_get_info()`"),
    ],
)
def test_what_a_launcher_cannot_do_here_is_named(check, model, line, words):
    assert words in check(model("return x", line)).judgements[0].summary


@no_gpu
def test_the_pretence_ends_with_the_run(check, model):
    check(model("return x", "raise ValueError('cuda')"))
    assert not torch.zeros(1).is_cuda and not torch.cuda.is_available() and type(torch.Generator()) is torch.Generator


def test_a_backward_kernel_runs_and_is_judged(check, model):
    more = """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(context, gradient):
                assert gradient.is_cuda
                out = torch.empty(gradient.shape, device="cuda")
                out[:-1] = (2 * context.saved_tensors[0] * gradient)[:-1]
                return out
    """
    (judgement,) = check(model("return x * x", "return Square.apply(x)", more=more), backward=True).judgements
    assert {each.output: each.metrics.actual_nan for each in judgement.checks} == {"out": 0, "x.grad": 8}


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrapper",
    [
        "op = torch.library.custom_op('mine::double', launch, mutates_args=(), device_types='cuda', "
        "schema='(Tensor x) -> Tensor')",
        "op = torch.compile(lambda x: launch(x + 0), backend='eager')",
    ],
)
def test_a_launch_inside_a_custom_op_or_compiled_code(check, model, wrapper):
    more = textwrap.dedent(KERNEL.format(expression="2 * x", decorator="")).replace('"cuda"', "x.device") + wrapper
    report = check(model("return 2 * x", "return op(x)", more=more))
    assert report.verdict == "pass", report.judgements[0].summary


@no_gpu
def test_python_that_triton_would_not_compile_gets_a_warning(check, kernel):
    assert "global TWO" in check(kernel("2 * x", "TWO * x", "TWO = 2.0")).judgements[0].warnings[0]
