"""Replayed inputs, and values and layouts that expose faults."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from kernelscope.engine.loading import variants
from kernelscope.schema.errors import RunError
from kernelscope.schema.variants import LAYOUTS, VALUES

ECHO = "return x, weight, ids, torch.tensor([*x.stride(), x.storage_offset()])"
INPUTS = "torch.randn(40, 16), torch.ones(16), torch.arange(3), 5"


@pytest.fixture
def seen(run, model):
    """What the candidate was given."""

    def seen(**case):
        tensors = run(model(ECHO, ECHO, INPUTS, "x, weight, ids, k"), **case).tensors
        return [
            tensor.cpu() for key, tensor in tensors.items() if key.role == "values" and key.implementation == "ModelNew"
        ]

    return seen


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "holds"),
    [
        ("normal", lambda x: 0.9 < x.std() < 1.1),
        ("uniform", lambda x: 0 <= x.min() < x.max() < 1),
        ("large", lambda x: x.max() > 89),
        ("tiny", lambda x: 0 < x.abs().max() < 1e-3),
        ("large-mean", lambda x: x.min() > 990),
        ("ties", lambda x: 3 < len(x.unique()) < 12),
        ("infinities", lambda x: x[0, :8].isneginf().all() and x.isfinite().any(1).all() and x[1].isfinite().all()),
    ],
)
def test_values_change_the_data_alone(seen, values, holds):
    x, weight, ids, _ = seen(values=values)
    assert holds(x) and (weight == 1).all() and ids.tolist() == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "memory"),
    [("contiguous", [16, 1, 0]), ("transposed", [1, 40, 0]), ("padded", [24, 1, 0]), ("offset", [16, 1, 1])],
)
def test_layouts_keep_the_values(seen, layout, memory):
    x, _, _, found = seen(layout=layout)
    assert found.tolist() == memory and torch.equal(x, seen()[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant", [{"values": each} for each in VALUES] + [{"layout": each} for each in LAYOUTS], ids=str
)
@pytest.mark.parametrize("target", ["paged_gather", "cross_entropy"])
def test_built_in_ops_take_every_variant(check, target, variant):
    report = check(target, depth="verdict", preset="small", dtype="bf16", **variant)
    assert report.verdict == "pass", report.judgements[0].summary


def test_variants_expose_what_the_default_hides(check, model):
    path = model("return x.softmax(1)", "e = x.as_strided(x.shape, (8, 1)).exp(); return e / e.sum(1, keepdim=True)")
    verdicts = [check(path, **each).verdict for each in ({}, {"values": "large"}, {"layout": "transposed"})]
    assert verdicts == ["pass", "fail", "fail"]


def test_replay_by_name_and_by_position(seen, tmp_path):
    x = torch.rand(16, 3).bfloat16().T
    torch.save({"x": x}, tmp_path / "named.pt")
    got, weight, _, memory = seen(inputs=str(tmp_path / "named.pt"))
    assert torch.equal(got, x) and weight.dtype == torch.bfloat16 and memory.tolist() == [1, 3, 0]
    assert seen(inputs=str(tmp_path / "named.pt"), dtype="fp32")[0].dtype == torch.float32
    np.savez(tmp_path / "ordered.npz", np.ones((2, 2), ">f4"), np.zeros(2, "f4"), np.array([7]))
    assert [each.tolist() for each in seen(inputs=str(tmp_path / "ordered.npz"))[1:3]] == [[0, 0], [7]]


def test_a_built_in_op_takes_the_dtype_of_the_capture(run, tmp_path):
    save_file({"x": torch.ones(2, 128).half()}, tmp_path / "x.safetensors")
    info = run("linear", preset="small", inputs=str(tmp_path / "x.safetensors")).info
    assert (info.case.dtype, info.outputs[0].shape) == ("fp16", (2, 96))


def test_a_file_needs_no_get_inputs_when_they_are_replayed(check, source, tmp_path):
    torch.save([torch.ones(3), 2], tmp_path / "call.pt")
    path = source("def slow(x, n): return x * n\ndef fast(x, n): return x + x")
    assert check(path, reference="slow", candidates=("fast",), inputs=str(tmp_path / "call.pt")).verdict == "pass"


@pytest.mark.parametrize(
    ("captured", "words"),
    [
        ({"q": torch.ones(1), "x": torch.ones(1)}, "holds q, but problem takes: x, weight, ids, k"),
        ([torch.ones(1)] * 2, "holds 2 values"),
        ({"ids": torch.ones(1)}, "must hold integers"),
        ({"k": 3}, "holds no tensors"),
    ],
)
def test_a_capture_that_does_not_fit(seen, tmp_path, captured, words):
    torch.save(captured, tmp_path / "bad.pt")
    with pytest.raises(RunError, match=words):
        seen(inputs=str(tmp_path / "bad.pt"))


def test_steps_are_never_left_unchecked(run, tmp_path):
    torch.save({"q": torch.ones(99, 4, 16)}, tmp_path / "long.pt")
    with pytest.raises(RunError, match="Set the sizes to match"):
        run("drifting_state", preset="small", inputs=str(tmp_path / "long.pt"))


def test_a_vast_input_is_redrawn_with_a_period_that_no_row_shares(monkeypatch, device):
    monkeypatch.setattr(variants, "_MOST_DRAWN", 100)
    monkeypatch.setattr(variants, "_PERIOD", 37)
    x = torch.zeros(16, 32, dtype=torch.float16, device=device).T
    assert variants.redraw({"x": x}, "normal", 0)
    assert torch.equal(x.flatten()[37:], x.flatten()[:-37]) and len(x.unique(dim=0)) == 32 and x.min() < 0 < x.max()
