import pytest

from kernelscope.engine import exceptions
from kernelscope.engine.loading.built_in import catalog
from kernelscope.schema.errors import RunError
from kernelscope.schema.ops import OPENING_EXAMPLE, cached_catalog

OP = """
from kernelscope import *
import helper
OP = Op(**dict(name="mine", inputs=lambda draw: {{"x": draw.normal(4)}}, reference=lambda x: x * 2,
        candidates={{"mine": helper.scale}}, outputs={{"y": ("i",)}}, rule=Tolerance(0, 0)) | dict({}))
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # as in the engine process
    folder = tmp_path / "my kernels é"
    folder.mkdir()

    def write(changes="", factor=2, encoding="utf-8", newline="\n"):
        (folder / "helper.py").write_text(f"scale = lambda x: x * {factor}")
        (folder / "op.py").write_text("# 注释" + OP.format(changes), encoding=encoding, newline=newline)
        return str(folder / "op.py")

    return write


def test_the_cached_catalog_is_current():
    """If not, run `make generated`. A new op need not be in it: it shows up once the engine has started."""
    current, cached = catalog().ops, cached_catalog().ops
    assert [op.name for op in cached if op not in current] == []
    assert OPENING_EXAMPLE in [op.name for op in cached if op.gallery]


def test_each_run_reads_the_file_and_its_neighbours_afresh(check, write):
    assert [check(write(factor=factor)).verdict for factor in (2, 3, 2)] == ["pass", "fail", "pass"]


def test_a_file_saved_on_windows(check, write):
    assert check(write(encoding="utf-8-sig", newline="\r\n")).verdict == "pass"


def test_numpy_numbers_in_a_rule(check, write):
    assert check(write("rule=Tolerance(__import__('numpy').float32(0.5), 0)")).run.rule.atol == 0.5


def test_nothing_to_compare_is_unsure(check, write):
    assert check(write("inputs=lambda draw: {'x': draw.normal(0)}")).verdict == "unsure"


def test_a_buffer_that_the_reference_changes_is_compared_though_undeclared(check, write):
    (judgement,) = check(write("reference=lambda x: x.mul_(2)")).judgements
    assert judgement.verdict == "fail" and "elements of x" in judgement.summary


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ("outputs={'y': ('i', 'j')}", "declared with 2 axes"),
        ("reference=lambda x: None", "did not return y"),
        ("reference=lambda x: (x, x)", "returned 2 values"),
        ("candidates={}", "declares no candidates"),
        ("sizes={'N': Size('n')}", "disagree about N"),
        ("rule={'fp16': Tolerance(0, 0)}", "no rule for fp32"),
        ("rule=NoWorseThan('nobody', 1)", "names 'nobody'"),
        ("inputs=lambda draw: [draw.normal(4)]", "must be a dict"),
        ("summary=3", "wrong type"),
    ],
)
def test_a_faulty_declaration_is_explained(check, write, changes, words):
    with pytest.raises(RunError, match=words):
        check(write(changes))


def test_a_missing_triton_off_linux_points_to_a_worker(monkeypatch):
    error = ModuleNotFoundError("No module named 'triton'", name="triton")
    monkeypatch.setattr("sys.platform", "darwin")
    assert exceptions.describe(error).message.endswith("made for Linux only: run on a worker, with --on.")
