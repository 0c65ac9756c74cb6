"""A fix is offered only if it is proven, and trying edits does no harm."""

import ast
import itertools
import math
import runpy
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import kernelscope
from kernelscope.engine import checking
from kernelscope.engine.backends import virtual_memory
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.loading import user_files
from kernelscope.engine.localisation.failing_case import traced
from kernelscope.engine.localisation.suspects import weigh
from kernelscope.engine.repair.edits import Change, Edit, edits_of
from kernelscope.engine.repair.other_cases import OtherCases
from kernelscope.engine.repair.proof import Proof, Refuted
from kernelscope.engine.repair.search import Partial, Search
from kernelscope.engine.tracing.rerun import Rerun
from kernelscope.engine.tracing.source import Splice
from kernelscope.schema.case import Case
from kernelscope.schema.report import Logic
from kernelscope.storage.patching import apply_fix


@contextmanager
def trace_of(path, logic=None, **options):
    user_files.forget()
    with checking.engine_scope(case := Case(path, **options)):
        report, execution = checking.check(checking.prepare(case, Monitor()), Monitor())
        name, observed = report.run.candidates[0], execution.run.info.implementations
        observed[name] = replace(observed[name], logic=logic or observed[name].logic)
        yield traced(execution, name)[0]


def edit(trace, old, new):
    function = next(each for each in trace.sources if old in each.file.text(each.tree))
    start = function.file.span(function.tree)[0] + function.file.text(function.tree).index(old)
    return Edit((Change(function, function.tree, (Splice(start, start + len(old), new),)),)).replacements()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(0) * stride + at, at", "(0) * width + at, at"),
        ("step = x.stride(0)", "step = x.stride(1)"),
        ("zeros_like(gain", "empty_like(gain"),
        ("tl.sum(x) / width", "(tl.sum(x) / width).to(tl.bfloat16)"),
    ],
    ids=["a name in a device function", "a host's argument", "an allocation in the backward pass", "a cast"],
)
def test_a_proven_fix_makes_the_file_pass_at_sizes_that_it_has_not_seen(planted, check, old, new):
    path, line = planted(old, new)
    before, report = Path(path).read_bytes(), check(path, explain=100, inside=True, backward=True)
    found = report.localisation(report.judgements[0])
    assert Path(path).read_bytes() == before
    assert "fresh inputs, in fp32" in found.fix.proven[0] and found.fix.proven[1].startswith("the whole check at ")
    assert found.suspects[0].location.line == found.fix.hunks[0].line
    assert line in [each.location.line for each in found.suspects]
    apply_fix(found.fix, Path(path))
    user_files.forget()
    assert check(path, backward=True, seed=7, sizes={"ROWS": 5, "WIDTH": 71}).verdict == "pass"


@pytest.mark.slow
def test_an_edit_that_is_right_by_coincidence_is_refuted(planted):
    path, _ = planted("centred) / width", "centred) / (width - 1)")
    with trace_of(path) as trace:
        proof = Proof(trace)
        with pytest.raises(Refuted, match="it is wrong at WIDTH=80"):
            proof.prove(edit(trace, "(width - 1)", "40"))
        with pytest.raises(Refuted, match="it is wrong at WIDTH=80"):
            proof.prove(edit(trace, "(width - 1)", "(BLOCK - 24)"))


@pytest.mark.slow
def test_an_edit_that_drops_a_softmaxs_maximum_is_refuted():
    with trace_of("unscaled_total") as trace, pytest.raises(Refuted, match="on large values"):
        Proof(trace).prove(edit(trace, "tl.maximum(largest, tl.max(x))", "0.0"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("y_ptr + tl.program_id(0) * width", "y_ptr + tl.program_id(0) * width * 99999"),
        ("forward_kernel[(rows,)]", "forward_kernel[(rows * 10**6,)]"),
        ("new_empty(rows, width)", "new_empty(rows * 10**5, width * 10**5)"),
        ("    gain = tl", "    while width == width:\n        at += 0\n    gain = tl"),
    ],
    ids=["a stray store", "a vast grid", "a vast tensor", "an endless loop"],
)
def test_an_edit_that_goes_astray_is_abandoned(planted, old, new):
    with trace_of(planted("centred) / width", "centred) / 41")[0]) as trace:
        rerun = Rerun(trace.subject, trace.tape, None)
        with pytest.raises(virtual_memory.Abandoned):
            rerun.run(edit(trace, old, new))
        assert np.array_equal(rerun.run({}).values["out"], trace.tape.values()["out"])


