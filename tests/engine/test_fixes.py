"""The search finds fixes, offers only sensible edits, and does no harm in trying them."""

import ast
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.engine.backends import virtual_memory
from kernelscope.engine.loading import user_files
from kernelscope.engine.localisation.suspects import weigh
from kernelscope.engine.repair.edits import edits_of
from kernelscope.engine.repair.search import Partial, Search
from kernelscope.engine.tracing.rerun import Rerun
from kernelscope.schema.report import Logic
from kernelscope.storage.patching import apply_fix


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
def test_an_edit_that_goes_astray_is_abandoned(trace_of, edit, planted, old, new):
    with trace_of(planted("centred) / width", "centred) / 41")[0]) as trace:
        rerun = Rerun(trace.subject, trace.tape, None)
        with pytest.raises(virtual_memory.Abandoned):
            rerun.run(edit(trace, old, new))
        assert np.array_equal(rerun.run({}).values["out"], trace.tape.values()["out"])


@pytest.mark.slow
def test_every_edit_parses_and_sets_nothing_that_outlives_the_call(trace_of, planted):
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
def test_long_strides_are_not_taken_for_a_vast_tensor(trace_of, edit, planted):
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
def test_no_mask_is_confirmed_where_the_fix_takes_another_value(check, findings):
    path = Path(__file__).parents[1] / "benchmarks/blind/fourth/backward_05.py"
    report = check(str(path), backward=True, explain=100, inside=True)
    assert report.localisation(report.judgements[0]).fix
    assert [each.confirmed for each in findings(report) if each.cause == "mask"] == [False]


def test_an_error_that_no_rounding_explains_is_traced_as_logic(trace_of, planted):
    with trace_of(planted("centred) / width", "centred) / 41")[0], Logic("same")) as trace:
        assert trace.output and not trace.roundings.by_line


def test_floats_are_never_offered_in_the_place_of_indices(trace_of, model):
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


@pytest.mark.parametrize(("flags", "is_tried"), [("(True, True)", False), ("(True, False)", True)])
def test_a_flag_is_negated_only_if_both_its_values_were_seen(trace_of, model, flags, is_tried):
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


def test_the_count_of_edits_is_of_those_that_were_tried(trace_of, planted, monkeypatch):
    with trace_of(planted("centred) / width", "centred) / 41")[0]) as trace:
        suspicion, tried = weigh(trace, ()), []
        edits = list(itertools.islice(edits_of(trace, suspicion), 20))
        monkeypatch.setattr("kernelscope.engine.repair.search.edits_of", lambda *_: iter(edits))
        monkeypatch.setattr(Search, "_is_candidate", lambda _, each, screened: tried.append(each))
        search = Search(trace, suspicion)
        search.note_partial(Partial(0.5, edits[0], 1))
        assert search.next_candidate(math.inf) is None
    assert search.exhausted and search.tried == len(tried) > len(edits)
