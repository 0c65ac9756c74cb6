"""Files in the convention of KernelBench and AKG."""

from pathlib import Path

import pytest
import torch

from kernelscope.engine.common import weights
from kernelscope.engine.exceptions import describe
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.targets import as_pair

REFERENCE = """
    batch = 5
    width, height = 2**3, 4
    area = width * height
    shape = (batch, 3)

    class Model(nn.Module):
        def __init__(self, area):
            super().__init__()
            self.layer = nn.Linear(area, 7)

        def forward(self, x):
            return self.layer(x)

    def get_inputs():
        return [torch.randn(batch, area)]

    def get_init_inputs():
        return [area]
"""
CANDIDATE = """
    batch = 5

    class ModelNew(nn.Module):
        def __init__(self, area):
            super().__init__()
            {first}
            self.{name} = nn.Linear(area, 7)

        def forward(self, x):
            assert len(x) == batch
            return x @ self.{name}.weight.T + self.{name}.bias
"""


@pytest.fixture
def pair(source):
    def pair(first="pass", name="layer"):
        return source(REFERENCE, "ref.py"), source(CANDIDATE.format(first=first, name=name), "new.py")

    return pair


def test_two_files_get_the_same_weights_and_sizes(check, pair):
    reference, candidate = pair()
    report = check(reference, candidates=(candidate,), sizes={"batch": "9", "width": 3})
    assert report.verdict == "pass" and report.run.candidates == ("new.py",) and not report.judgements[0].warnings
    assert report.run.case.sizes == {"batch": 9, "width": 3, "height": 4, "shape[1]": 3}
    assert (report.run.outputs[0].shape, report.run.outputs[0].axes) == ((9, 7), ("batch", "axis 1"))
    assert as_pair([candidate, reference]) == as_pair([reference, candidate]) == (reference, candidate)
    assert check(candidate, reference=reference).verdict == "pass"


@pytest.mark.parametrize(("name", "words"), [("layer", "differ from the reference's"), ("fc", "None of its weights")])
def test_weights_that_differ_are_pointed_out(check, pair, name, words):
    reference, candidate = pair("torch.rand(1)", name)
    (judgement,) = check(reference, candidates=(candidate,)).judgements
    assert judgement.verdict == "fail" and words in judgement.warnings[0] and "layer.weight" in judgement.warnings[0]


@pytest.mark.parametrize("name", ["layer", "fc"])
def test_gradients_of_inputs_and_parameters_are_outputs(check, pair, name):
    reference, candidate = pair(name=name)
    (judgement,) = check(reference, candidates=(candidate,), backward=True).judgements
    assert [each.output for each in judgement.checks] == ["out", "x.grad", "layer.weight.grad", "layer.bias.grad"]
    assert judgement.verdict == "pass"


@pytest.mark.parametrize(
    ("classes", "asked", "roles"),
    [
        ("Model ModelVLLM", {}, ("Model", "ModelVLLM")),
        ("Model ModelSGLang ModelNew", {}, ("Model", "ModelNew", "ModelSGLang")),
        ("Model ModelTorch", {}, ("ModelTorch", "Model")),
        ("Model ModelNew", {"reference": "ModelNew"}, ("ModelNew", "Model")),
        ("Model ModelNew Mine", {"candidates": ("Mine",)}, ("Model", "Mine")),
    ],
)
def test_who_plays_which_part(run, source, classes, asked, roles):
    text = "".join(f"class {name}(nn.Module):\n  forward = lambda _: {len(name)}\n" for name in classes.split())
    result = run(source(text + "get_inputs = lambda: []"), **asked)
    assert result.info.candidates == roles[1:]
    assert [result.values(implementation, "out").item() for implementation in ("reference", *roles[1:])] == [
        len(name) for name in roles
    ]


