import json
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import kernelscope
from kernelscope.engine.diagnosis.causes import CAUSES
from kernelscope.engine.diagnosis.symptoms import agreeing_with
from kernelscope.engine.loading.built_in import catalog
from kernelscope.references.gallery import FAULTY
from kernelscope.schema.findings import Experiment, Finding

GALLERY = json.loads((Path(__file__).parents[1] / "files/gallery_causes.json").read_text())


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def first(report):
    finding = report.to_dict()["findings"][0]
    return finding["cause"], finding["confirmed"]


def test_every_fault_of_the_gallery_has_a_label_and_every_cause_a_fault():
    assert set(GALLERY) == {op.name for op in catalog().ops if op.family == FAULTY}
    assert {cause for cause, *_ in (*GALLERY.values(), *FAULTS.values())} == set(CAUSES)


@pytest.mark.slow
@pytest.mark.parametrize("name", GALLERY)
def test_the_first_finding_is_the_true_cause_and_nothing_false_is_confirmed(findings, explained, name):
    found = findings(explained(name, dtype="fp32"))
    assert found[0].cause == GALLERY[name][0], found
    assert found[0].confirmed or name in ("one_pass_variance", "tanh_gelu")
    assert {each.cause for each in found if each.confirmed} <= set(GALLERY[name])
    assert all(each.region is not None and each.hint for each in found)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zero_padded_softmax", "sample_variance"])
def test_a_fault_that_16_bits_blur_is_named_from_its_run_in_fp32(findings, explained, name):
    (finding,) = findings(explained(name, dtype="fp16"))
    assert (finding.cause, finding.confirmed) == (GALLERY[name][0], True)


def attention(visible, scale=0.25):
    def attend(q, k, v):
        rows, columns = torch.arange(len(q))[:, None], torch.arange(len(k))
        return (q @ k.T * scale).masked_fill(~visible(rows, columns), -torch.inf).softmax(-1) @ v

    return attend


def window(size):
    return attention(lambda i, j: (j <= i) & (j > i - size))


def masked_sum(extra):
    return lambda x, lengths: (x * (torch.arange(20)[:, None] < lengths[:, None, None] + extra)).sum(1)


def chunked_min(x):
    return F.pad(x, (0, -x.shape[1] % 32)).amin(1)


def first_answer(function):
    kept = {}
    return lambda x: kept.setdefault(x.shape, function(x))


