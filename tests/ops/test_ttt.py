import pytest
import torch

from kernelscope import Draw
from kernelscope.engine.verdict.judge import judge
from kernelscope.kernels.ttt_infer_step.steps import IN_PYTORCH
from kernelscope.references import ttt_infer_step as ttt
from kernelscope.schema.case import Case
from kernelscope.schema.rules import OWN_TRUTH

pytestmark = pytest.mark.usefixtures("scope")
SIZES = ttt.OP.presets["published"].sizes


def test_the_published_weights_are_pytorchs_under_seed_zero():
    layer = ttt.published_inputs(Draw(0, torch.float32, torch.device("cpu")), **SIZES)["layer"]
    torch.manual_seed(0)
    want = [torch.randn(12, 64, 64) * (2 / 64) ** 0.5 for _ in range(3)]
    for outputs, bias in ((3 * 768, False), (768, False), (36, True), (36, True)):
        want += torch.nn.Linear(768, outputs, bias).parameters()
    torch.testing.assert_close(list(layer), [*want, torch.ones(64)])


def test_the_update_climbs_the_gradient_that_autograd_finds():
    draw = Draw(1, torch.float64, torch.device("cpu"))
    weights = [draw.normal(2, *shape).requires_grad_() for shape in ((3, 5), (5, 3), (3, 5))]
    k, v, lrs = draw.normal(2, 7, 3), draw.normal(2, 7, 3), [draw.uniform(2, 7, 1) for _ in range(3)]
    norms = [draw.uniform(2, 1, w.shape[2], low=1, high=2) for w in weights]
    updated = ttt.update(weights, norms, [k, v, *lrs], 0)
    for w, lr, norm, got in zip(weights, lrs, norms, updated, strict=True):
        with torch.enable_grad():
            gradient = torch.autograd.grad((lr * ttt.fast_mlp(weights, k) * v).sum(), w)[0].bfloat16()
        moved = w + gradient / (gradient.norm(dim=(1, 2), keepdim=True) + 1e-7)
        torch.testing.assert_close(got, moved * norm / (moved.norm(dim=1, keepdim=True) + 1e-5))


@pytest.mark.parametrize("shape", [(1, 8, 24), (1, 24, 8)])
def test_newton_schulz_brings_singular_values_near_one(shape):
    values = torch.linalg.svdvals(
        ttt.newton_schulz(Draw(0, torch.float32, torch.device("cpu")).normal(*shape), 5).float()
    )
    assert values.min() > 0.6 and values.max() < 1.3


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_frozen_weights_fail_from_the_second_chunk(check, dtype):
    """They fail in bf16 too, where the kernel is no worse than the PyTorch steps, because those are just as wrong."""
    report = check("ttt_infer_step", preset="small", sizes={"C": 4}, dtype=dtype)
    assert {(each.verdict, each.check("y").first_step, each.check("w0").first_step) for each in report.judgements} == {
        ("fail", 4, 1)
    }


@pytest.mark.slow
def test_the_three_way_table_and_the_bf16_rule(run):
    result = run("ttt_infer_step", preset="small", dtype="bf16", candidates=("triton",))
    report = judge(result, "published")
    table = {(pair.actual, pair.expected): pair.metrics for pair in report.pairs if pair.output == "y"}
    assert {("torch", "reference"), ("triton", "reference"), ("triton", "torch")} <= set(table)
    y = {name: result.values(name, "y").float() for name in result.info.implementations}
    for (actual, expected), metrics in table.items():
        error = (y[actual] - y[expected]).abs()
        want = error.max(), error.max() / y[expected].abs().max(), (error / (y[expected].abs() + 1e-6)).mean()
        assert (metrics.max_abs, metrics.rel_max, metrics.mean_rel) == pytest.approx([w.item() for w in want], rel=1e-4)
    check = report.judgement("triton").check("y")
    assert result.values(OWN_TRUTH, "y").dtype == torch.float32 and check.against == OWN_TRUTH
    allowed = 1.5 * table["torch", OWN_TRUTH].rel_max + 1e-6
    assert check.limit.atol == pytest.approx(allowed * y[OWN_TRUTH].abs().max().item())


def test_with_learning_an_early_token_reaches_the_last_chunk():
    def last_output(learn, nudge):
        sizes = {**SIZES, "L": 6, "H": 2, "d": 8, "C": 2, "learn": learn}
        inputs = ttt.inputs(Draw(0, torch.float32, torch.device("cpu")), **sizes)
        inputs["x"][:, 0] += nudge
        state = IN_PYTORCH.start(*inputs.values())
        return [IN_PYTORCH.step(t, state, *inputs.values()) for t in range(6)][-1]

    assert [torch.equal(last_output(learn, 0), last_output(learn, 1)) for learn in (False, True)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("scale", [100, 1e-3, 0])
def test_scaled_bf16_inputs_stay_finite(run, scale):
    result = run("ttt_infer_step", preset="small", dtype="bf16", sizes={"scale": scale})
    assert all(tensor.isfinite().all() for tensor in result.tensors.values())


@pytest.mark.slow
def test_cuda_is_left_out_without_a_gpu_unless_asked_for(engines):
    assert engines.run(Case("ttt_infer_step", device="cpu")).run.case.candidates == ("torch", "triton")
    (judgement,) = engines.run(Case("ttt_infer_step", device="cpu", candidates=("cuda",))).judgements
    assert judgement.verdict == "error" and "needs a GPU" in judgement.summary