def test_a_files_class_against_a_built_in_reference(check, source):
    plain = source("class ModelNew(nn.Module):\n  forward = lambda _, x, w: (x.float() @ w.float().T).to(x.dtype)")
    assert check("linear", preset="small", candidates=(plain,)).verdict == "pass"
    report = check(plain, reference="linear", preset="small")
    assert (report.verdict, report.run.candidates) == ("pass", ("problem.py",))
    with_weights = source(REFERENCE.replace("7)", "7, bias=False)"), "own.py")
    assert check(with_weights, reference="linear").verdict == "pass"
    assert check(source(REFERENCE, "biased.py"), reference="linear").verdict == "fail"


@pytest.mark.parametrize("dtype", [None, "bf16", "fp64"])
def test_integers_strides_aliasing_and_plain_arguments_survive(check, model, dtype):
    body = (
        "assert ids.dtype == torch.int32 and x.stride() == (1, 8) and rest == [None, 0.5, 'a'] and row.storage_offset()"
        "; row.zero_(); assert not x[:, 1].any(); return x[ids]"
    )
    inputs = "(t := torch.randn(6, 8)).T, t[1], torch.tensor([2, 0]).int(), [None, 0.5, 'a']"
    report = check(model(body, body, inputs, "x, row, ids, rest"), dtype=dtype)
    assert report.verdict == "pass" and report.run.outputs[0].dtype == (dtype or "fp32")


def test_wider_side_inputs_keep_their_dtype(check, model):
    body = "return x, scale"
    report = check(model(body, body, "torch.ones(2).half(), torch.ones(2)", "x, scale"), dtype="bf16")
    assert [each.dtype for each in report.run.outputs] == ["bf16", "fp32"]


def test_nested_outputs_are_named(check, model):
    body = "return x, {{'a': [x.sum().item(), None, x * {}], 'z': x * 1j}}"
    (judgement,) = check(model(body.format(1), body.format(2))).judgements
    wrong = {each.output: bool(each.metrics.mismatched) for each in judgement.checks}
    assert wrong == {"out[0]": False, "out[1].a[0]": False, "out[1].a[2]": True, "out[1].z": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "candidate", "verdict", "words"),
    [
        ("return x", "return [x]", "pass", "equal"),
        ("return {'a': x, 'b': -x}", "return x, -x", "pass", "equal"),
        ("return {'a': x, 'b': -x}", "return {'b': -x, 'a': x}", "pass", "equal"),
        ("x.mul_(2)", "x.add_(x)", "pass", "equal"),
        ("return x", "return x.T", "fail", "shape [8, 6], not [6, 8]"),
        ("return x", "return x, x", "fail", "returned 2, and the reference 1"),
        ("return x, x", "return x", "fail", "returned 1, and the reference 2"),
        ("return x", "pass", "fail", "returned 0"),
        ("return x", "return x[:0]", "fail", "shape [0, 8]"),
        ("return x[:0]", "return x[:0]", "unsure", "empty"),
        ("return x", "import vllm_nonesuch", "error", "not installed. No module named 'vllm_nonesuch'"),
    ],
)
def test_outputs_of_another_form(check, model, reference, candidate, verdict, words):
    (judgement,) = check(model(reference, candidate)).judgements
    assert judgement.verdict == verdict and words in judgement.summary


@pytest.mark.parametrize(
    ("text", "asked", "words"),
    [
        (REFERENCE, {}, "has no class ModelNew"),
        (REFERENCE, {"candidates": ("Nope",)}, "no class or function named 'Nope'"),
        (REFERENCE, {"candidates": ("gone.py",)}, "no file gone.py"),
        (REFERENCE, {"sizes": {"batch": "x"}}, "whole number"),
        (REFERENCE, {"sizes": {"area": 1}}, "no size 'area'"),
        (CANDIDATE.format(first="", name="a"), {}, "has no class Model"),
        ("class Model: pass\nclass ModelNew: pass", {}, "no get_inputs"),
        ("", {}, "has no class Model"),
        (REFERENCE[: REFERENCE.index("area, 7")], {}, "syntax error"),
        ("\0\0", {}, "null bytes"),
    ],
)
def test_what_is_missing_is_named(check, source, text, asked, words):
    with pytest.raises((RunError, SyntaxError)) as caught:
        check(source(text), **asked)
    failure = describe(caught.value)
    assert words in failure.message and "kernelscope" not in failure.details.replace("kernelscope_", "")


