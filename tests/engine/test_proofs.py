"""The proof refutes an edit that is right only for its own case, and says what a fix has passed."""

import runpy
from pathlib import Path

import pytest

import kernelscope
from kernelscope.engine import checking
from kernelscope.engine.repair.other_cases import OtherCases
from kernelscope.engine.repair.proof import Proof, Refuted
from kernelscope.schema.report import Logic


@pytest.mark.slow
def test_an_edit_that_is_right_by_coincidence_is_refuted(trace_of, edit, planted):
    path, _ = planted("centred) / width", "centred) / (width - 1)")
    with trace_of(path) as trace:
        proof = Proof(trace)
        with pytest.raises(Refuted, match="it is wrong at WIDTH=80"):
            proof.prove(edit(trace, "(width - 1)", "40"))
        with pytest.raises(Refuted, match="it is wrong at WIDTH=80"):
            proof.prove(edit(trace, "(width - 1)", "(BLOCK - 24)"))


@pytest.mark.slow
def test_an_edit_that_drops_a_softmaxs_maximum_is_refuted(trace_of, edit):
    with trace_of("unscaled_total") as trace, pytest.raises(Refuted, match="on large values"):
        Proof(trace).prove(edit(trace, "tl.maximum(largest, tl.max(x))", "0.0"))


@pytest.mark.slow
def test_an_edit_that_relies_on_weights_that_sum_to_one_is_refuted(trace_of, edit, model):
    kernel = """
        ROWS = 3
        @triton.jit
        def mix(x_ptr, w_ptr, out_ptr):
            row, at = tl.program_id(0), tl.arange(0, 8)
            total = tl.sum(tl.load(w_ptr + row * 4 + tl.arange(0, 4)))
            tl.store(out_ptr + row * 8 + at, tl.load(x_ptr + row * 8 + at) * (total + 1))
    """
    candidate = "out = torch.empty_like(x); mix[(len(x),)](x, w, out); return out"
    inputs = "torch.randn(ROWS, 8), torch.randn(ROWS, 4).softmax(1)"
    with trace_of(model("return x * w.sum(1, keepdim=True)", candidate, inputs, "x, w", kernel)) as trace:
        with pytest.raises(Refuted, match="not normalised"):
            Proof(trace).prove(edit(trace, "(total + 1)", "1"))
        assert Proof(trace).prove(edit(trace, "(total + 1)", "total"))


def test_an_edit_that_cancels_on_a_large_mean_is_refuted(trace_of, edit, model):
    kernel = """
        ROWS = 3
        @triton.jit
        def norm(x_ptr, out_ptr):
            at, inside = tl.program_id(0) * 50 + tl.arange(0, 64), tl.arange(0, 64) < 50
            x = tl.load(x_ptr + at, inside, 0.0)
            d = x - tl.sum(x) / 50
            tl.store(out_ptr + at, d * tl.rsqrt(tl.sum(d * d) / 50), inside)
    """
    reference = "return torch.nn.functional.layer_norm(x, (50,), eps=0.0)"
    candidate = "out = torch.empty_like(x); norm[(len(x),)](x, out); return out"
    with trace_of(model(reference, candidate, "torch.randn(ROWS, 50)", "x", kernel)) as trace:
        with pytest.raises(Refuted, match="large mean"):
            Proof(trace).prove(edit(trace, "d * d", "x * d"))
        assert Proof(trace).prove(edit(trace, "d * d", "tl.where(inside, d * d, 0.0)"))


@pytest.mark.slow
@pytest.mark.parametrize("logic", [None, Logic("same")], ids=["as found", "with the race missed in float64"])
def test_an_edit_that_trades_one_mask_for_another_is_refuted_at_a_ragged_size(trace_of, edit, logic):
    path = Path(__file__).parents[1] / "benchmarks/blind/third/quantised_matmul_05.py"
    with trace_of(str(path), logic) as trace, pytest.raises(Refuted, match="wrong at N=33"):
        Proof(trace).prove(edit(trace, "acc, mask=col_ok", "acc, mask=row_ok"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "same", "others"),
    [
        (lambda x, at: x + at, "", ["float64 with at + 1"]),
        (lambda x, at: x + at + 0 * x[at], ", with the same integers", []),
    ],
)
def test_a_proof_on_the_callers_inputs_says_which_integers_it_met(source, normal, reference, same, others):
    text = """
        @triton.jit
        def shifted(x, at, y):
            i = tl.program_id(0)
            tl.store(y + i, tl.load(x + i) - tl.load(at + i))
        def launch(x, at):
            y = torch.empty_like(x)
            shifted[(len(x),)](x, at, y)
            return y
    """
    with checking.engine_scope():
        launch = runpy.run_path(source(text))["launch"]
    x = normal(8)
    fix = kernelscope.check(reference, launch, x, x.argsort(), explain=60).to_dict()["fix"]
    assert fix["proven"][0] == f"the whole check on fresh inputs, in fp32{same}"
    assert [each for each in fix["proven"] if each.startswith("float64 with")] == others


SCALING = """
    @triton.jit
    def scale(x, y):
        i = tl.program_id(0)
        tl.store(y + i, tl.load(x + i) * 3.0)
    def launch(x):
        scale[(len(x),)](x, y := torch.empty_like(x))
        return y
"""


@pytest.mark.parametrize(
    ("inputs", "which"),
    [
        ("torch.randn(8)", "fresh"),
        ("torch.randn(8, generator=torch.Generator().manual_seed(0))", "fresh"),
        ("torch.ones(8)", "the same"),
    ],
)
def test_a_proof_claims_fresh_inputs_only_if_they_differ(trace_of, edit, model, inputs, which):
    with trace_of(model("return 2 * x", "return launch(x)", inputs, more=SCALING)) as trace:
        assert Proof(trace).prove(edit(trace, "3.0", "2.0"))[0] == f"the whole check on {which} inputs, in fp32"
        fresh, old = OtherCases(trace.subject).fresh, trace.subject.calls.arguments.inputs["x"]
        assert (bool(fresh) and not fresh.calls.arguments.inputs["x"].equal(old)) == (which == "fresh")


