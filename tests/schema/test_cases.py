import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.reporting.code_export import command
from kernelscope.schema import formatting
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.expressions import evaluate
from kernelscope.schema.machine import Device, Machine
from kernelscope.schema.ops import cached_catalog
from kernelscope.schema.resolution import resolve

OPS = {op.name: op for op in cached_catalog().ops}
LAPTOP = Machine((Device("cpu", "CPU", 1),), {}, {"gpu": "none is fitted"})
SERVER = Machine((Device("cuda:0", "H100", 1), *LAPTOP.devices), {}, {})


@pytest.mark.parametrize(
    ("machine", "device", "preset", "candidates"),
    [
        (LAPTOP, "auto", "small", ("torch", "triton")),
        (SERVER, "cpu", "small", ("torch", "triton")),
        (SERVER, "cuda", "published", ("torch", "triton", "cuda")),
    ],
)
def test_defaults_follow_the_device(machine, device, preset, candidates):
    case = resolve(Case("ttt_infer_step", device=device), OPS["ttt_infer_step"], machine)
    assert (case.preset, case.candidates) == (preset, candidates)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sizes": {"Q": 1}}, "no size 'Q'. It has: M, K, N"),
        ({"sizes": {"M": "1.5"}}, "whole number"),
        ({"sizes": {"M": ""}}, "whole number"),
        ({"sizes": {"M": 0}}, "at least 1"),
        ({"sizes": {"M": "9" * 30}}, "at most"),
        ({"dtype": "int4"}, "no dtype 'int4'"),
        ({"preset": "huge"}, "no preset 'huge'"),
        ({"candidates": ("cuda",)}, "no candidate 'cuda'"),
        ({"device": "cuda"}, "none is fitted"),
        ({"seed": -1}, "seed must be at least 0"),
    ],
)
def test_refusals_name_the_cause(changes, words):
    with pytest.raises(RunError, match=words):
        resolve(Case("linear", **changes), OPS["linear"], LAPTOP)


def test_typed_values_and_torchs_dtype_names():
    case = resolve(
        Case("paged_gather", sizes={"K": " 7 ", "ramp": "On"}, dtype="bfloat16"), OPS["paged_gather"], LAPTOP
    )
    assert (case.sizes["K"], case.sizes["ramp"], case.dtype) == (7, True, "bf16")


def test_a_command_keeps_a_path_whole():
    case = resolve(Case("my $file; it's.py"), OPS["linear"], LAPTOP)
    assert shlex.split(command(case, None))[:3] == ["kernelscope", "check", case.target]


@given(st.integers(1, 99), st.integers(1, 99))
def test_expressions_mean_what_they_do_in_python(a, b):
    text = "not a % b == 0 and 3 < max(a, b) - a // b <= 2 * -a + 99 or a > 90"
    assert evaluate(text, {"a": a, "b": b}) == eval(text)


@pytest.mark.parametrize("text", ["open('x')", "a.real", "b", "a ** a"])
def test_expressions_run_no_code(text):
    with pytest.raises(ValueError, match="neither a size nor plain arithmetic"):
        evaluate(text, {"a": 1})


def test_rounding_never_makes_a_failure_read_as_a_pass():
    assert (formatting.ratio(1.0001), formatting.ratio(1.0), formatting.percent(0.99999)) == (">1", "1", ">99.9%")


def test_a_command_keeps_what_was_declared():
    declared = {"precision": "bf16", "padding": ("out[:, 9:]",)}
    words = ["--precision", "bf16", "--padding", "out[:, 9:]"]
    assert shlex.split(command(Case("a.pt", candidates=("b.pt",), **declared), None))[2:] == ["a.pt", "b.pt", *words]
    assert shlex.split(command(Case("linear", config=0), None))[-2:] == ["--config", "0"]