@pytest.mark.slow
def test_every_edit_parses_and_sets_nothing_that_outlives_the_call(planted):
    path, _ = planted("step = x.stride(0)", "step = x.shape[1]")

    def attributes_set(tree):
        return [each.attr for each in ast.walk(tree) if isinstance(each, ast.Attribute) and type(each.ctx) is ast.Store]

    with trace_of(path, backward=True) as trace:
        edits = list(itertools.islice(edits_of(trace, weigh(trace, ())), 0, 6000, 7))
        trees = [each.tree for one in edits for each in one.replacements().values()]
    assert len(edits) > 300 and not any(map(attributes_set, trees))


@given(st.lists(st.integers(-(2**34), 2**34) | st.integers(-3, 12), min_size=1, max_size=8))
def test_no_address_reaches_outside_its_own_array(offsets):
    arrays = [np.zeros(8), np.ones(8), np.zeros(8)]
    memory, dtype = virtual_memory.VirtualMemory(arrays), np.dtype(np.float64)
    addresses = np.array([virtual_memory.address(1, 8 * each) for each in offsets], np.uint64)
    access = memory.resolve(addresses, np.ones(len(offsets), bool), dtype)
    inside = [0 <= each < 8 for each in offsets]
    assert access.active.tolist() == inside and memory.strays == (not all(inside))
    assert (memory.load(access, None, dtype) == 1).tolist() == inside
    memory.writable(access.slot, dtype)[access.index[access.active]] = 5
    assert [each.sum() for each in arrays] == [0, 8, 0]


@pytest.mark.slow
def test_an_argument_that_was_left_at_its_default_is_given(planted, check):
    path, _ = planted(
        "def normalised(x_ptr, stride, width, BLOCK: tl.constexpr)",
        "def normalised(x_ptr, width, BLOCK: tl.constexpr, stride=0)",
        "_ = normalised(x_ptr, stride, width, BLOCK)",
        "_ = normalised(x_ptr, width, BLOCK)",
    )
    report = check(path, explain=100, inside=True)
    (hunk,) = report.localisation(report.judgements[0]).fix.hunks
    assert hunk.new == ("    unit, _ = normalised(x_ptr, width, BLOCK, stride=stride)",)


@pytest.mark.slow
def test_long_strides_are_not_taken_for_a_vast_tensor(planted):
    path, _ = planted(
        "y = x.new_empty(rows, width)",
        "y = x.new_empty_strided((rows, width, 1, 1), (width, 1, 2**20, 2**20))[..., 0, 0]",
        "unit * gain, at",
        "unit * gain * 2, at",
    )
    with trace_of(path) as trace:
        outcome = Rerun(trace.subject, trace.tape, None).run(edit(trace, "gain * 2", "gain"))
        assert trace.comparison.count(outcome.values) == 0


@pytest.mark.slow
def test_an_edit_that_relies_on_weights_that_sum_to_one_is_refuted(model):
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


def test_an_edit_that_cancels_on_a_large_mean_is_refuted(model):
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
def test_no_mask_is_confirmed_where_the_fix_takes_another_value(check, findings):
    path = Path(__file__).parents[1] / "benchmarks/blind/fourth/backward_05.py"
    report = check(str(path), backward=True, explain=100, inside=True)
    assert report.localisation(report.judgements[0]).fix
    assert [each.confirmed for each in findings(report) if each.cause == "mask"] == [False]


@pytest.mark.slow
@pytest.mark.parametrize("logic", [None, Logic("same")], ids=["as found", "with the race missed in float64"])
def test_an_edit_that_trades_one_mask_for_another_is_refuted_at_a_ragged_size(logic):
    path = Path(__file__).parents[1] / "benchmarks/blind/third/quantised_matmul_05.py"
    with trace_of(str(path), logic) as trace, pytest.raises(Refuted, match="wrong at N=33"):
        Proof(trace).prove(edit(trace, "acc, mask=col_ok", "acc, mask=row_ok"))


