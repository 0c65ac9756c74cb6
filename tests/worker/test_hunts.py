import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.search import axes, patterns
from kernelscope.search.cells import CaseRunner
from kernelscope.search.hunting import hunt
from kernelscope.search.running import first_cells, run_on_engines

pytestmark = pytest.mark.slow


@pytest.fixture
def hunted(engines, file):
    def hunted(candidate, budget=600):
        op, (base,) = first_cells(engines, Case(file("hidden_faults.py"), candidates=(candidate,)), None, 100)
        assert base.outcome == "pass" or candidate == "tuned"  # A GPU may choose the bad config.
        return hunt(CaseRunner(run_on_engines(engines, None, 100)), op, base, budget)

    return hunted


@pytest.mark.parametrize(
    ("candidate", "pattern", "smallest"),
    [
        ("ragged", "fails when width > 64 and width % 64 != 0", "rows=1 width=65 WARPS=4"),
        ("strided", "fails when layout is transposed or padded", "rows=2 width=2 WARPS=4, layout: transposed"),
        ("large", "fails when values is large or large-mean", "width=1 WARPS=4, values: large"),
        ("tuned", "fails with autotune config 2 (BLOCK=32,", "rows=1 width=33 WARPS=4, config: 2"),
    ],
)
def test_the_hunt_finds_what_the_default_case_hides(hunted, candidate, pattern, smallest):
    (failure,) = hunted(candidate).failures
    assert failure.pattern.startswith(pattern) and failure.smallest.text.endswith(smallest) and failure.minimal


def test_a_size_inside_get_inputs_is_hunted(engines, source):
    path = source("""
        class Model(nn.Module):
            forward = lambda _, x: x + 1
        class ModelNew(nn.Module):
            forward = lambda _, x: x + (torch.arange(x.shape[1]) < x.shape[1] // 32 * 32).to(x)
        def get_inputs():
            rows, width = 2, 64
            return [torch.randn(rows, width)]
    """)
    op, (base,) = first_cells(engines, Case(path), None, 100)
    (failure,) = hunt(CaseRunner(run_on_engines(engines, None, 100)), op, base, 600).failures
    assert (failure.pattern, failure.smallest.case.sizes) == ("fails when width % 32 != 0", {"rows": 1, "width": 1})


def test_a_right_kernel_has_no_failure_and_a_short_hunt_says_what_is_untried(hunted):
    found = hunted("right")
    assert not found.failures and not found.untried and found.tried > 25
    assert hunted("right", budget=1e-9).untried


def test_two_faults_stay_apart_and_one_that_is_everywhere_is_told(engines):
    def hunted(case):
        op, (base,) = first_cells(engines, case, None, 100)
        return hunt(CaseRunner(run_on_engines(engines, None, 100)), op, base, 600)

    found = hunted(Case("lost_tail", "small", {"K": 8}))
    assert found.start.case.sizes["N"] % 64 == 0 and "As given it fails" in found.summary
    assert [(each.pattern, each.smallest.text) for each in found.failures] == [
        ("fails when N % 64 != 0", "M=64 K=1 N=1, fp16"),
        ("fails when M % 64 != 0", "M=1 K=1 N=64, fp16"),
        ("fails when layout is transposed or padded", "M=64 K=2 N=64, fp16, layout: transposed"),
    ]
    (always,) = hunted(Case("scratch_in_input", "small", {"rows": 1, "width": 9})).failures
    assert always.pattern == "fails in every case that was tried"


@given(
    st.sampled_from(["N % 16 != 0", "N % 64 != 0", "N > 128", "N > 77", "N < 16", "N == 1", "N > 32 and N % 32 != 0"]),
    st.integers(100, 300),
)
def test_the_pattern_is_pinned_down(rule, size):
    def fails(n):
        return eval(rule, {"N": n})

    seen = {n: fails(n) for n in (1, 7, 31, 32, 33, 64, size, size + 1, 2 * size + 1)}
    assert patterns.of_size("N", seen, {}, [32], fails).text == f"fails when {rule}"


def test_axes_are_read_or_refused(engines):
    op, (base,) = first_cells(engines, Case("lost_tail", "small"), None, 100)
    read = lambda spec: axes.read(spec, op, base.result.run)  # noqa: E731
    assert read(" N = 3, 62..64,3").values == (3, 62, 63, 64) and {1, 63, 64, 65} <= set(read("N").values)
    for spec, words in (("Q", "no axis"), ("N=x", "whole"), ("N=1..99999999999", "at most"), ("config", "autotuned")):
        with pytest.raises(RunError, match=words):
            read(spec)