QKV = [randn(24, 16, seed=each) for each in range(3)]
X, W = randn(12, 40), randn(40, 40, seed=1)
FAULTS = {
    "a window that is one too wide": ("mask", window(6), window(7), QKV),
    "a window that is one too narrow": ("mask", window(6), window(5), QKV),
    "a length that is off by one": ("mask", masked_sum(0), masked_sum(1), [randn(6, 20, 8), torch.arange(4, 16, 2)]),
    "no softmax scale": ("scale", window(99), attention(lambda i, j: j <= i, 1.0), QKV),
    "a weight read transposed": ("transpose", lambda x, w: (x @ w).tanh(), lambda x, w: (x @ w.T).tanh(), [X, W]),
    "a gain left out": ("missing-term", lambda x, g: (x * g).tanh(), lambda x, g: x.tanh(), [X, W[0].clone()]),
    "positions from 1": ("shift", lambda x, p: x * p.sin(), lambda x, p: x * (p + 1).sin(), [X, torch.arange(40)]),
    "zeros that win a minimum": ("tail", lambda x: x.amin(1), chunked_min, [X.abs() + 1]),
    "a product in fp16": ("precision", lambda x, w: x @ w, lambda x, w: x.half().float() @ w.half().float(), [X, W]),
    "a sum in int8": ("overflow", lambda x: x.sum(1), lambda x: x.sum(1).to(torch.int8).long(), [(X * 20).long() + 20]),
    "a slice read as whole": ("stride", torch.exp, lambda x: x.as_strided(x.shape, (20, 1)).exp(), [X[:, :20]]),
    "an answer that is kept": ("state", torch.exp, first_answer(torch.exp), [X[:, :20]]),
    "a ReLU left out": ("weak-inputs", torch.relu, torch.clone, [X.abs()]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_faults_outside_the_gallery_are_confirmed(name):
    cause, reference, candidate, inputs = FAULTS[name]
    report = kernelscope.check(reference, candidate, *inputs)
    assert first(report) == (cause, True), str(report)
    assert len(report.to_dict()["findings"]) == 1


def test_a_wrong_mask_is_told_by_its_position_even_in_the_first_row():
    def attention(reach):
        hidden = torch.ones(12, 12).triu(reach).bool()
        return lambda q, k, v: (q @ k.T).masked_fill(hidden.to(q.device), -torch.inf).softmax(1) @ v

    q, k, v = torch.randn(3, 12, 8, generator=torch.Generator().manual_seed(0)).unbind()
    q, v[0] = 0.1 * q, 30.0
    report = kernelscope.check(attention(1), attention(2), q.clone(), k.clone(), v.clone()).to_dict()
    assert report["outputs"][0]["worst_index"][0] == 0  # There the reference ignores q and k altogether.
    assert "depends on position 1 of v along its axis 0" in report["findings"][0]["summary"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (lambda x: (2 * x).relu(), lambda x: 2 * x),  # zeros, but no mask
        (lambda x: x.clamp(-1, 1) * 3, lambda x: x * 3),  # gone for small inputs, but no overflow
        (lambda x: x.cumsum(1), lambda x: torch.cat([each.cumsum(1) for each in x.split(8, 1)], 1)),  # a lost carry
        (torch.sin, lambda x: x.sin() + 1e-4 * x**3),  # small, but no rounding
    ],
)
def test_a_fault_with_no_cause_in_the_table_has_none_confirmed(reference, candidate):
    findings = kernelscope.check(reference, candidate, X * 3).to_dict()["findings"]
    assert findings and not any(each["confirmed"] for each in findings), findings


MATMUL = """
import torch, triton, triton.language as tl
class Model(torch.nn.Module):
    def forward(self, x, w, b): return (x @ w + b).tanh()
@triton.jit
def product(x, w, b, y, K, N, T: tl.constexpr):
    m, n = tl.arange(0, T)[:, None], tl.program_id(0) * T + tl.arange(0, T)[None, :]
    total = tl.zeros((T, T), tl.float32)
    for start in range(0, K, T):
        k = start + tl.arange(0, T)
        total += tl.dot(tl.load(x + m * K + k[None, :]), tl.load(w + k[:, None] * N + n), input_precision="ieee")
    tl.store(y + m * N + n, 2 * tl.sigmoid(2 * (total + tl.load(b + n))) - 1)
class ModelNew(torch.nn.Module):
    def forward(self, x, w, b):
        product[(5,)](x, w, b, y := x.new_empty(16, 80), 64, 80, 16)
        return y
def get_inputs(): return [torch.randn(16, 64), torch.randn(64, 80) / 8, torch.randn(80)]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "cause", "words"),
    [
        ("k[:, None] * N", "k[:, None] * K", "stride", "64 apart, not 80"),
        ("b + n", "b + n % T", "shift", "first tile of b"),
        ("total +=", "total =", "missing-term", "only the last tile"),
    ],
)
def test_faults_in_the_offsets_of_a_matmul(findings, explained, source, right, wrong, cause, words):
    (finding,) = findings(explained(source(MATMUL.replace(right, wrong))))
    assert (finding.cause, finding.confirmed) == (cause, True) and words in finding.summary


def test_an_element_that_reads_the_wrong_places_is_no_mask():
    x, w = randn(8, 36), randn(36, 40)
    misread = lambda x, w: x @ w.flatten()[torch.arange(36)[:, None] * 35 + torch.arange(40)]  # noqa: E731
    assert not any(each["confirmed"] for each in kernelscope.check(torch.matmul, misread, x, w).to_dict()["findings"])


def test_a_weight_is_an_input_too_and_is_left_as_it_was():
    reference, candidate = torch.nn.Conv1d(4, 4, 3), torch.nn.Conv1d(4, 4, 3)
    candidate.load_state_dict(before := {name: each.clone() for name, each in reference.state_dict().items()})
    candidate.forward = lambda x: F.conv1d(x, candidate.weight.flip(2), candidate.bias)
    assert "weight is read backwards along its axis 2" in str(kernelscope.check(reference, candidate, randn(2, 4, 20)))
    assert all(torch.equal(each, before[name]) for name, each in reference.state_dict().items())


def test_what_fails_only_a_tight_tolerance_has_no_cause():
    report = kernelscope.check(lambda x: x.sum(1), lambda x: x.flip(1).cumsum(1)[:, -1] + 0, X, atol=0)
    assert report.verdict == "fail" and not report.to_dict()["findings"]


def test_the_budget_ends_the_experiments_and_keeps_the_evidence():
    record = kernelscope.check("lost_tail", explain=1e-9).to_dict()
    assert (record["findings"][0]["cause"], record["findings"][0]["confirmed"]) == ("tail", False)
    assert "ran out" in record["unfinished"]


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.integers(6, 20), min_size=1, max_size=3), st.data())
def test_two_tensors_show_a_factor_or_a_shift(shape, data):
    expected, axis = randn(*shape, 9), data.draw(st.integers(0, len(shape) - 1))
    factor, by = data.draw(st.sampled_from([-1, 0.5, 1.1, 8])), data.draw(st.sampled_from([-2, -1, 1, 2]))
    assert first(kernelscope.compare(expected, factor * expected)) == ("scale", True)
    shifted = kernelscope.compare(expected, expected.roll(by, axis))
    assert first(shifted) == ("shift", True) and f"{abs(by)} {'later' if by > 0 else 'earlier'}" in str(shifted)


def test_the_region_is_given_in_the_axis_names():
    def broken(x):
        y = x.clone()
        y[:, 4:8, 40:] = x[:, 4:8, 40:].square() + 9
        return y

    op = kernelscope.Op(
        name="copy",
        inputs=lambda draw: {"x": draw.normal(2, 12, 64)},
        reference=torch.clone,
        candidates={"broken": broken},
        outputs={"y": ("batch", "heads", "position")},
    )
    finding = kernelscope.check(op, explain=0).to_dict()["findings"][0]
    assert (finding["where"], finding["region"]) == ("heads 4–7, from position 40 on", [[0, 2], [4, 8], [40, 64]])


@pytest.mark.gpu
def test_a_real_race_and_real_tf32(findings, explained):
    for name, cause, words in (("racing_splits", "race", "run to run"), ("silent_tf32", "precision", "TF32")):
        report = explained(name)
        finding = findings(report)[0]
        assert not report.run.environment.interpreted
        assert (finding.cause, finding.confirmed) == (cause, True) and words in finding.summary


@pytest.mark.gpu
def test_offsets_that_overflow_an_int32(findings, explained, file):
    (finding,) = findings(explained(file("int32_offsets.py")))
    assert (finding.cause, finding.confirmed, finding.where) == ("overflow", True, "from rows 32,768 on")
    assert "2^31" in finding.summary


def with_own_mask(x):
    return x * (torch.rand(x.shape, generator=torch.Generator().manual_seed(1)) > 0.1) / 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "candidate", "inputs"),
    [
        (lambda x: (x - 2).relu(), torch.zeros_like, [X]),
        (lambda x: x.softmax(1), lambda x: (p := x.softmax(1)) * (p > 1e-5), [8 * X]),
        (F.mse_loss, lambda a, b: (a + b).square().mean(), [randn(512, 512), randn(512, 512, seed=1)]),
        (F.mse_loss, lambda a, b: a.new_tensor(2.0), [randn(512, 512), randn(512, 512, seed=1)]),
        (lambda x: F.dropout(x, 0.1), with_own_mask, [X]),
        (lambda x: x.cumsum(0), lambda x: x[:1].expand_as(x).clone(), [X[:4]]),
        (torch.matmul, lambda x, w: x @ torch.where(w == 0, 0.5, w), [X[:, :16], F.pad(randn(15, 8), (0, 0, 1, 0))]),
    ],
    ids=[
        "zeros",
        "a threshold",
        "a wrong sign",
        "a constant",
        "another mask",
        "a state that never moves",
        "zero weights",
    ],
)
def test_a_match_that_zeros_or_one_element_can_satisfy_confirms_nothing(reference, candidate, inputs):
    findings = kernelscope.check(reference, candidate, *inputs).to_dict()["findings"]
    confirmed = [each["cause"] for each in findings if each["confirmed"]]
    assert findings and not {"shift", "overflow", "mask", "state"}.intersection(confirmed), findings
    assert "precision" not in [each["cause"] for each in findings]


@pytest.mark.slow
def test_a_workspace_that_is_never_cleared_is_no_race_on_a_cpu():
    total = torch.zeros_like(X)
    assert first(kernelscope.check(torch.exp, lambda x: total.add_(x.exp()).clone(), X)) == ("state", True)


@pytest.mark.slow
def test_tf32_is_not_mentioned_where_the_logic_differs(source, explained, findings):
    path = source(
        MATMUL.replace(', input_precision="ieee"', "").replace("tl.load(b + n)", "tl.load(b + n // 2)"), head=""
    )
    report = explained(path)
    assert report.run.implementations["ModelNew"].tf32
    assert not any(each.cause == "precision" or "TF32" in each.summary for each in findings(report))


def test_no_experiment_turns_a_negative_marker_into_an_index_out_of_range():
    seen = set()

    def reference(x, labels):
        seen.update(labels.tolist())
        return torch.nn.functional.cross_entropy(x, labels, reduction="none")

    def candidate(x, labels):
        return torch.nn.functional.cross_entropy(x.sin(), labels, reduction="none")

    assert not kernelscope.check(reference, candidate, X[:4], torch.tensor([-100, 0, 2, 5]))
    assert {-100, 1, 3, 4} <= seen <= {-100, *range(6)}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["moe_01.py", "quantised_matmul_05.py"])
def test_a_stray_load_or_a_race_is_not_confirmed_as_a_loss_of_precision(name):
    path = Path(__file__).parents[1] / "benchmarks/blind/third" / name
    report = kernelscope.check(str(path), explain=5).to_dict()
    assert report["verdict"] == "fail"
    assert not [each for each in report["findings"] if each["cause"] == "precision" and each["confirmed"]]


def test_an_experiment_does_not_confirm_a_cause_that_the_findings_doubt():
    tried = [Experiment("Aligned sizes", "confirms tail")]
    assert agreeing_with([Finding("tail", "", confirmed=True)], tried)[0].outcome == "confirms tail"
    assert agreeing_with([Finding("tail", "")], tried)[0].outcome.startswith("suggests tail, though")
