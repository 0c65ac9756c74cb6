import pytest
import torch

import kernelscope
from kernelscope.engine.execution.determinism import explain_variation
from kernelscope.engine.verdict.judge import judge
from kernelscope.engine.verdict.third_party import THIRD_PARTY_RULES
from kernelscope.schema.rules import Tolerance


@pytest.fixture
def x(device):
    return torch.randn(8, 16, generator=torch.Generator().manual_seed(0)).to(device)


def causes(report):
    return [each["cause"] for each in report.to_dict()["findings"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("short_grid", "unwritten"),
        ("unzeroed_splits", "unwritten"),
        ("unmasked_store", "out-of-bounds"),
        ("overread_row", "out-of-bounds"),
        ("scratch_in_input", "input-mutated"),
        ("silent_tf32", "precision"),
    ],
)
def test_each_guard_names_its_cause(findings, run, name, cause):
    result = run(name, preset="small")
    assert findings(judge(result))[0].cause == cause
    assert judge(result, Tolerance(1e3, 0)).verdict == ("pass" if cause == "precision" else "fail")


def test_a_lost_update_is_a_race(findings, check):
    assert findings(check("racing_splits"))[0].cause == "race"


@pytest.mark.parametrize(("tiles", "grid"), [(2, "2, 2, 1"), (3, "3, 1, 2"), (4, "1, 4, 2")])
def test_a_tile_that_runs_over_into_the_next_row_is_a_race(findings, check, model, tiles, grid):
    tile, row = [axis for axis, size in enumerate(grid.split(", ")) if size != "1"]
    kernel = f"""
        @triton.jit
        def shift(x_ptr, y_ptr, width):
            at, row = tl.program_id({tile}) * 16 + tl.arange(0, 16), tl.program_id({row}) * width
            tl.store(y_ptr + row + at, tl.load(x_ptr + row + at, at < width, 0.0) + 1)
    """
    candidate = f"y = x.new_empty(x.numel() + 16); shift[{grid}](x, y, x.shape[1]); return y[:-16].view_as(x)"
    report = check(model("return x + 1", candidate, f"torch.randn(2, {16 * tiles - 8})", more=kernel))
    assert report.verdict == "fail"
    # On a GPU the store that runs over may come last in every real call, which is then plainly wrong.
    assert "race" in [each.cause for each in findings(report)] or report.judgements[0].checks[0].failed


@pytest.mark.skipif(torch.cuda.is_available(), reason="only the interpreter checks each access")
def test_a_race_hides_no_stray_store_of_a_later_launch(findings, check, model):
    more = """
        @triton.jit
        def count(y_ptr):
            tl.store(y_ptr, tl.load(y_ptr) + 1)

        @triton.jit
        def stray(y_ptr):
            tl.store(y_ptr + 2**24, 1.0)
    """
    candidate = "y = x.clone(); count[(2,)](y); stray[(1,)](y); return y"
    report = check(model("return x.clone()", candidate, more=more))
    assert [each.cause for each in findings(report)][:2] == ["out-of-bounds", "race"]


@pytest.mark.slow
def test_a_harmless_load_is_a_warning_in_the_interpreter(check, device):
    (judgement,) = check("harmless_load", preset="small").judgements
    assert judgement.verdict == "pass" and ("past the end of x_ptr" in str(judgement.warnings)) == (device == "cpu")


def test_tf32_passes_once_declared_and_hides_no_fault(check):
    assert check("silent_tf32", preset="small", precision="tf32").verdict == "pass"
    assert check("short_reduction", preset="small", dtype="fp32", precision="tf32").verdict == "fail"


def test_the_float64_run_does_not_change_how_a_kernel_compiles(device):
    from kernelscope.kernels.faulty.matmul import silent_tf32

    def scaled(x, weight):
        return silent_tf32(x, weight) * 3 / 3

    x, weight = torch.randn(2, 48, 112, generator=torch.Generator().manual_seed(0)).to(device)
    assert kernelscope.check(torch.nn.functional.linear, scaled, x.half(), weight.half())
    assert causes(kernelscope.check(torch.nn.functional.linear, scaled, x, weight)) == ["precision"]


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool, torch.bfloat16], ids=str)
def test_unwritten_is_caught_even_where_the_poison_is_the_answer(x, dtype):
    def reference(x):
        return torch.full_like(x, torch.nan if dtype.is_floating_point else -1).long().to(dtype) * (x[:, :1] < 9)

    assert causes(kernelscope.check(reference, lambda x: torch.empty_like(x, dtype=dtype), x)) == ["unwritten"]


def test_an_allocation_that_we_cannot_see_does_not_get_the_answer(x):
    report = kernelscope.check(torch.exp, lambda x: torch.ops.aten.empty_like.default(x), x.repeat(8, 8))
    assert report.verdict == "fail"


def padded(x):
    y = torch.empty_like(x)
    y[:, :10] = x[:, :10].exp()
    return y


def zero_padded(x):
    return x.exp() * (torch.arange(16, device=x.device) < 10)


