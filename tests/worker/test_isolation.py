"""No case changes another's verdict. Each test runs its cases one after another on the same engines."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelscope.schema.case import Case
from kernelscope.worker.client import started

IMPORTS = "import os, sys, math, threading, time\nimport numpy as np\nimport torch.nn.functional as F\n"
GELU, BY_ERF, RELU = "return F.gelu(x)", "return x * (1 + torch.erf(x / math.sqrt(2))) / 2", "return x.clamp_min(0)"
CHANGES = {
    "a function": "F.gelu = F.relu",
    "a method": "torch.Tensor.clamp_min = lambda x, _: F.gelu(x)",
    "a module's hook": "nn.modules.module.register_module_forward_hook(lambda module, given, out: out * 0)",
    "the standard library": "math.sqrt = lambda x: 1.0",
    "the default dtype": "torch.set_default_dtype(torch.bfloat16)",
    "autocast": "torch.autocast('cpu', torch.bfloat16).__enter__()",
    "the folder": "os.chdir('/')",
    "the environment": "os.environ['LEFT_BEHIND'] = '1'",
    "standard output": "sys.stdout = None",
    "a mode": """
class Zeroing(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, given=(), named=None):
        return function(*given, **(named or {})) * 0 if function is torch.erf else function(*given, **(named or {}))
Zeroing().__enter__()""",
}
# These cannot be undone, so the engine is replaced.
LASTING = {
    "an ATen kernel": "library = torch.library.Library('aten', 'IMPL'); library.impl('erf', torch.tanh, 'CPU')",
    "a thread": """
def meddle():
    while True:
        time.sleep(0.01)
        F.gelu = F.relu
threading.Thread(target=meddle, daemon=True).start()""",
}


@pytest.fixture
def run_file(engines, model):
    def run_file(name, reference, candidate, more="", **case):
        return engines.run(Case(model(reference, candidate, more=IMPORTS + more, name=f"{name}.py"), **case))

    return run_file


@pytest.fixture
def engine(engines, run_file):
    """The id of an engine that no earlier test has left anything in."""
    run_file("plain", "return x", "return x")
    return engines.connection().pid


def assert_unspoiled(run_file):
    clean = "assert 'LEFT_BEHIND' not in os.environ and os.getcwd() != '/' and sys.stdout"
    right, wrong = run_file("right", GELU, BY_ERF, clean), run_file("wrong", GELU, RELU)
    assert (right.verdict, wrong.verdict, right.run.outputs[0].dtype) == ("pass", "fail", "fp32")
    assert not right.judgements[0].warnings


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("when", ["on import", "when called"])
def test_what_a_file_changes_is_undone_in_the_same_engine(engines, engine, run_file, change, when):
    code = CHANGES[change]
    more = code if when == "on import" else f"def change():\n    exec({code!r}, globals())"
    run_file("first", "return x", "return x" if when == "on import" else "change(); return x", more)
    assert_unspoiled(run_file)
    assert engines.connection().pid == engine


@pytest.mark.slow
@pytest.mark.parametrize("change", LASTING)
def test_what_cannot_be_undone_costs_the_engine(engines, run_file, change):
    run_file("first", "return x", "return x", LASTING[change])
    assert_unspoiled(run_file)


def test_a_patch_that_comes_late_is_undone_too(run_file):
    patching = "calls.append(x); F.gelu = F.relu if len(calls) > 2 else F.gelu; return x"
    run_file("first", "return x * 2", patching, "calls = []", dtype="bf16")
    assert_unspoiled(run_file)


def test_a_patch_holds_for_the_candidate_and_not_for_the_reference(run_file):
    wrong = run_file("wrong", GELU, GELU, "F.gelu = F.relu")
    right = run_file("right", GELU, GELU, "F.gelu = lambda x: x * (1 + torch.erf(x * 0.5**0.5)) / 2")
    assert (wrong.verdict, right.verdict) == ("fail", "pass")
    assert all("replaces torch.nn.functional.gelu" in each.judgements[0].warnings[0] for each in (wrong, right))


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("F.gelu = F.relu\nfrom torch.nn.functional import gelu", "in place of torch.nn.functional.gelu"),
        pytest.param(
            LASTING["an ATen kernel"] + "\ngelu = torch.erf", "replaced PyTorch's kernel", marks=pytest.mark.slow
        ),
    ],
)
def test_a_reference_that_a_patch_reaches_is_not_trusted(run_file, more, words):
    (judgement,) = run_file("patched", "return gelu(x)", "return gelu(x)", more).judgements
    assert judgement.verdict == "unsure" and words in judgement.summary


@pytest.fixture
def installed(tmp_path):
    """Writes a library, and returns the lines that import it."""

    def installed(name, text):
        (folder := tmp_path / "site-packages").mkdir(exist_ok=True)
        (folder / f"{name}.py").write_text(text)
        return f"sys.path.append({str(folder)!r})\nimport {name}\n"

    return installed


@pytest.mark.slow
def test_a_library_that_patches_on_import_does_so_for_each_file(engines, engine, run_file, installed):
    direct = installed("swaps_gelu", "import torch.nn.functional as F\nF.gelu = lambda x: x.clamp_min(0)")
    through_another = installed("brings_it_along", "import swaps_gelu")
    for more in (direct, direct, through_another, through_another):
        assert run_file("patched", GELU, GELU, more).verdict == "fail"
        assert_unspoiled(run_file)
    assert engines.connection().pid == engine


def test_a_librarys_patch_to_triton_holds_for_both_without_a_word(run_file, installed):
    more = installed("adapts_triton", "import triton\ntriton.cdiv = lambda a, b: 7")
    (judgement,) = run_file("adapted", "return x * triton.cdiv(1, 1)", "return x * 7", more).judgements
    assert (judgement.verdict, judgement.warnings) == ("pass", ())


@pytest.mark.slow
def test_what_pytorch_rebinds_in_itself_is_no_patch(model):
    more = "import torch._inductor.compile_fx, torch.distributed.tensor, torch.nn.attention.flex_attention\n"
    path = model("return x * 2", "return f(x)", more=more + "f = torch.compile(lambda x: x + x, backend='aot_eager')")
    with started() as engines:
        (judgement,) = engines.run(Case(path)).judgements
    assert (judgement.verdict, judgement.warnings) == ("pass", ())


def test_a_relative_path_is_found_after_a_file_has_changed_the_folder(engines, model):
    first, second = model("return x", "import os; os.chdir('/'); return x"), model("return x", "return x", name="b.py")
    assert [engines.run(Case(os.path.relpath(each))).verdict for each in (first, second)] == ["pass", "pass"]


@pytest.mark.parametrize(
    "setting",
    [
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.cuda.matmul.allow_fp16_accumulation = True",
    ],
)
def test_no_flag_lowers_the_precision_of_either_implementation(run_file, setting):
    asserting = """
