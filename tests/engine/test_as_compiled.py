"""Where the interpreter would differ from the compiler. On a GPU these kernels are compiled, to the same values."""

import runpy

import pytest
import torch
import triton

import kernelscope

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Triton deprecates some of this syntax.
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs these")
OUR_GAP = "a gap in Kernelscope's emulation"
KERNEL = """
from triton.language import reduce, static_range

@triton.jit
def add(a, b):
    return a + b

@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b

@triton.jit
def decay(a, x, b, y):
    return a * b, x * b + y

@triton.jit
def halved(a):
    return tl.sum(a + tl.zeros((2,), tl.float32)) / 4

@triton.jit
def kernel(x_ptr, y_ptr, n, big, exact: tl.float64, wide: tl.int64, N: tl.constexpr):
    at = tl.arange(0, N)
    x = tl.load(x_ptr + at)
    {body}
    tl.store(y_ptr + at, y)

def launch(x, dtype=None):
    y = torch.empty_like(x, dtype=dtype)
    kernel[(1,)](x, y, 3, 2**31 + 1, 0.1, 2**20, len(x))
    return y
"""
AT = torch.arange(16)
X = (AT - 8.0).double()


def toward_zero(values):
    every = torch.arange(0x7C00, dtype=torch.int16).view(torch.half).double()
    return values.sign() * every[torch.searchsorted(every, values.abs(), right=True) - 1]


@pytest.fixture
def launcher(source):
    return lambda body: runpy.run_path(source(KERNEL.format(body=body.replace("\n", "\n    "))))["launch"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = x > -3 and at < 12", (X > -3) & (AT < 12)),
        ("y = x > 3 or at < 2 or N == 0", (X > 3) | (AT < 2)),
        ("y = not (x > 0)", X <= 0),
        ("y = N > 0 and n > 2 and x > 0", X > 0),
        ("y = tl.where(N == 0 and undefined, 0.0, x)", X),
        ("y = min(max(x, -2.0), 5.0, at.to(tl.float32))", X.clamp(-2, 5)),
        ("y = x\nfor i in range(n):\n    y += i.to(tl.float32)", X + 3),
        ("y = x\nfor i in range(2**31, 2**31 + 2):\n    y += (i % 4).to(tl.float32)", X + 1),
        ("y = x\nfor i in static_range(3):\n    y += i", X + 3),
        ("a, b = -7, 2\ny = x + a // b", X - 3),
        ("a: tl.int32 = -7\ny = x + a % 2", X - 1),
        ("y = x + (-7 if n > 0 else 1) // 2", X - 3),
        ("y = x + N.value", X + 16),
        ("y = x.to(tl.float64) * exact", X * 0.1),
        ("y = at + wide * wide", AT + 2**40),
        ("y = at + (big + big)", AT + 2**32 + 2),
        ("y = (x * 1e9).to(tl.int32)", (X * 1e9).clamp(-(2**31), 2**31 - 1)),
        ("y = (x * 1e4 + 1).to(tl.float16, 'rtz')", toward_zero(X * 1e4 + 1)),
        ("y = x + reduce(x, 0, add) + x.reduce(0, larger)", X - 1),
        ("y = tl.associative_scan(x, 0, larger, reverse=True)", X * 0 + 7),
        ("y = tl.associative_scan((x * 0 + 2, x), 0, decay)[1]", (X / 2.0**AT).cumsum(0) * 2.0**AT),
        ("y = tl.sort(-x) + tl.flip(x, 0) + tl.xor_sum(at + 1)", -X.flip(0) + X.flip(0) + 16),
        ("y = x + tl.sum(tl.sum(x.to(tl.float16).reshape(2, 8), -1, keep_dims=True))", X - 8),
        ("y = x + (tl.argmax(x * float('nan'), 0) < N)", X + 1),
    ],
)
def test_values(scope, device, launcher, body, expected):
    assert torch.equal(launcher(body)(X.float().to(device), torch.float64).cpu(), expected.double())


@pytest.mark.parametrize("body", ["y = x\nif x > 0:\n    y = -x", "y = x > 0 and at"])
def test_what_the_compiler_refuses_is_the_kernels_error(scope, device, launcher, body):
    with pytest.raises(triton.TritonError, match=r"ambiguous|Cannot bitcast"):
        launcher(body)(X.float().to(device))


