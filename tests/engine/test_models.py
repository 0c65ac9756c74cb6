"""Whole models: each module is judged on the reference's inputs, at each step."""

import copy
import gc
import runpy
import weakref
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import kernelscope
from kernelscope.engine.checking import engine_scope
from kernelscope.engine.models import sketches
from kernelscope.schema.case import Case
from kernelscope.schema.models import CallId

check_model = partial(kernelscope.check_model, explain=0)
DEMO = str(Path(__file__).parents[2] / "examples/small_model.py")
WIDTH, HEADS, VOCABULARY = 64, 2, 50


@pytest.fixture(scope="module")
def kernels(file):
    with engine_scope():
        return SimpleNamespace(**runpy.run_path(file("fused_layers.py")))


class Cache:
    def __init__(self):
        self.keys, self.values, self.length = {}, {}, 0


def plain_rope(x, cos, sin, positions):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Attention(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.number, self.rope = number, plain_rope
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, angles, cache):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        q, k = self.rope(q, *angles), self.rope(k, *angles)
        if self.number in cache.keys:
            k, v = torch.cat([cache.keys[self.number], k], 2), torch.cat([cache.values[self.number], v], 2)
        cache.keys[self.number], cache.values[self.number] = k, v
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=x.shape[1] > 1).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(WIDTH, 96, bias=False), nn.Linear(WIDTH, 96, bias=False)
        self.act, self.down = nn.SiLU(), nn.Linear(96, WIDTH)

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


