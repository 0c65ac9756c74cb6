"""Whatever goes wrong in the diagnosis, the verdict stands and the user's code is not blamed."""

import pytest
import torch

import kernelscope
from kernelscope.engine.diagnosis import evidence, scheduler
from kernelscope.engine.diagnosis.context import ExperimentContext

pytestmark = pytest.mark.slow

X = torch.randn(64, 32, generator=torch.Generator().manual_seed(0))


def broken(*_, **__):
    raise ZeroDivisionError("a bug of ours")


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (evidence, "guesses"),
        (scheduler, "worst_sample"),
        (scheduler, "ranked"),
        (scheduler, "Investigation"),
        (ExperimentContext, "reference"),
    ],
)
def test_a_bug_of_ours_is_called_ours(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, broken)
    record = kernelscope.check(torch.sin, torch.tanh, X).to_dict()
    said = [record["unfinished"] or "", *(each["outcome"] for each in record["experiments"])]
    told = [each for each in said if "a bug of ours" in each]
    assert (record["verdict"], record["error"]) == ("fail", None)
    assert told and all("inside Kernelscope" in each for each in told)


@pytest.mark.parametrize("error", [ValueError, SystemExit, GeneratorExit])
def test_code_that_refuses_an_experiment_keeps_its_verdict(error):
    def picky(x):
        if not torch.equal(x, X):
            raise error("only these inputs")
        return x.tanh()

    record = kernelscope.check(torch.sin, picky, X).to_dict()
    assert (record["verdict"], record["error"]) == ("fail", None)
    assert any("could not be tried" in each["outcome"] for each in record["experiments"])


@pytest.mark.parametrize(
    "dtype",
    [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint16, torch.bool, torch.complex64, torch.float64],
    ids=str,
)
@pytest.mark.parametrize("same_out", [False, True])
def test_every_dtype_can_be_diagnosed(dtype, same_out):
    def computing(function):
        return lambda x: function(x.to(torch.complex64).real).to(dtype if same_out else torch.float32)

    x = (4 * X).round().abs().to(dtype)
    report = kernelscope.check(computing(lambda x: 2 * x), computing(lambda x: 2 * x.flip(0)), x)
    assert report.verdict == "fail" and report.to_dict()["findings"] and "inside Kernelscope" not in str(report)