COLUMN_SUMS = """
@triton.jit
def add(a, b):
    return a + b

@triton.jit
def kernel(x_ptr, y_ptr):
    x = tl.load(x_ptr + tl.arange(0, 1024)[:, None] * 32 + tl.arange(0, 32)[None, :])
    tl.store(y_ptr + tl.arange(0, 32), {fold})
"""


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
@pytest.mark.parametrize(
    "fold", ["tl.sum(x, 0)", "tl.reduce(x, 0, add)", pytest.param("tl.max(tl.cumsum(x, 0), 0)", marks=no_gpu)]
)
def test_a_long_sum_in_16_bits_is_a_tree(source, device, dtype, fold):
    def candidate(x):
        kernel[(1,)](x, y := x.new_empty(32))
        return y

    kernel = runpy.run_path(source(COLUMN_SUMS.format(fold=fold)))["kernel"]
    x = torch.rand(1024, 32, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    report = kernelscope.check(lambda x: x.sum(0), candidate, x, explain=0)
    assert report.verdict == "pass", report.summary


def test_a_sum_in_16_bits_rounds_its_partial_sums(scope, device, launcher):
    x = torch.tensor([256.0, 1, 1, 0], dtype=torch.bfloat16, device=device)  # Either 1 is lost beside 256.
    assert launcher("y = x * 0 + tl.sum(x)")(x)[0] == 256


PRODUCTS = """
@triton.jit
def square(x_ptr, y_ptr, PRECISION: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(y_ptr + at, tl.dot(tl.load(x_ptr + at), tl.load(x_ptr + at), input_precision=PRECISION))

@triton.jit
def scaled(a_ptr, scale_ptr, b_ptr, y_ptr):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    a = tl.load(a_ptr + rows * 32 + tl.arange(0, 32)[None, :])
    scale = tl.load(scale_ptr + rows * 2 + tl.arange(0, 2)[None, :])
    y = tl.dot_scaled(a, scale, "e2m1", tl.load(b_ptr + rows * 64 + columns), None, "bf16")
    tl.store(y_ptr + rows * 64 + columns, y)
"""


@pytest.mark.parametrize(("precision", "bits"), [("bf16x3", (15, 20)), ("bf16x6", (20, 26)), ("tf32x3", (19, 26))])
def test_products_in_several_passes(scope, normal, source, precision, bits):
    x, y = normal(2, 32, 32)
    runpy.run_path(source(PRODUCTS))["square"][(1,)](x, y, precision)
    exact = x.double() @ x.double()
    assert bits[0] < -((y - exact).norm() / exact.norm()).log2() < bits[1]


def test_block_scaled_products(scope, device, normal, source):
    codes, exponents = torch.arange(64 * 64).view(64, 64) * 7 % 13, torch.arange(128).view(64, 2) % 5 - 2
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - codes // 8 * 2)
    packed, scales = (each.to(device, torch.uint8) for each in (codes[:, ::2] + 16 * codes[:, 1::2], exponents + 127))
    b, y = (normal(64, 64) * 2**20).bfloat16(), normal(64, 64)
    runpy.run_path(source(PRODUCTS))["scaled"][(1,)](packed, scales, b, y)
    expected = (values * 2.0 ** exponents.repeat_interleave(32, 1)).double() @ b.double().cpu()
    assert (y.cpu() - expected).norm() < 1e-5 * expected.norm()


def test_products_with_an_out_dtype(normal):
    def candidate(a, b, c):
        return (
            torch.mm(a, b, out_dtype=torch.float32),
            torch.bmm(a[None], b[None], torch.float32)[0],
            torch.addmm(c, a, b, out_dtype=torch.float32, out=torch.empty_like(c)) - c,
            torch.baddbmm(c[None], a[None], b[None], out_dtype=torch.float32)[0] - c,
        )

    a, b = normal(2, 8, 8, dtype=torch.bfloat16)
    report = kernelscope.check(lambda a, b, c: (a.float() @ b.float(),) * 4, candidate, a, b, normal(8, 8), explain=0)
    assert report.verdict == "pass", report.summary


@no_gpu
@pytest.mark.parametrize(
    ("body", "is_ours"),
    [
        ("y = tl.map_elementwise(add, x, halved(tl.max(x)) + x.sum())  # here", True),
        ("y = tl.inline_asm_elementwise('mov.b32 $0, $1;', '=f,f', [x], tl.float32, True, 1)  # here", True),
        ("y = x + tl.arange(0, 2 * N)  # here", False),
        ("y = x\ntl.assume(n < 0)  # here", False),
        ("y = x\nassert n < 0  # here", False),
    ],
)
def test_an_error_says_whose_it_is(scope, launcher, body, is_ours):
    launch = launcher(body)
    record = kernelscope.check(lambda x: x, launch, X.float(), explain=0).to_dict()
    assert (record["verdict"], OUR_GAP in record["summary"]) == ("error", is_ours), record["summary"]
    assert record["error_location"]["code"].endswith("# here")
    assert launcher("y = x + x.sum()")(X.float())[0] == -16  # Asking the compiler has left no trace.


@no_gpu
def test_gluon_is_our_gap(check, model):
    more = """
        from triton.experimental import gluon

        @gluon.jit
        def kernel(x_ptr):
            pass
    """
    summary = check(model("return x", "kernel[(1,)](x)", more=more)).judgements[0].summary
    assert "A Gluon kernel" in summary and OUR_GAP in summary


def test_block_pointers_run_or_are_said_to_be_removed(scope, device, launcher):
    launch = launcher("y = tl.load(tl.make_block_ptr(x_ptr, (N,), (1,), (0,), (N,), (0,)))")
    report = kernelscope.check(lambda x: x, launch, X.float().to(device), explain=0)
    assert report.verdict == "pass" or f"which Triton {triton.__version__} has removed" in report.summary


TUNED = """
    @triton.autotune([triton.Config({{"BLOCK": n}}) for n in (32, 64, 128)], key=[], {options})
    @triton.jit
    def kernel(x_ptr, y_ptr, scratch_ptr, N: tl.constexpr, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK >= N)
        at = tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, at < N)
        {body}

    def launch(x):
        y = {output}
        kernel[(1,)](x, y, torch.zeros(1, device="cuda"), x.numel())
        return y
"""
ADDS, SCALES = (
    "tl.atomic_add(y_ptr + at, 2 * x, at < N)",
    "tl.store(y_ptr + at, 2 * tl.load(y_ptr + at, at < N), at < N)",
)


@pytest.mark.parametrize(
    ("output", "body", "options", "remedy"),
    [
        ("torch.zeros_like(x)", ADDS, "", "reset_to_zero=['y_ptr']"),
        ("torch.zeros_like(x)", ADDS, "reset_to_zero=['y_ptr']", None),
        ("x.clone()", SCALES, "", "restore_value=['y_ptr']"),
        ("x.clone()", SCALES, "restore_value=['y_ptr']", None),
        ("torch.empty_like(x)", "tl.store(y_ptr + at, 2 * x, at < N); tl.atomic_add(scratch_ptr, 1.0)", "", None),
    ],
)
def test_tuning_repeats_a_kernel(check, findings, model, device, output, body, options, remedy):
    more = TUNED.format(output=output, body=body, options=options)
    path = model("return 2 * x", "return launch(x)", "torch.randn(6, 8).cuda()", more=more)
    report = check(path)
    assert report.verdict == ("fail" if remedy else "pass"), report.judgements[0].summary
    if remedy:
        assert device != "cpu" or remedy in findings(report)[0].summary
        assert check(path, config=1).verdict == "pass"  # Nothing is tuned then.


@pytest.mark.parametrize("name", ["kernel", "launch"])
def test_an_argument_may_have_any_name(check, model, name):
    more = f"""
        @triton.jit
        def scale(x_ptr, y_ptr, {name}: tl.constexpr):
            at = tl.arange(0, 8)
            tl.store(y_ptr + at, {name} * tl.load(x_ptr + at))
    """
    candidate = f"y = torch.empty_like(x); scale[(1,)](x, y, {name}=3); return y"
    report = check(model("return 3 * x", candidate, "torch.randn(8).cuda()", more=more))
    assert report.verdict == "pass", report.judgements[0].summary