class Layer(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.attention, self.norm, self.mlp = Attention(number), nn.RMSNorm(WIDTH, 1e-6), Mlp()

    def forward(self, x, angles, cache):
        x = x + self.attention(x, angles, cache=cache)
        return x + self.mlp(self.norm(x))


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.layers = nn.Embedding(VOCABULARY, WIDTH), nn.ModuleList(map(Layer, range(2)))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens, cache=None):
        x, cache = self.embedding(tokens), cache or Cache()
        positions = torch.arange(tokens.shape[1], device=x.device) + cache.length
        turns = (positions[:, None] * 0.7 ** torch.arange(WIDTH // HEADS // 2, device=x.device)).repeat(1, 2)
        for layer in self.layers:
            x = layer(x, (turns.cos().to(x.dtype), turns.sin().to(x.dtype), positions), cache)
        cache.length += tokens.shape[1]
        return self.head(x)


class Norm(nn.Module):
    def __init__(self, old, function):
        super().__init__()
        self.weight, self.function = old.weight, function

    def forward(self, x):
        return self.function(x, self.weight, 1e-6)


def tokens_for(model, *shape):
    return torch.randint(VOCABULARY, shape).to(next(model.parameters()).device)


@torch.no_grad()
def forward(model):
    return model(tokens_for(model, 2, 5))


@torch.inference_mode()
def generate(model, count=5):
    tokens, cache = tokens_for(model, 1, 3), Cache()
    return [tokens := model.forward(tokens, cache)[:, -1:].argmax(-1) for _ in range(count)]


@pytest.fixture
def models(device):
    def models(dtype=torch.bfloat16, build=Language):
        torch.manual_seed(0)
        reference = build().to(device, dtype)
        return reference, copy.deepcopy(reference)

    return models


@pytest.fixture
def with_kernels(models, kernels):
    reference, candidate = models()
    for layer in candidate.layers:
        layer.norm, layer.attention.rope = Norm(layer.norm, kernels.rms_norm), kernels.rope
        layer.mlp.forward = lambda x, mlp=layer.mlp: mlp.down(kernels.swiglu(mlp.gate(x), mlp.up(x)))
    return reference, candidate


def wrong(report):
    return [name for name, verdict in report.modules.items() if verdict != "pass"]


def test_right_kernels_pass_over_a_generation(with_kernels):
    report = check_model(*with_kernels, generate)
    record = report.to_dict()
    assert (report.verdict, report.first_module, wrong(report)) == ("pass", None, [])
    assert record["model"]["steps"] == 5 and record["model"]["unpaired"] == {
        f"layers.{n}.mlp.act": f"layers.{n}.mlp" for n in (0, 1)
    }
    assert set(report.modules) < dict(with_kernels[0].named_modules()).keys() and "layers.1.mlp.down" in report.modules
    assert record["model"]["logits"]["mean_kl"] < 1e-3


def test_a_fault_under_the_rounding_is_named_with_its_layer_and_confirmed(with_kernels, kernels):
    with_kernels[1].layers[1].norm.function = partial(kernels.rms_norm, fewer=0.125)
    report = check_model(*with_kernels, generate)
    record = report.to_dict()
    assert (report.verdict, record["logic"], wrong(report)) == ("fail", "differs", ["layers.1.norm"])
    assert record["model"] | {"first_step": 0, "kernels": ["rms_norm_kernel"], "confirmed": True} == record["model"]
    assert "though rounding hides it" in report.summary and "error in float64 falls" in report.summary


def test_a_rope_that_goes_wrong_from_some_position_on_is_named_with_its_token(with_kernels, kernels):
    with_kernels[1].layers[1].attention.rope = partial(kernels.rope, wrong_from=5)
    report = check_model(*with_kernels, generate)
    model = report.to_dict()["model"]
    assert (wrong(report), model["first_step"], model["first_token"]) == (["layers.1.attention"], 3, 5)
    assert "at step 3 (token 5); it launches rope_kernel" in report.summary
    verdicts = [check_model(*with_kernels, generate, call=f"layers.1.attention@{step}").verdict for step in (2, 3)]
    assert verdicts == ["pass", "fail"]


def test_an_error_that_is_passed_on_is_told_from_one_that_is_made(models):
    reference, candidate = models(torch.float32)
    candidate.layers[0].mlp.up.register_forward_hook(lambda module, given, made: made * 1.5)
    report = check_model(reference, candidate, forward)
    info = report._result.run.model
    head = [each.name for each in info.modules].index("head")
    assert wrong(report) == ["layers.0.mlp.up"] and info.confirmed
    assert info.errors["local"].numpy()[head, 0] == 0 and info.errors["carried"].numpy()[head, 0] > 0.01


@pytest.mark.parametrize("factor", [1.0, 1.01])
def test_renamed_and_fused_modules(models, factor):
    class FusedMlp(nn.Module):
        def __init__(self, old):
            super().__init__()
            self.both, self.back = nn.Parameter(torch.cat([old.gate.weight, old.up.weight])), old.down

        def forward(self, x):
            gate, up = F.linear(x, self.both).chunk(2, -1)
            return self.back(gate * torch.sigmoid(gate * factor) * up)

    class Block(nn.Module):
        def __init__(self, old):
            super().__init__()
            self.attn, self.ln, self.ffn = old.attention, old.norm, FusedMlp(old.mlp)

        def forward(self, x, angles, cache):
            x = x + self.attn(x, angles, cache=cache)
            return x + self.ffn(self.ln(x))

    reference, candidate = models(torch.float32)
    candidate.layers[1] = Block(candidate.layers[1])
    report = check_model(reference, candidate, forward)
    assert wrong(report) == ([] if factor == 1 else ["layers.1.mlp"]) and "layers.1.attention.qkv" in report.modules
    assert report.to_dict()["model"]["unpaired"]["layers.1.mlp.gate"] == "layers.1.mlp"


@pytest.mark.parametrize(("activation", "expected"), [(F.silu, []), (lambda x: F.silu(x) * 1.001, ["layers.0.mlp"])])
def test_a_module_that_has_taken_over_its_neighbours_work_is_judged_with_it(models, activation, expected):
    reference, candidate = models(torch.float32)
    mlp = candidate.layers[0].mlp
    mlp.gate.forward, mlp.act = lambda x: activation(F.linear(x, mlp.gate.weight)), nn.Identity()
    report = check_model(reference, candidate, forward)
    assert wrong(report) == expected and "layers.0.mlp.act" not in report.modules


def test_other_weights_are_named(models):
    reference, candidate = models()
    candidate.layers[1].attention.out.bias.data += 0.5
    report = check_model(reference, candidate, forward)
    assert wrong(report) == ["layers.1.attention.out"] and "Its bias is not the reference's" in report.summary


def test_complex_weights_that_differ_only_in_their_imaginary_parts_are_named(models, device):
    class Filter(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(WIDTH, dtype=torch.complex64))

        def forward(self, x):
            return (x * self.weight).imag

    reference, candidate = models(None, lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), Filter()))
    candidate[1].weight.data.conj_physical_()
    report = check_model(reference, candidate, lambda model: model(torch.randn(4, WIDTH, device=device)))
    assert wrong(report) == ["1"] and "Its weight is not the reference's" in report.summary


