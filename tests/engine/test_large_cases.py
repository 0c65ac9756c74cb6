"""A large case gets its truth in blocks, the verdict that it would get whole, and leaves no tensor behind."""

import gc
import weakref
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import kernelscope
from kernelscope.engine.blockwise import thresholds
from kernelscope.engine.blockwise.sizing import block_bytes
from kernelscope.engine.blockwise.splitting import Split
from kernelscope.engine.compare import blocks
from kernelscope.engine.execution.guards.indices import CheckedIndices
from kernelscope.engine.saving import packing
from kernelscope.engine.verdict.judge import judge

check = partial(kernelscope.check, explain=0)


@contextmanager
def in_blocks(share=8):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MOST_BYTES_AT_ONCE", "LEAST_BLOCK_BYTES", "BYTES_PER_SHARED", "BUSY_GPU_BYTES"):
            patch.setattr(thresholds, name, 0)
        patch.setattr(thresholds, "BLOCK_SHARE", share)
        yield


def note(report):
    return next((each for each in report.to_dict()["warnings"] if "blocks along" in each), "")


@given(st.integers(3, 3000), st.floats(0, 5000))
def test_blocks_are_of_one_length_and_cover_every_row(length, most_rows):
    spans = Split(length, {}, {}).spans(most_rows)
    assert {row for span in spans for row in span} == set(range(length))
    assert len({len(span) for span in spans}) == 1 and len(spans) > 1 and len(spans[0]) <= max(1, most_rows)


@given(st.floats(1, 8), st.integers(16, 200))
def test_a_gpu_takes_a_case_of_a_few_times_the_limit_in_few_blocks(times, needed_per_byte):
    needed = int(times * thresholds.MOST_BYTES_AT_ONCE)
    share = block_bytes(needed, needed // needed_per_byte, 0, on_gpu=True) / needed
    assert len(Split(40960, {}, {}).spans(40960 * share)) <= 20


@given(st.integers(8, 80), st.integers(3, 200), st.booleans())
def test_the_blocks_of_a_very_large_case_take_half_as_much_as_its_data(gib, needed_per_byte, on_gpu):
    assert block_bytes(needed_per_byte * gib * 2**30, gib * 2**30, 0, on_gpu) == gib * 2**29


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"), [("tanh_gelu", "bf16"), ("bf16_accumulator", "bf16"), ("rms_norm_kernel", "fp16")]
)
def test_a_kernel_gets_the_verdict_and_the_logic_that_it_gets_whole(name, dtype):
    whole = check(name, dtype=dtype).to_dict()
    with in_blocks():
        report = check(name, dtype=dtype)
    assert note(report) and all(report.to_dict()[key] == whole[key] for key in ("verdict", "logic"))