def test_an_error_that_no_rounding_explains_is_traced_as_logic(planted):
    with trace_of(planted("centred) / width", "centred) / 41")[0], Logic("same")) as trace:
        assert trace.output and not trace.roundings.by_line


def test_floats_are_never_offered_in_the_place_of_indices(model):
    more = """
        @triton.jit
        def scale(x, positions, y):
            at = tl.arange(0, 32)
            tl.store(y + at, tl.load(x + at) * tl.where(tl.load(positions + at) > 20, 3, 2))
        def launch(x, at, other):
            y = torch.empty_like(x)
            scale[(1,)](x, at, y)
            return y
    """
    with trace_of(
        model("return 2 * x", "return launch(x, x.argsort(), x.argsort().flip(0))", "torch.randn(32)", more=more)
    ) as trace:
        changes = [one for each in itertools.islice(edits_of(trace, weigh(trace, ())), 3000) for one in each.changes]
    in_host = (each for each in changes if not each.function.is_kernel)
    swaps = {(getattr(each.node, "id", None), each.splices[0].text) for each in in_host}
    assert ("at", "other") in swaps and not {("at", "x"), ("at", "y")} & swaps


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


@pytest.mark.parametrize(
    ("positions", "given"), [("torch.tensor([14, 15, 16])", "at"), ("16", "torch.full(x.shape, at, device=x.device)")]
)
def test_a_bound_that_only_moves_past_the_integers_of_the_case_is_no_fix(model, positions, given):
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


def test_a_fix_of_rounding_claims_no_other_integers_since_no_values_are_compared_there(model):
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
def test_an_edit_that_switches_off_what_another_setting_needs_is_no_fix(source, flag):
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


@pytest.mark.parametrize(("flags", "is_tried"), [("(True, True)", False), ("(True, False)", True)])
def test_a_flag_is_negated_only_if_both_its_values_were_seen(model, flags, is_tried):
    more = """
        @triton.jit
        def scale(x, y, TRIPLE: tl.constexpr):
            at = tl.arange(0, 32)
            tl.store(y + at, tl.load(x + at) * (3 if TRIPLE else 2))
        def launch(x, triple):
            y = torch.empty_like(x)
            scale[(1,)](x, y, TRIPLE=triple)
            return y
    """
    path = model("return 4 * x", f"return sum(launch(x, each) for each in {flags})", "torch.randn(32)", more=more)
    with trace_of(path) as trace:
        edits = itertools.islice(edits_of(trace, weigh(trace, ())), 3000)
        assert ("not triple" in {splice.text for each in edits for splice in each.splices}) == is_tried


@pytest.mark.parametrize(
    ("reference", "other"),
    [
        ("launch(x, 64 if wide else 32, 2.0)", "wide"),
        ("launch(x, 64, 2.0) if wide else 2 * x", "wide"),
        ("launch(x, 64, 2.0) if extra else 2 * x", "extra"),
    ],
    ids=["always", "under the other flag", "under another integer"],
)
def test_a_references_kernel_is_never_launched_with_other_flags_or_integers(model, tmp_path, reference, other):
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


def test_an_edit_that_leaves_a_wrong_shape_at_other_sizes_is_refuted(model):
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


def test_the_count_of_edits_is_of_those_that_were_tried(planted, monkeypatch):
    with trace_of(planted("centred) / width", "centred) / 41")[0]) as trace:
        suspicion, tried = weigh(trace, ()), []
        edits = list(itertools.islice(edits_of(trace, suspicion), 20))
        monkeypatch.setattr("kernelscope.engine.repair.search.edits_of", lambda *_: iter(edits))
        monkeypatch.setattr(Search, "_is_candidate", lambda _, each, screened: tried.append(each))
        search = Search(trace, suspicion)
        search.note_partial(Partial(0.5, edits[0], 1))
        assert search.next_candidate(math.inf) is None
    assert search.exhausted and search.tried == len(tried) > len(edits)
