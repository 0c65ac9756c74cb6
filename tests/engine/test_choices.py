"""Where rounding could turn a choice, either way is right. Anywhere else a difference fails."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import kernelscope
from kernelscope.engine.queries.elements import worst
from kernelscope.engine.queries.tiles import tile
from kernelscope.schema.queries import TileRequest, WorstRequest

check = partial(kernelscope.check, explain=0)


def verdict(*arguments, **options):
    return check(*arguments, **options).verdict


def last_of_ties(scores, k):
    values, indices = scores.flip(-1).sort(dim=-1, descending=True, stable=True)
    return values[..., :k], scores.shape[-1] - 1 - indices[..., :k]


def outside(function):
    """Hides a function's arithmetic, as CUDA C++ does."""
    return lambda *inputs: torch.as_tensor(function(*inputs).float().cpu().numpy()).to(inputs[0].device, torch.int8)


def int8(x, rounded=torch.round, divided=torch.div):
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return rounded(divided(x.float(), scale)).to(torch.int8)


def by_reciprocal(x, scale):
    return x * (1 / scale)


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 4), st.sampled_from([1, 3, 100]))
def test_any_tie_may_be_taken_and_nothing_worse(device, seed, rows, k, levels):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(levels + 1, (rows, 12), generator=generator).float().to(device)
    x[:, 5] = -1

    def worse(x):
        values, indices = last_of_ties(x, k)
        indices[seed % rows, -1] = 5
        return values, indices

    assert verdict(lambda x: tuple(x.topk(k)), lambda x: last_of_ties(x, k), x) == "pass"
    assert verdict(lambda x: tuple(x.topk(k)), worse, x) == "fail"


def test_an_input_one_step_lower_is_no_tie_and_a_stable_sort_has_none(normal):
    x = normal(16, 8, dtype=torch.bfloat16).clamp(max=1)
    x[:, 2], x[:, 3] = 2, 2 - 2**-7
    assert verdict(lambda x: x.argmax(1), lambda x: x.argmax(1) + 1, x) == "fail"
    ties = x.round()
    unstable, stable = (partial(torch.argsort, descending=True, stable=each) for each in (False, True))
    assert [verdict(each, lambda x: last_of_ties(x, 8)[1], ties) for each in (unstable, stable)] == ["pass", "fail"]


@pytest.mark.parametrize("ties", [None, lambda chosen, x: x.gather(1, chosen)], ids=["undeclared", "declared"])
def test_a_repeated_index_fails_though_its_score_ties(normal, ties):
    def twice(x):
        values, indices = last_of_ties(x, 2)
        return values, torch.where(values[:, :1] == values, indices[:, :1], indices)

    report = check(lambda x: tuple(x.topk(2)), twice, normal(32, 16).round(), ties=ties)
    found = report.to_dict()
    assert (found["verdict"], found["logic"], found["findings"][0]["cause"]) == ("fail", "differs", "repeated-index")
    assert not [line for line in str(report).splitlines() if "RMS" in line and "out[0]" not in line]


def test_what_is_gathered_must_follow_the_candidates_own_choice(normal):
    def routed(select, gathered=None):
        def route(scores, weights):
            indices = select(scores)
            return weights.gather(1, (gathered or select)(scores)), indices.int()

        return route

    first, last = (lambda x: x.sort(descending=True, stable=True)[1][:, :2]), (lambda x: last_of_ties(x, 2)[1])
    reference, inputs = routed(lambda x: x.topk(2)[1]), (normal(32, 16).round(), normal(32, 16))
    assert verdict(reference, routed(last), *inputs) == "pass"
    assert verdict(reference, routed(last, first), *inputs) == "fail"


def test_ties_among_groups_and_then_among_their_experts(normal):
    def route(x, top, groups=2):
        chosen = top(x.view(-1, 4, 4).amax(-1), groups)[1]
        allowed = torch.zeros_like(x[:, :4]).scatter(1, chosen, 1).repeat_interleave(4, 1)
        return tuple(top(x.masked_fill(allowed == 0, -torch.inf), 3))

    x, reference = normal(64, 16).mul(2).round(), partial(route, top=torch.topk)
    assert verdict(reference, partial(route, top=last_of_ties), x) == "pass"
    assert verdict(reference, partial(route, top=last_of_ties, groups=3), x) == "fail"


def test_order_and_width_are_free_only_when_declared(normal):
    def flipped(x):
        return tuple(each.flip(1) for each in last_of_ties(x, 3))

    x, reference = normal(32, 16).mul(4).round(), lambda x: tuple(x.topk(3))
    report = check(reference, flipped, x)
    assert not report and "--any-order" in report.to_dict()["warnings"][0]
    assert check(reference, flipped, x, any_order=True)
    assert check(lambda x: tuple(x.topk(3, sorted=False)), flipped, x)
    assert not check(reference, lambda x: (flipped(x)[0], last_of_ties(x, 3)[1]), x, any_order=True)
    assert not check(reference, lambda x: flipped(-x), x, any_order=True)
    narrow = lambda x: last_of_ties(x, 3)[1].int()  # noqa: E731
    assert [verdict(lambda x: x.topk(3)[1], narrow, x, any_dtype=each) for each in (False, True)] == ["fail", "pass"]


