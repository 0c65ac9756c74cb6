"""Two tensors get their verdict in one pass, and the report that the general way gives."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelscope
from kernelscope.engine import compare, two_results
from kernelscope.engine.isolation.torch_flags import TorchFlags

DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int32, torch.bool]


@settings(max_examples=40)
@given(
    st.sampled_from([(), (0, 3), (7,), (5, 9)]),
    st.sampled_from([*zip(DTYPES, DTYPES, strict=True), (torch.float32, torch.float16), (torch.int64, torch.int8)]),
    st.sampled_from([0, 1e-3, 2, torch.nan]),
    st.sampled_from([{}, {"atol": 3}, {"rtol": {"out": 0.1}}, {"rule": "kernelbench"}, {"rule": "published"}]),
)
def test_it_is_the_report_of_the_general_way(device, shape, dtypes, error, options):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device) * 4
    expected, actual = values.to(dtypes[0]).t(), (values + error).nan_to_num(torch.inf).to(dtypes[1]).t()
    own, general = (
        kernelscope.compare(expected, actual, **options),
        kernelscope.compare([expected], [actual], **options),
    )
    assert own.verdict == general.verdict and own.to_dict() == general.to_dict() and str(own) == str(general)


@pytest.mark.parametrize(("error", "options"), [(0, {}), (1, {}), (0, {"atol": 0.5}), (1, {"atol": 0.5})])
def test_the_verdict_takes_one_pass(normal, monkeypatch, error, options):
    passes, can_fuse = [], compare.can_fuse
    monkeypatch.setattr(compare, "can_fuse", lambda tensor: passes.append(1) or can_fuse(tensor))
    monkeypatch.delattr(two_results, "preliminary_diagnoses")
    x = normal(8, 8)
    assert bool(kernelscope.compare(x, x + error, **options)) == (not error) and len(passes) == 1


@pytest.mark.parametrize(("error", "most_copied"), [(0, 2**28), (1, 2**28), (1, 0)])
def test_a_report_outlives_a_change_of_its_tensors(normal, monkeypatch, error, most_copied):
    monkeypatch.setattr(two_results, "MOST_COPIED_BYTES", most_copied)
    expected, actual = (x := normal(8, 8)).clone(), x + error
    report, before = kernelscope.compare(expected, actual), kernelscope.compare(x, x + error).to_dict()
    expected.zero_(), actual.fill_(5)
    assert report.to_dict() == before and torch.equal(report.tensor(), x + error)


def test_large_tensors_that_passed_are_never_shown_once_they_have_changed(normal, monkeypatch, tmp_path):
    monkeypatch.setattr(two_results, "MOST_COPIED_BYTES", 0)
    report = kernelscope.compare(x := normal(8, 8), y := x.clone())
    assert report.tensor().data_ptr() == y.data_ptr()
    y.data[3, 3] += 1  # As a kernel's write does, this leaves the version counter alone.
    assert report and "All 64 elements are equal" in report.summary
    with pytest.raises(ValueError, match="have changed since they were compared"):
        report.save(tmp_path / "run.ksrun")


def test_the_callers_modes_change_nothing(normal):
    x = normal(1024, 1024)
    plain = kernelscope.compare(x, x * 1.001).to_dict()
    with torch.autocast(x.device.type, torch.bfloat16), torch.device("meta"), torch.inference_mode():
        report = kernelscope.compare(x, x * 1.001)
    assert report.to_dict() == plain and torch.get_default_device().type == "cpu"
    assert kernelscope.compare(x.requires_grad_(), x * 1.001).to_dict() == plain


def test_the_callers_lower_precision_changes_nothing(normal):
    x = normal(2048, 2048)
    plain = kernelscope.compare(x, x * 1.001).to_dict()
    with TorchFlags.current().applied():
        torch.set_float32_matmul_precision("medium")
        report = kernelscope.compare(x, x * 1.001)
        assert torch.get_float32_matmul_precision() == "medium"
    assert report.to_dict() == plain


@pytest.mark.gpu
def test_a_triton_cache_that_cannot_be_written_costs_nothing(tmp_path, python, monkeypatch):
    (tmp_path / "file").touch()  # Nothing can be made below a file, even by root.
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "below"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "import kernelscope, torch; x = torch.randn(2048, 2048, device='cuda')\n"
        "print(kernelscope.compare(x, x).verdict, kernelscope.compare(x, -x).to_dict()['verdict'])"
    )
    done = python(tmp_path, "-c", script)
    assert (done.stdout, done.stderr) == ("pass fail\n", "")