@pytest.mark.parametrize("factor", [1.0, 1.2])
def test_a_candidate_in_bf16_against_a_reference_in_fp32(models, factor):
    reference, candidate = models(torch.float32)
    candidate.bfloat16().layers[1].mlp.act.register_forward_hook(lambda module, given, made: made * factor)
    assert wrong(check_model(reference, candidate, forward)) == ([] if factor == 1 else ["layers.1.mlp.act"])


class RunningMean(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x)
        return torch.stack(self.seen).mean(0)


class RunningSum(nn.Module):
    def __init__(self, most):
        super().__init__()
        self.total, self.count, self.most = 0.0, 0, most

    def forward(self, x):
        self.total, self.count = self.total + x, min(self.count + 1, self.most)
        return self.total / self.count


@pytest.mark.parametrize("most", [9, 3])
def test_state_inside_a_module_goes_on_once_for_each_call(models, device, most):
    reference, candidate = models(
        torch.float32, lambda: nn.Sequential(nn.Linear(8, 32), RunningMean(), nn.BatchNorm1d(32))
    )
    candidate[1] = RunningSum(most)
    report = check_model(
        reference, candidate, lambda model: [model(torch.randn(16, 8, device=device)) for _ in range(5)]
    )
    assert (wrong(report), report.to_dict()["model"]["first_step"]) == (([], None) if most == 9 else (["1"], 3))
    assert reference[1].seen == [] and candidate[1].count == 0 and reference[2].num_batches_tracked == 0


def small_network():
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))


def train(model, optimizer, steps):
    device, losses = next(model.parameters()).device, []
    for _ in range(steps):
        x = torch.randn(8, 16, device=device)
        optimizer.zero_grad()
        (loss := F.mse_loss(model(x), x[:, :4])).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(("fault", "step"), [({}, None), ({"weight_decay": 0.0}, 0), ({"counts_up_to": 5}, 5)])
def test_a_fused_optimizer(models, kernels, fault, step):
    reference, candidate = models(torch.float32, small_network)
    before = copy.deepcopy(reference.state_dict())
    optimizers = {
        reference: torch.optim.AdamW(reference.parameters(), 0.01),
        candidate: kernels.FusedAdamW(candidate.parameters(), 0.01, **fault),
    }
    report = check_model(reference, candidate, lambda model: train(model, optimizers[model], 8))
    model = report.to_dict()["model"]
    assert (wrong(report), model["first_step"], model["steps"]) == (["optimizer"] if fault else [], step, 8)
    assert model["confirmed"] == bool(fault) and len(report._result.run.model.series["out"][1]) == 8
    for each in (reference, candidate):
        assert all(torch.equal(before[name], value) for name, value in each.state_dict().items())
        assert not optimizers[each].state and all(parameter.grad is None for parameter in each.parameters())


def test_a_wrong_backward_pass_is_found_in_training(models):
    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := x.tanh())
            return y

        @staticmethod
        def backward(context, gradient):
            return gradient * (1 - context.saved_tensors[0].abs())

    reference, candidate = models(torch.float32, small_network)
    candidate[1].forward = Tanh.apply
    report = check_model(reference, candidate, lambda model: train(model, torch.optim.SGD(model.parameters(), 0.1), 4))
    assert wrong(report) == ["1"] and "input.grad" in report.summary and report.to_dict()["model"]["confirmed"]


@pytest.mark.parametrize(("rate", "verdict"), [(0.1, "pass"), (0.11, "fail")])
def test_a_fault_between_the_calls_fails_with_no_module_named(models, device, rate, verdict):
    def run(model):
        for _ in range(6):
            x = torch.randn(8, 16, device=device)
            for each, gradient in zip(
                model.parameters(), torch.autograd.grad(model(x).square().mean(), model.parameters()), strict=True
            ):
                each.data.copy_(each - 0.1 * gradient if model is reference else each - gradient / (1 / rate))

    reference, candidate = models(torch.float32, small_network)
    report = check_model(reference, candidate, run)
    assert (report.verdict, report.first_module, wrong(report)) == (verdict, None, [])