@pytest.mark.parametrize("hidden", [lambda function: function, outside], ids=["logic known", "logic unknown"])
def test_a_quantiser_may_round_a_half_either_way_and_nothing_else(normal, hidden):
    def one_off(x):
        codes = int8(x)
        codes[3, (x[3].float() * 127 / x[3].abs().max()).frac().abs().argmin()] -= 1
        return codes

    x = normal(32, 256, dtype=torch.bfloat16)
    report = check(int8, hidden(partial(int8, rounded=lambda y: (y + 0.5).floor(), divided=by_reciprocal)), x)
    assert report and report.to_dict()["outputs"][0]["ties"] > 0
    for wrong in (partial(int8, rounded=torch.trunc), one_off):
        assert verdict(int8, hidden(wrong), x) == "fail"
    assert verdict(int8, hidden(partial(int8, rounded=lambda y: (y + 0.47).floor())), x) != "pass"


def test_choices_in_16_bits_pass_if_the_logic_is_known_or_they_are_declared(normal):
    x, coarse = normal(32, 256, dtype=torch.bfloat16), partial(int8, divided=lambda x, s: (x / s).bfloat16().float())
    assert [verdict(int8, each, x) for each in (coarse, outside(coarse))] == ["pass", "unsure"]
    assert verdict(int8, outside(coarse), x, precision="bf16") == "pass"
    assert verdict(int8, coarse, normal(32, 256)) == "fail"


def test_a_flipped_route_excuses_only_its_own_token(normal):
    def moe(x, gate, experts, select=torch.topk, spoiled=None):
        weights, chosen = select((x @ gate).softmax(-1), 2)
        out = torch.zeros_like(x)
        for expert in range(len(experts)):
            tokens, slots = torch.where(chosen == expert)
            out.index_add_(0, tokens, F.gelu(x[tokens] @ experts[expert]) * weights[tokens, slots, None])
        return out if spoiled is None else out.index_copy(0, spoiled.to(x.device), out[spoiled] * 1.001)

    x, gate = normal(24, 32), normal(32, 6) / 6
    x[:8, 1:], gate[0, 0], gate[0, 1:3] = 0, 2, 1
    x[:8, 0] = x[:8, 0].abs()
    inputs = x, gate, normal(6, 32, 32)
    assert verdict(moe, partial(moe, select=last_of_ties), *inputs) == "pass"
    for token in (2, 20):
        report = check(moe, partial(moe, select=last_of_ties, spoiled=torch.tensor([token])), *inputs).to_dict()
        assert report["verdict"] == "fail" and report["findings"][0]["region"][0] == [token, token + 1]


def test_a_value_that_equals_its_own_threshold_is_no_open_choice(normal):
    def kept(x, compare=torch.ge):
        return x * compare(p := x.softmax(-1), p.topk(3).values[:, -1:])

    assert verdict(kept, partial(kept, compare=torch.gt), normal(16, 32)) == "fail"


def test_many_turned_codes_in_one_sum(normal):
    def product(x, w, factor=1.0, **how):
        return (int8(x, **how).float() @ w * factor).bfloat16()

    x, w = normal(32, 512).mul(8).round().bfloat16(), normal(512, 32)
    x[:, 0] = 254
    away = {"rounded": lambda y: (y.abs() + 0.5).floor() * y.sign()}
    assert verdict(product, partial(product, **away), x, w) == "pass"
    assert verdict(product, partial(product, factor=-1, **away), x, w) == "fail"


def test_ties_are_drawn_apart_from_faults(checked, model):
    last = "at = 7 - x.flip(1).argmax(1, True); at[0] = x[0].argmin(); return {'indices': at}"
    report, run = checked(model("return {'indices': x.argmax(1, True)}", last, "torch.randn(32, 8).round()"))
    judgement = report.judgements[0]
    error_map = judgement.check("indices").error_map(run.info.id, judgement.candidate)
    region = tuple((0, each) for each in run.info.output("indices").shape)
    picture = tile(run, TileRequest(error_map, region, 0, 1, 1000, 1000))
    ties, faults = picture.ties.numpy(), picture.over.numpy()
    assert ties.any() and faults.any() and not (ties & faults).any()
    elements = worst(run, WorstRequest(error_map, region, ties.size)).worst_first
    assert (
        sum(each.tie for each in elements)
        == ties.sum()
        == run.info.implementations[judgement.candidate].ties["indices"]
    )