def test_chained_constants_are_separate_sizes(check, model):
    path = model("return x", "return x", "torch.randn(height, width)", more="height = width = 4")
    assert check(path, sizes={"width": 3}).run.outputs[0].shape == (4, 3)


@pytest.mark.slow
def test_a_case_that_cannot_run_costs_only_itself(engines, model):
    more = "def get_inputs_dyn_list():\n    return [[torch.randn(n)] for n in (0, 5)]"
    first, second = engines.run_every_case(Case(model("x.mul_(2)", "x.mul_(3)", more=more)))
    assert "In case 1" in first.message and "x is empty" in first.message and second.verdict == "fail"


@pytest.mark.slow
def test_a_huge_problem_is_refused_until_it_is_shrunk(check, model):
    path = model("return x", "return x", "torch.randn(rows, 2**20, device='cuda')", more="rows = 2**20")
    with pytest.raises(RunError, match="needs at least"):
        check(path)
    assert check(path, sizes={"rows": 1}).verdict == "pass"


@pytest.mark.slow
def test_every_entry_of_a_list_of_cases_runs(engines, model):
    more = "def get_inputs_dyn_list():\n    return [[torch.randn(n)] for n in (4, 5, 8)]"
    path = model("return x", "return x * (len(x) % 4 == 0)", more=more)
    assert [each.verdict for each in engines.run_every_case(Case(path))] == ["pass", "fail", "pass"]
    assert len(engines.run_every_case(Case(path, "case-2"))) == 1


ORDINARY = """
    from dataclasses import dataclass
    from kernels.twice import twice  # 注释, коммент
    import app
    print("loading é")

    @dataclass
    class Result:
        value: "torch.Tensor"

    if __name__ == "__main__":
        raise SystemExit("run as a script")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first_line", "encoding", "newline"),
    [("", "utf-8", "\n"), ("", "utf-8-sig", "\r\n"), ("# -*- coding: gb18030 -*-\n", "gb18030", "\r\n")],
)
def test_ordinary_files_and_their_neighbours(check, source, model, first_line, encoding, newline):
    kernel = """
        @triton.jit
        def kernel(x, y):  # 两倍
            tl.store(y + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)) * {})

        def twice(x):
            kernel[(1,)](x, y := torch.empty_like(x))
            return y
    """
    for factor, verdict in ((2, "pass"), (3, "fail")):
        files = [
            model("return Result(app.two * x)", "return Result(twice(x))", "torch.randn(8)", more=ORDINARY),
            source(kernel.format(factor), "kernels/twice.py"),
            source("two = 2", "app.py"),
        ]
        for path in map(Path, files):
            path.write_text(first_line + path.read_text(), encoding=encoding, newline=newline)
        report = check(files[0])
        assert report.verdict == verdict and set(report.run.files) == set(files)


def test_a_file_in_a_package_and_one_that_imports_its_reference(check, source):
    source("", "pack/__init__.py")
    source("two = 2", "pack/numbers_here.py")
    reference = source(REFERENCE + "\n    from .numbers_here import two", "pack/problem.py")
    candidate = source(
        "from problem import Model, batch\nassert batch == 2\nclass ModelNew(Model): pass", "pack/new.py"
    )
    assert check(reference, candidates=(candidate,), sizes={"batch": 2}).verdict == "pass"


def test_weights_are_equal_in_the_coarser_of_two_floats_and_are_never_cut_to_integers():
    values = torch.randn(64, generator=torch.Generator().manual_seed(0)).half()
    assert weights.equal(values, values.bfloat16()) and weights.equal(values.bfloat16(), values)
    assert not weights.equal(values, values.to(torch.int8)) and weights.equal(values.trunc(), values.to(torch.int8))
