"""The faulty line comes first, with a reason in the user's names. No fix is searched for here."""

import importlib
import sys
from pathlib import Path

import pytest
import torch

import kernelscope
from kernelscope.engine import checking
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.diagnosis.localising import Localiser
from kernelscope.engine.loading import user_files
from kernelscope.engine.tracing import small_cases
from kernelscope.schema.case import Case

EXAMPLE = str(Path(__file__).parents[2] / "examples/grouped_matmul.py")


def located(target, **options):
    user_files.forget()
    with checking.engine_scope(case := Case(target, **options)):
        report, execution = checking.check(checking.prepare(case, Monitor()), Monitor())
        assert report.verdict == "fail"
        localiser = Localiser(execution, report.run.candidates[0])
        localiser.find_suspects()
        return localiser.result()


FAULTS = {
    "a wrong divisor": (
        "centred) / width",
        "centred) / (width - 1)",
        "`var` is the reference's `variance` times 1.02564",
    ),
    "a row read from the wrong place": (
        "(0) * stride + at, at",
        "(0) * width + at, at",
        "where the reference needs `x[",
    ),
    "a mask that leaves out a lane": (
        "unit * gain, at < width",
        "unit * gain, at < width - 1",
        "The mask leaves out `y[",
    ),
    "a grid that is too small": ("forward_kernel[(rows,)]", "forward_kernel[(rows - 1,)]", "No program writes `y[5, "),
    "a load past the end": (
        "gain = tl.load(gain_ptr + at,",
        "gain = tl.load(gain_ptr + at + 1,",
        "of `gain`, which has 40",
    ),
    "a NaN": ("tl.rsqrt(var + 1e-5)", "tl.rsqrt(-var)", "is the first value behind out[0, 0] that is NaN"),
    "a cast to 16 bits": ("tl.sum(x) / width", "(tl.sum(x) / width).to(tl.bfloat16)", "rounds to bf16"),
    "a sum into fresh memory": ("zeros_like(gain", "empty_like(gain", "`dgain[0]` is added to, but was never set"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_the_faulty_line_is_the_first_suspect(planted, name):
    old, new, reason = FAULTS[name]
    path, line = planted(old, new)
    first = located(path, backward=True).suspects[0]
    assert (first.location.file, first.location.line) == (path, line), first
    assert reason in first.reason


def test_a_misread_input_is_named_with_what_the_reference_needs():
    load, index = located(EXAMPLE).suspects[:2]
    assert (load.location.code[:6], index.location.code) == ("scales", "groups = start // group")
    assert "the reference also needs `scales[1, " in index.reason


@pytest.mark.slow
def test_a_gradient_that_autograd_computes_in_other_steps_has_its_line_among_the_first_two(planted):
    path, line = planted("unit * along)", "unit * along * 2)")
    assert line in [each.location.line for each in located(path, backward=True).suspects[:2]]


@pytest.mark.slow
def test_a_wrong_argument_is_followed_into_the_host_code(planted):
    path, line = planted("step = x.stride(0)", "step = x.stride(0) - 8")
    assert line in [each.location.line for each in located(path).suspects[:2]]


@pytest.mark.slow
def test_a_wrong_output_is_looked_into_before_its_worse_gradients(planted, check):
    path, line = planted("unit * gain, at", "unit * gain * 1.01, at", "unit * along)", "unit * along * 99)")
    assert check(path, backward=True).judgements[0].worst_check().output == "out"
    assert located(path, backward=True).suspects[0].location.line == line


@pytest.mark.slow
def test_a_case_that_is_too_large_is_shrunk_until_it_fails_the_same_way(planted, monkeypatch):
    monkeypatch.setattr(small_cases, "MOST_BYTES", 2**16)
    path, line = planted("centred) / width", "centred) / (width - 1)")
    found = located(path, sizes={"ROWS": 512})
    assert found.suspects[0].location.line == line and "smaller case that fails the same way: " in found.note


@pytest.mark.slow
def test_no_line_is_blamed_from_a_smaller_case_that_passes(planted, monkeypatch):
    monkeypatch.setattr(small_cases, "MOST_BYTES", 2**10)
    path, _ = planted("forward_kernel[(rows,)]", "forward_kernel[(min(rows, 63),)]")
    found = located(path, sizes={"ROWS": 64})
    assert not found.suspects and "no smaller one that was tried fails the same way" in found.note


@pytest.mark.slow
def test_a_kernel_of_an_installed_package_is_looked_into_and_left_as_it_was(planted, tmp_path, monkeypatch, device):
    path, line = planted("centred) / width", "centred) / (width - 1)")
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "some_library.py").write_text(Path(path).read_text())
    monkeypatch.syspath_prepend(folder)
    library = importlib.import_module("some_library")
    del sys.modules["some_library"]
    code, names = library.Norm.forward.__code__, set(vars(library))
    x, gain = torch.randn(6, 40, device=device), torch.randn(40, device=device)
    record = kernelscope.check(library.Model(), library.ModelNew(), x, gain, explain=100).to_dict()
    assert (record["suspects"][0]["file"], record["suspects"][0]["line"]) == (library.__file__, line)
    assert "+    var = tl.sum(centred * centred) / width\n" in record["fix"]["diff"]
    assert library.Norm.forward.__code__ is code and set(vars(library)) == names
    assert not kernelscope.check(library.Model(), library.ModelNew(), x, gain, explain=0)


def test_code_with_no_kernel_has_no_suspects():
    record = kernelscope.check(torch.sin, torch.tanh, torch.randn(8, 8), explain=1).to_dict()
    assert (record["suspects"], record["fix"], record["edits_tried"]) == ([], None, 0)


@pytest.mark.slow
def test_a_race_is_traced_to_the_store_that_several_programs_make(planted):
    racy = "tl.store(dgain_ptr + at, tl.load(dgain_ptr + at, at < width) + dy * unit,"
    path, line = planted("tl.atomic_add(dgain_ptr + at, dy * unit,", racy)
    assert located(path, backward=True).suspects[0].location.line == line


def test_an_object_that_intercepts_its_attributes_does_not_stop_the_search(model):
    more = """
        class Config:
            factor = 2
            def __getattribute__(self, name):
                return object.__getattribute__(self, name)
        @triton.jit
        def scale(x, y):
            at = tl.arange(0, 32)
            tl.store(y + at, tl.load(x + at) * 3)
    """
    launch = "y = torch.empty_like(x); scale[(1,)](x, y); return y"
    found = located(model("return Config().factor * x", launch, "torch.randn(32)", more=more))
    assert "* 3" in found.suspects[0].location.code