@pytest.mark.slow
@pytest.mark.parametrize("padding", ["unwritten", "out[:, 10:]", "[..., -6:]", torch.arange(16) >= 10], ids=str)
def test_padding_can_be_declared(x, padding):
    assert "--padding unwritten" in kernelscope.check(zero_padded, padded, x).summary
    assert kernelscope.check(zero_padded, padded, x, padding=padding)
    assert not kernelscope.check(zero_padded, lambda x: padded(-x), x, padding=padding)


def test_padding_excuses_no_real_result(x):
    assert not kernelscope.check(torch.exp, padded, x, padding="unwritten")
    assert kernelscope.check(padded, zero_padded, x)
    assert "does not fit" in kernelscope.check(zero_padded, padded, x, padding="out[0, 0, 0]").summary


def test_a_changed_input_has_a_heatmap_and_can_be_declared(x):
    report = kernelscope.check(torch.relu, torch.relu_, x)
    changed = report.to_dict()["outputs"][1]
    assert (changed["name"], changed["mismatched"]) == ("input 0 (changed input)", int((x < 0).sum()))
    assert kernelscope.check(torch.relu, torch.relu_, x, in_place="input 0")


def test_a_write_between_strided_rows(x):
    def sloppy(x):
        x.as_strided((1,), (1,), 12).zero_()
        return x.exp()

    assert causes(kernelscope.check(torch.exp, sloppy, x[:, :10])) == ["out-of-bounds"]


@pytest.mark.parametrize("bad_call", [0, 1])
def test_every_call_must_be_right(x, bad_call):
    calls = []

    def flaky(x):
        calls.append(None)
        return x.exp() * (1 + (len(calls) - 1 == bad_call))

    assert causes(kernelscope.check(torch.exp, flaky, x)) == ["race"]


@pytest.mark.parametrize(
    "candidate",
    [
        lambda x: torch.exp(x, out=torch.empty(0, device=x.device)),
        lambda x: torch.exp(x, out=x.new_empty(1).resize_(x.shape)),
        lambda x: torch.vmap(lambda row: torch.zeros_like(row) + row.clone().exp())(x),
        lambda x: sum(torch.zeros_like(x) for _ in range(200)) + x.T.contiguous().T.exp(),
    ],
)
def test_guards_disturb_no_ordinary_code(x, candidate):
    report = kernelscope.check(torch.exp, candidate, x)
    assert report, str(report)


def test_a_model_with_state_and_a_cache_object(check, model):
    counting = "self.calls = getattr(self, 'calls', 0) + 1; return x.exp() * self.calls"
    report = check(model(counting, counting))
    assert report.verdict == "pass" and not report.run.no_truth
    cache = "class Cache:\n    def __init__(self): self.k = torch.zeros(6, 8)"
    write = "cache.k += x; return cache.k.sum()"
    for candidate, verdict in ((write, "pass"), ("return x.sum()", "fail")):
        assert check(model(write, candidate, "torch.randn(6, 8), Cache()", "x, cache", cache)).verdict == verdict


@pytest.mark.gpu
@pytest.mark.parametrize("waits", [False, True])
def test_a_result_must_be_ready_on_the_callers_stream(x, waits):
    def elsewhere(x):
        y, stream = torch.empty_like(x), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            torch.exp(x, out=y)
        if waits:
            torch.cuda.current_stream().wait_stream(stream)
        return y

    record = kernelscope.check(torch.exp, elsewhere, x).to_dict()
    assert (record["verdict"], record["outputs"][0]["verdict"]) == ("pass" if waits else "unsure", "pass")
    assert ("not ready on the caller's stream" in record["summary"]) != waits


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "by", "passing"),
    [
        (1, 5e-5, {"allclose", "kernelbench", "akg", "akg-agents", "fla"}),
        (1, 5e-4, {"allclose", "akg", "akg-agents", "fla"}),
        (2, 5e-4, {"allclose", "akg", "fla"}),
        (20, 9.0, {"akg"}),
        (21, 9.0, set()),
    ],
)
def test_other_peoples_rules(wrong, by, passing):
    def candidate(x):
        return x + by * (torch.arange(1000) < wrong)

    x = torch.ones(1000)
    assert {
        rule for rule in THIRD_PARTY_RULES if kernelscope.check(lambda x: x * 1, candidate, x, rule=rule, explain=0)
    } == passing


def test_a_tolerance_is_obeyed_with_a_warning_if_zeros_would_pass(x):
    report = kernelscope.check(lambda x: x * 1e-6, torch.zeros_like, x, atol=1e-3, rtol=1e-3)
    lenient, zeros = report.to_dict()["warnings"]
    assert report and "the default rule fails it" in lenient and "All zeros would pass" in zeros


@pytest.mark.parametrize(("jump", "cause"), [(6e-3, "race"), (1.0, "out-of-bounds"), (torch.nan, "out-of-bounds")])
def test_sums_that_vary_by_chance_are_not_blamed_on_the_memory_beside_them(jump, cause):
    ones = torch.ones(4, dtype=torch.float16)
    results = iter([{"out": ones + each} for each in (0.004, 0.0, 2 * jump)])
    found = explain_variation(lambda _: next(results), {"out": ones - 0.02}, {"out": ones}, {}, on_gpu=True)
    assert found.cause == cause
