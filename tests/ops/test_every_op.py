"""Tests that follow from each op's record."""

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kernelscope.engine.loading.built_in import built_in, catalog
from kernelscope.engine.verdict.judge import judge
from kernelscope.references.gallery import FAULTY
from kernelscope.schema.expressions import evaluate
from kernelscope.schema.sizes import read_sizes

pytestmark = pytest.mark.slow

OPS = catalog().ops
RIGHT = [op for op in OPS if not op.gallery]
MISSED = {("one_pass_variance", "bf16")}  # docs/verdicts.md gives the reason.


def cases(ops):
    """Yields each op, preset and dtype.

    Presets too large for the interpreter need a GPU. To keep the run short, so do all but one dtype of the presets that
    vary only sizes, strides or values.
    """
    for op in ops:
        for preset in op.presets:
            for dtype in op.dtypes:
                varied = preset.startswith(("edge", "ragged", "strided", "small-")) and preset != "edge-long-run"
                quick = preset == "small" or preset.startswith("published-tiny") or (varied and dtype == op.dtypes[0])
                marks = [] if quick else [pytest.mark.gpu]
                yield pytest.param(op, preset, dtype, marks=marks, id=f"{op.name}-{preset}-{dtype}")


@pytest.mark.parametrize(("op", "preset", "dtype"), list(cases(OPS)))
def test_right_ops_pass_and_faulty_ones_fail(checked, device, op, preset, dtype):
    report, result = checked(op.name, depth="verdict", preset=preset, dtype=dtype)
    runnable = [name for name, needs in op.candidates.items() if device != "cpu" or "gpu" not in needs]
    runnable = [name for name in runnable if name not in op.spare]
    verdicts = {each.candidate: each.verdict for each in report.judgements}
    expected = "fail" if op.family == FAULTY and (op.name, dtype) not in MISSED else "pass"
    assert verdicts == dict.fromkeys(runnable, expected), [each.summary for each in report.judgements]
    assert all(bool(report.findings(each)) == (expected == "fail") for each in report.judgements)
    if result.info.published and not op.gallery:
        assert judge(result, "published").verdict == "pass"
    if preset == "small" and not op.gallery:
        assert set(verdicts_with_injected_faults(result)) == {"fail"}


@pytest.mark.parametrize("op", RIGHT, ids=lambda op: op.name)
def test_the_record_is_complete_and_true(run, op):
    assert {"published", "ragged", "small"} <= set(op.presets)
    assert set(op.dtypes) in ({"fp32", "fp16", "bf16"}, {"int32"}, {"int64"})
    assert op.summary and op.formula
    info = run(op.name, preset="ragged").info
    declared, sizes = built_in()[op.name].op, info.case.sizes
    assert not info.no_truth and [each.name for each in info.outputs] == list(declared.outputs)
    for output in info.outputs:
        axes = declared.axes(output.name, sizes)
        for axis, length in zip(axes, output.shape, strict=True):
            if isinstance(axes, dict) or axis in sizes:  # The others depend on the inputs' values.
                assert length == evaluate(axes[axis] if isinstance(axes, dict) else axis, sizes)


def verdicts_with_injected_faults(result):
    for output in result.info.outputs:
        right = result.values("triton", output.name)
        one_off = right.clone()
        finite = right.isfinite().view(-1)
        by = right.view(-1)[finite].abs().max() / 2 if right.is_floating_point() else 1
        one_off.view(-1)[finite.nonzero()[-1]] += by
        for faulty in (torch.zeros_like(right), one_off):
            yield judge(result.with_values("triton", output.name, faulty)).judgement("triton").verdict


@pytest.mark.parametrize("op", RIGHT, ids=lambda op: op.name)
@settings(max_examples=6, phases=[Phase.generate])  # Shrinking would take minutes.
@given(data=st.data())
def test_random_valid_sizes_pass(check, op, data):
    sizes = dict(op.presets["ragged"].sizes)
    for name, size in op.sizes.items():
        if size.kind == "int":
            sizes[name] = data.draw(st.integers(size.minimum, sizes[name]), label=name)
            if read_sizes(op.sizes, op.requires, sizes)[1]:
                sizes[name] = op.presets["ragged"].sizes[name]
    seed = data.draw(st.integers(0, 99))
    report = check(op.name, depth="verdict", preset="ragged", sizes=sizes, dtype="fp32", seed=seed)
    assert report.verdict == "pass", [each.summary for each in report.judgements]


@pytest.mark.parametrize("op", [op for op in OPS if op.family == FAULTY], ids=lambda op: op.name)
def test_each_faulty_kernel_has_a_fixed_version(check, device, op):
    for dtype in op.dtypes[: 1 if device == "cpu" else None]:
        assert check(op.name, depth="verdict", dtype=dtype, candidates=("fixed",)).verdict == "pass"


def test_the_lost_tail_is_only_the_tail(check):
    assert check("lost_tail", preset="small", sizes={"N": 128}).verdict == "pass"


def test_the_drifting_state_starts_within_its_limit(check):
    (judgement,) = check("drifting_state", depth="verdict", preset="small", sizes={"H": 1}).judgements
    assert all(0 < each.first_step < 48 for each in judgement.checks)