def in_full(x):
    backends = torch.backends
    owners = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    assert {each.fp32_precision for each in owners} <= {"none", "ieee"}
    assert not backends.cuda.matmul.allow_fp16_accumulation and not backends.cudnn.allow_tf32
    return x @ x.T
"""
    (judgement,) = run_file("flags", "return in_full(x)", "return in_full(x)", asserting + setting).judgements
    assert judgement.verdict == "pass" and "both ran in full precision" in judgement.warnings[0]


EXTENSION = """
from torch.utils.cpp_extension import load_inline
SOURCE = '''
#include <Python.h>
static PyObject* factor(PyObject*, PyObject*) {{ return PyLong_FromLong({}); }}
static PyMethodDef methods[] = {{{{"factor", factor, METH_NOARGS, nullptr}}, {{}}}};
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "same_name", nullptr, -1, methods}};
PyMODINIT_FUNC PyInit_same_name() {{ return PyModule_Create(&module); }}
'''
built = load_inline("same_name", SOURCE, no_implicit_headers=True)
"""


@pytest.mark.slow
def test_extensions_of_one_name_stay_apart_when_built_at_once_or_in_turn(model, program, tmp_path, monkeypatch):
    program("c++")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")  # It holds ninja.
    cases = [
        Case(model("return 2 * x", "return built.factor() * x", more=EXTENSION.format(each), name=f"by_{each}.py"))
        for each in (2, 0, 3)
    ]

    def verdicts(first):
        with started() as engines:
            return {each.target: engines.run(each).verdict for each in (first, *cases)}

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(verdicts, cases):
            assert [found[each.target] for each in cases] == ["pass", "fail", "fail"]