def test_one_wrong_element_in_a_middle_block_is_found_and_the_run_opens_again(normal, tmp_path, monkeypatch):
    def spoilt(x):
        y = x.softmax(-1)
        y.view(-1)[y.numel() // 2 + 7] *= 1.01 if len(x) == 70 else 1
        return y

    monkeypatch.setattr("kernelscope.engine.loading.memory_budget.available", lambda device: 2**18)
    with in_blocks():
        report = check(partial(torch.softmax, dim=-1), spoilt, normal(70, 40))
    assert note(report)
    assert "1 of 2,800 elements of out is past the limit" in report.summary and "out[35, 7]" in report.summary
    report.save(tmp_path / "run.ksrun")
    saved, run = packing.unpack(str(tmp_path / "run.ksrun"))
    assert judge(run).judgements[0].summary == saved.report.judgements[0].summary


@pytest.mark.parametrize("free", [2**40, 2**18], ids=["with room for the whole", "with none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_a_fault_that_no_block_shows_alone_is_not_taken_for_rounding(normal, monkeypatch, free, dtype):
    def spoilt(x):
        y = x * 3
        y[35:36, 7] += int(len(x) == 70)
        return y

    monkeypatch.setattr("kernelscope.engine.loading.memory_budget.available", lambda device: free)
    with in_blocks():
        report = check(lambda x: x * 3, spoilt, (normal(70, 40) * 9).to(dtype)).to_dict()
    assert (report["verdict"], report["logic"]) == ("fail", "differs" if free > 2**20 else "unknown")


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_a_fault_that_no_block_shows_alone_is_not_taken_for_an_open_choice(normal, monkeypatch, dtype):
    def reference(x):
        return torch.where(x > 0, x * 3, 1).to(dtype)

    def spoilt(x):
        y = reference(x)
        y[35:36, 7] += 2 * (len(x) == 70)
        return y

    monkeypatch.setattr("kernelscope.engine.loading.memory_budget.available", lambda device: 2**18)
    with in_blocks():
        report = check(reference, spoilt, normal(70, 40)).to_dict()
    assert (report["verdict"], report["logic"]) == ("fail", "unknown")


def test_the_axis_is_found_by_experiment(normal):
    def transposed(a, b):
        return a.T @ b

    with in_blocks():
        square = check(torch.mm, torch.matmul, normal(48, 48), normal(48, 48))
        columns = check(transposed, transposed, normal(20, 64), normal(20, 33))
    assert square and "axis 0 of" in note(square) and columns and "axis 1 of a" in note(columns)


@pytest.mark.parametrize(
    "reference",
    [lambda x: F.batch_norm(x, None, None, training=True), lambda x: x / x.norm(), lambda x: x.cumsum(0).cumsum(1)],
    ids=["batch norm", "a norm over all", "running sums"],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rows_that_depend_on_each_other_are_never_split(normal, reference, dtype):
    with in_blocks():
        report = check(reference, reference, normal(16, 4000, dtype=dtype))
    assert report and "axis 0" not in note(report)


def test_a_random_reference_is_judged_whole_by_its_distribution(normal):
    def stochastic(x):
        return (x.view(torch.int32) + torch.randint_like(x, 2**16, dtype=torch.int32) & -(2**16)).view(torch.float32)

    with in_blocks(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernelscope.engine.distributions.thresholds.WANTED_SAMPLES", 2**13)
        report = check(lambda x: stochastic(x).bfloat16(), lambda x: x.bfloat16(), normal(64, 32))
    assert report.to_dict()["findings"][0]["cause"] == "distribution"


@pytest.mark.slow
def test_compiled_code_is_not_compiled_again_for_a_block(normal):
    shapes = []

    def backend(graph, inputs):
        shapes.append(tuple(inputs[-1].shape))
        return torch._inductor.compile(graph, inputs)

    with in_blocks():
        report = check(lambda x: x.sin() * 2, torch.compile(lambda x: x.sin() * 2, backend=backend), normal(64, 32))
    assert report and note(report) and set(shapes) == {(64, 32)}


@pytest.mark.gpu
def test_cuda_is_never_launched_on_a_block(file):
    with in_blocks():
        report = check(file("cuda_norm.py"))
    assert report and note(report).endswith("of x.") and report.to_dict()["logic"] == "unknown"


@pytest.mark.parametrize(
    "marked", [lambda y: y.fill_diagonal_(0), lambda y: y.index_fill(0, y.new_tensor(len(y) // 3).long(), 0)]
)
def test_a_reference_whose_rows_know_their_place_is_taken_whole(normal, marked):
    def reference(a, b):
        return marked(a @ b.T)

    inputs = normal(256, 32), normal(256, 32)
    with in_blocks():
        right, wrong = (check(reference, each, *inputs) for each in (reference, lambda a, b: a @ b.T))
    assert right and "axis 0 of a" not in note(right) and wrong.verdict == "fail"


def test_integers_may_follow_the_reference_in_one_block_and_have_ties_in_another(device):
    x = (torch.rand(512, 512, generator=torch.Generator().manual_seed(1)) * 127).to(device)
    with in_blocks(share=2):
        report = check(lambda x: (x / 0.37).round().int(), lambda x: (x * (1 / 0.37)).round().int(), x)
    assert report and note(report)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, at: x[at],
        lambda x, at: x[x[:, 0] < 9, at[:1] + 1],
        lambda x, at: x.index_put((at,), x[0]),
        lambda x, at: x.gather(0, at[:, None]),
        lambda x, at: x.scatter_add(0, at[:, None], x),
        lambda x, at: x.take(at * 5),
        lambda x, at: F.embedding(at, x),
        lambda x, at: F.cross_entropy(x[:2], at + 1),
    ],
)
@pytest.mark.parametrize("inference", [False, True])
def test_an_index_out_of_range_never_reaches_the_device(normal, use, inference):
    x = normal(4, 5)
    with torch.inference_mode(inference), CheckedIndices():
        use(x, torch.tensor([3, 0], device=x.device))
        with pytest.raises(IndexError, match="lies outside a length"):
            use(x, torch.tensor([4, 0], device=x.device))


@pytest.mark.parametrize("offsets", [[0, 5], [1, 2], [0, -1], [0, 3, 2]])
@pytest.mark.parametrize("inference", [False, True])
def test_the_offsets_of_bags_are_checked(normal, offsets, inference):
    x = normal(4, 5)
    at = torch.arange(4, device=x.device)
    with torch.inference_mode(inference), CheckedIndices():
        F.embedding_bag(at, x, at.new_tensor([0, 2, 2, 4]))
        F.embedding_bag(at, x, at.new_tensor([0, 2, 4]), include_last_offset=True)
        with pytest.raises(IndexError, match="offsets"):
            F.embedding_bag(at, x, at.new_tensor(offsets))


@pytest.mark.parametrize("repeats", [[2, 2], [1, 1], [4, -1]])
@pytest.mark.parametrize("inference", [False, True])
def test_repeats_must_add_up_to_the_size_that_is_given(normal, repeats, inference):
    x = normal(2, 5)
    right, wrong = (torch.tensor(each, device=x.device) for each in ([3, 0], repeats))
    with torch.inference_mode(inference), CheckedIndices():
        assert len(x.repeat_interleave(right, 0, output_size=3)) == len(x.repeat_interleave(right, 0)) == 3
        assert len(x.repeat_interleave(right[:1], 0, output_size=6)) == 6
        with pytest.raises(IndexError, match="repeats"):
            x.repeat_interleave(wrong, 0, output_size=3)


def test_choices_are_resolved_in_each_block(normal):
    with in_blocks():
        report = check(lambda x: x.argmax(1), lambda x: 29 - x.flip(1).argmax(1), normal(200, 30).round())
        wrong = check(lambda x: x.argmax(1), lambda x: x[:, :-1].argmax(1), normal(200, 30).round())
    assert report and note(report) and "follow from ties" in report.summary and wrong.verdict == "fail"


DOUBLE = """
    @triton.jit
    def double(x, y):
        at = tl.program_id(0) * 32 + tl.arange(0, 32)
        tl.store(y + at, tl.load(x + at) * 2)
    def doubled(x, rows):
        double[(rows,)](x, y := torch.empty_like(x))
        return y
"""


def test_a_reference_that_launches_a_kernel_is_never_cut(model):
    with in_blocks():
        report = check(model("return doubled(x, 64)", "return 2 * x", "torch.randn(64, 32)", more=DOUBLE))
    assert report and not note(report)


@pytest.mark.parametrize("free", [2**40, 2**18], ids=["with room for the whole", "with none"])
def test_a_kernel_of_a_fixed_size_is_never_launched_on_a_block(model, monkeypatch, free):
    path = model("return 4 * x", "return doubled(doubled(x, len(x)), 64)", "torch.randn(64, 32)", more=DOUBLE)
    monkeypatch.setattr("kernelscope.engine.loading.memory_budget.available", lambda device: free)
    with in_blocks():
        report = check(path)
    has_room = free > 2**20
    assert report and bool(note(report)) != has_room
    assert report.to_dict()["logic"] == ("same" if has_room else "unknown")
    assert has_room or "its launches do not follow the size of a block" in str(report)


def test_a_check_that_memory_cuts_short_says_so(normal, monkeypatch):
    monkeypatch.setattr("kernelscope.engine.execution.trial._COPIES", 2**60)
    assert "It was not checked on a later call" in str(check(torch.exp, torch.exp, normal(9, 9)))


def test_a_long_row_is_scored_in_parts(normal, monkeypatch):
    whole = check(torch.exp, lambda x: x.exp().half().float(), x := normal(5000)).to_dict()["rule"]
    monkeypatch.setitem(blocks.BLOCK_ELEMENTS, x.device.type, 300)
    assert check(torch.exp, lambda x: x.exp().half().float(), x).to_dict()["rule"] == whole


@pytest.mark.parametrize("factor", [1, 2, None], ids=["passing", "failing", "raising"])
def test_no_tensor_waits_for_the_collector_while_the_next_case_runs(normal, factor):
    seen = []

    def candidate(x):
        seen.append(weakref.ref(x.untyped_storage()))
        return x * factor

    gc.disable()
    try:
        check(torch.clone, candidate, normal(9, 9))
        check(torch.exp, torch.exp, normal(9, 9))
        assert seen and not any(each() for each in seen)
    finally:
        gc.enable()