@pytest.mark.parametrize(
    ("positions", "given"), [("torch.tensor([14, 15, 16])", "at"), ("16", "torch.full(x.shape, at, device=x.device)")]
)
def test_a_bound_that_only_moves_past_the_integers_of_the_case_is_no_fix(trace_of, edit, model, positions, given):
    more = """
        @triton.jit
        def double(x, at, y):
            i = tl.program_id(0)
            tl.store(y + i, tl.load(x + i) * tl.where(tl.load(at + i) >= 16, 3.0, 2.0))
        def launch(x, at):
            y = torch.empty_like(x)
            double[(len(x),)](x, at, y)
            return y
    """
    with trace_of(
        model("return 2 * x", f"return launch(x, {given})", f"torch.randn(3), {positions}", "x, at", more)
    ) as trace:
        with pytest.raises(Refuted, match=r"wrong with at \+ 1"):
            Proof(trace).prove(edit(trace, ">= 16", "> 16"))
        assert "float64 with at + 1" in Proof(trace).prove(edit(trace, "3.0", "2.0"))[-1]


def test_a_fix_of_rounding_claims_no_other_integers_since_no_values_are_compared_there(trace_of, edit, model):
    more = """
        @triton.jit
        def shift(x, at, y):
            i = tl.program_id(0)
            tl.store(y + i, tl.load(x + i).to(tl.bfloat16).to(tl.float32) + tl.load(at + i))
        def launch(x, at):
            shift[(len(x),)](x, at, y := torch.empty_like(x))
            return y
    """
    path = model("return x + at", "return launch(x, at)", "torch.randn(48), torch.arange(48) % 3", "x, at", more)
    with trace_of(path) as trace:
        proven = Proof(trace).prove(edit(trace, ".to(tl.bfloat16)", ""))
        assert trace.roundings.by_line and not any(each.startswith("float64") for each in proven)


@pytest.mark.parametrize("flag", ["self.centred", "centred"])
def test_an_edit_that_switches_off_what_another_setting_needs_is_no_fix(trace_of, edit, source, flag):
    text = f"""
        @triton.jit
        def shift(x, offsets, y, HAS_OFFSETS: tl.constexpr):
            i = tl.program_id(0)
            tl.store(y + i, tl.load(x + i) - (tl.load(offsets + i) if HAS_OFFSETS else 0.5))
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.centred = True
            def forward(self, x, offsets, centred):
                return x - (0.5 if {flag} else offsets)
        class ModelNew(Model):
            def forward(self, x, offsets, centred):
                y = torch.empty_like(x)
                shift[(len(x),)](x, offsets, y, offsets.numel() > 0)
                return y
        def get_inputs():
            return [torch.randn(6), torch.randn(6), True]
    """
    with trace_of(source(text)) as trace:
        with pytest.raises(Refuted, match=f"wrong with {flag}=False"):
            Proof(trace).prove(edit(trace, "> 0", "< 0"))
        assert "=False" in Proof(trace).prove(edit(trace, "offsets.numel() > 0", f"not {flag}"))[-1]


@pytest.mark.parametrize(
    ("reference", "other"),
    [
        ("launch(x, 64 if wide else 32, 2.0)", "wide"),
        ("launch(x, 64, 2.0) if wide else 2 * x", "wide"),
        ("launch(x, 64, 2.0) if extra else 2 * x", "extra"),
    ],
    ids=["always", "under the other flag", "under another integer"],
)
def test_a_references_kernel_is_never_launched_with_other_flags_or_integers(
    trace_of, model, tmp_path, reference, other
):
    more = f"""
        @triton.jit
        def scale(x, y, factor, N: tl.constexpr):
            at = tl.arange(0, N)
            tl.store(y + at, tl.load(x + at, at < 32) * factor, at < 32)
        def launch(x, length, factor):
            scale[(1,)](x, y := torch.empty_like(x), factor, length)
            if length > len(x):
                open({str(tmp_path / "launched")!r}, "w").close()
            return y
    """
    path = model(
        f"return {reference}", "return launch(x, 32, 3.0)", "torch.randn(32), False, 0", "x, wide, extra", more
    )
    with trace_of(path) as trace:
        others = OtherCases(trace.subject)
        tried = others.other_flags | others.other_integers
    assert not (tmp_path / "launched").exists() and not any(each.startswith(other) for each in tried)
    assert bool(tried) == ("2 * x" in reference)


def test_an_edit_that_leaves_a_wrong_shape_at_other_sizes_is_refuted(trace_of, edit, model):
    more = """
        ROWS, COLUMNS, DEPTH = 4, 4, 2
        @triton.jit
        def transpose(x, y, rows, columns, depth):
            i, j, k = tl.program_id(0), tl.program_id(1), tl.program_id(2)
            tl.store(y + (i * columns + j) * depth + k, tl.load(x + (i * columns + j) * depth + k))
        def launch(x):
            transpose[x.shape](x, y := torch.empty_like(x), *x.shape)
            return y
    """
    path = model("return x.transpose(0, 1)", "return launch(x)", "torch.randn(ROWS, COLUMNS, DEPTH)", more=more)
    with trace_of(path) as trace, pytest.raises(Refuted, match="wrong at ROWS=8"):
        Proof(trace).prove(edit(trace, "y + (i * columns + j)", "y + (j * rows + i)"))
