import pytest
import torch

from kernelscope.engine.checking import engine_scope
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.loading.case_inputs import make_inputs
from kernelscope.engine.loading.plan import plan_case
from kernelscope.engine.loading.targets import load
from kernelscope.engine.verdict.judge import judge
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.rules import Tolerance


def inputs_of(target, device, **case):
    with engine_scope(case := Case(target, **case)):
        made = make_inputs(plan_case(load(case), case), torch.device(device))
    return copy_inputs(made.inputs, torch.device(device))


def test_a_seed_gives_the_same_inputs_on_every_device(device):
    first, again, other = (
        inputs_of("linear", where, preset="small", seed=seed) for where, seed in (("cpu", 5), (device, 5), ("cpu", 6))
    )
    assert all(torch.equal(first[name], again[name].cpu()) for name in first)
    assert not torch.equal(first["x"], other["x"])


def test_copies_keep_strides_offsets_and_aliasing(device):
    base = torch.arange(60.0).view(6, 10)
    given = {"a": base[1:, 2:7].T, "nested": [base[2], 3], "flag": True, "spread": base[0].expand(4, 10)}
    copy = copy_inputs(given, torch.device(device))
    assert (copy["a"].stride(), copy["a"].storage_offset(), copy["spread"].stride()) == ((1, 10), 12, (0, 1))
    assert torch.equal(copy["a"].cpu(), given["a"]) and copy["nested"][1] == 3 and copy["flag"] is True
    copy["nested"][0].zero_()
    assert not copy["a"][:, 1].any() and base[2].all()


def test_strided_rows_reach_the_kernel_strided(device):
    assert inputs_of("cross_entropy", device, preset="strided")["logits"].stride() == (9 * 1024, 1024, 1)


@pytest.mark.slow
def test_the_order_of_runs_changes_no_result(run, check, file):
    case = {"preset": "small", "dtype": "bf16", "candidates": ("triton",)}
    before = run("ttt_infer_step", **case)
    report = check(file("misbehaving.py"), candidates=("mutates", "sets_flags", "sees_flags"))
    assert [each.verdict for each in report.judgements] == ["fail", "pass", "pass"]
    after = run("ttt_infer_step", **case | {"candidates": ("triton", "torch")})
    assert all(torch.equal(tensor, after.tensors[key]) for key, tensor in before.tensors.items())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        ("one_wrong", "1 of 54 elements of y is past the limit (1.85%); the worst is y[M=5, N=8]"),
        ("nan", "a NaN or infinity is unmatched, as at y[M=1, N=2]"),
        ("unwritten", "54 of 54 elements"),
        ("mutates", "changed its input x"),
        ("wrong_shape", "y has the shape [5, 9], not [6, 9]"),
        ("wrong_dtype", "y has the dtype fp64, not fp32"),
        ("no_result", "did not return y"),
    ],
)
def test_wrong_candidates_fail(check, file, candidate, words):
    right, wrong = check(file("misbehaving.py"), candidates=("double", candidate)).judgements
    assert (right.verdict, wrong.verdict) == ("pass", "fail")
    assert words in wrong.summary


def test_no_tolerance_excuses_a_finding(run, file):
    result = run(file("misbehaving.py"), candidates=("one_wrong", "mutates", "nan"))
    assert [each.verdict for each in judge(result, Tolerance(100, 0)).judgements] == ["pass", "fail", "fail"]


def test_outputs_of_every_kind_and_buffers_changed_in_place(check, file):
    report = check(file("many_outputs.py"))
    assert {each.name: each.dtype for each in report.run.outputs} == {
        "scalar": "fp64",
        "ids": "int64",
        "mask": "bool",
        "fp8": "fp8e4m3",
        "empty": "fp32",
        "cache": "fp32",
    }
    wrong = [
        [(c.output, c.metrics.worst_index) for c in each.checks if c.metrics.mismatched] for each in report.judgements
    ]
    assert wrong == [[], [("ids", (1, 2))], [("cache", (2, 3))]]


def test_only_the_users_atol_loosens_integers(run, file):
    result = run(file("many_outputs.py"), candidates=("off_by_one",))
    assert [judge(result, Tolerance(*pair)).verdict for pair in ((0.5, 0.5), (1, 0))] == ["fail", "pass"]


def test_run_times_are_given_on_a_gpu_only(check, device):
    implementations = check("linear", preset="small").run.implementations
    assert [
        implementation.time_ms is not None and implementation.time_ms > 0
        for implementation in (implementations["reference"], implementations["triton"])
    ] == [device != "cpu"] * 2


@pytest.mark.parametrize(
    ("target", "sizes"),
    [
        ("linear", {"M": 10**6, "N": 10**6}),
        ("linear", {"M": 2**40, "K": 2**40}),
        ("cross_entropy", {"T": 10**6, "V": 10**6}),
        ("paged_gather", {"NT": 2**30, "D": 2**20}),
        ("ttt_infer_step", {"L": 10**10}),
        ("drifting_state", {"T": 10**9}),
    ],
)
def test_a_case_that_cannot_fit_is_refused_with_its_size(run, target, sizes):
    with pytest.raises(RunError, match=r"needs at least [\d.e+]+ [TP]iB of .* memory.* is free") as refused:
        run(target, preset="small", sizes=sizes)
    assert refused.value.info.kind == "memory"