@pytest.mark.parametrize(("shift", "is_near"), [(1e-6, True), (5.0, False)])
def test_the_first_token_that_differs_and_whether_it_was_a_near_tie(models, shift, is_near):
    reference, candidate = models(torch.float32)
    for model in (reference, candidate):
        model.head.weight.data[7], model.head.bias.data[3] = model.head.weight[3], 4.0
        model.head.bias.data[7] = 4.0 - shift
    candidate.head.register_forward_hook(
        lambda module, given, made: made + 2 * shift * F.one_hot(made.new_tensor(7).long(), VOCABULARY)
    )
    report = check_model(reference, candidate, generate)
    logits = report.to_dict()["model"]["logits"]
    expected = {"step": 0, "position": 1, "reference": 3, "candidate": 7, "near_tie": is_near}
    assert logits["first_difference"] | expected == logits["first_difference"] and logits["top1_agreement"] == 0
    assert ("a near tie" if is_near else "no near tie") in str(report)


def test_no_call_keeps_its_tensors(models):
    alive, most = weakref.WeakSet(), []

    def note(module, given, made):
        alive.add(made.untyped_storage())
        gc.collect(0)
        most.append(len(alive))

    reference, candidate = models(torch.float32)
    for layer in (*reference.layers, *candidate.layers):
        layer.mlp.register_forward_hook(note)
        layer.mlp.forward = partial(Mlp.forward, layer.mlp)
    assert check_model(reference, candidate, partial(generate, count=24)) and max(most) < 10 < len(most)


@given(st.integers(1, 20_000), st.floats(-6, 0), st.integers(0, 99))
def test_a_sketch_gives_the_distance_to_within_a_third(length, exponent, seed):
    x, noise = torch.randn(2, length, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    first, second = sketches.to_host([sketches.sketch_of(each) for each in (x, x + 10**exponent * noise)])
    assert sketches.distance(first, second) == pytest.approx(10**exponent * float(noise.norm() / x.norm()), rel=1 / 3)


def test_a_file_is_checked_layer_by_layer_and_its_call_gets_a_fix(engines):
    report = engines.run(Case(DEMO, layers=True), explain=60)
    found = report.localisation(report.judgements[0])
    assert report.run.model.first == CallId("layers.2.mlp_norm") and "(n - 1)" in found.suspects[0].location.code
    assert "+    variance = tl.sum(x * x) / n\n" in found.fix.diff and found.fix.file in report.run.files
    assert np.array_equal(report.run.model.wrong.numpy().sum(0), np.ones(8))


def test_a_file_that_patches_a_library_does_so_only_for_the_candidate(source):
    path = source("""
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.net = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8))
            def forward(self, x): return self.net(x)
        class ModelNew(Model):
            def __init__(self):
                super().__init__()
                nn.GELU.forward = lambda self, x: x * torch.sigmoid(1.702 * x)
        def get_inputs(): return [torch.randn(16, 8)]
    """)
    assert wrong(kernelscope.check(path, layers=True, explain=0)) == ["net.1"]


def test_a_module_is_not_taken_to_be_inside_one_whose_name_begins_its_own(models, device):
    reference, candidate = models(None, lambda: nn.Sequential(*(nn.Linear(4, 4) for _ in range(11))))
    x = torch.randn(2, 4, device=device)
    report = check_model(reference, candidate, lambda model: model[10](model[1](x)))
    assert report._result.run.model.shown == CallId("1")


def test_what_cannot_be_checked_says_why(models):
    reference, candidate = models()
    with pytest.raises(TypeError, match=r"two torch\.nn\.Modules"):
        check_model(reference, forward, forward)
    assert "calls no module" in check_model(reference, candidate, lambda model: 0).summary
    assert "No module named 'nowhere'" in check_model(reference, candidate, forward, call="nowhere@0").summary
    assert "There is no call head@4" in check_model(reference, candidate, forward, call="head@4").summary
    candidate.head.forward = lambda x: 1 / 0
    report = check_model(reference, candidate, forward)
    assert report.verdict == "error" and "candidate raised ZeroDivisionError" in report.summary
