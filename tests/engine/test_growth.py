import pytest
import torch

import kernelscope
from kernelscope import Op, Stepped, Steps

pytestmark = pytest.mark.slow


def running_sum(perturb):
    def step(t, state, x):
        state["total"] = perturb(t, state["total"] + x[t])

    return Stepped(lambda x: {"total": torch.ones_like(x[0])}, step)


def noise(t):
    return torch.randn(256, generator=torch.Generator().manual_seed(t))


def output(perturb):
    op = Op(
        name="sum",
        inputs=lambda draw: {"x": draw.normal(120, 256, std=1e-3)},
        reference=running_sum(lambda t, total: total),
        candidates={"mine": running_sum(perturb)},
        dtypes=("fp32",),
        steps=Steps("step", "120"),
        outputs={"total": ("step", "channel")},
    )
    return kernelscope.check(op, device="cpu", explain=0).to_dict()["outputs"][0]


@pytest.mark.parametrize(
    ("kind", "perturb"),
    [
        ("flat", lambda t, total: total + 1e-2 * (t == 0)),
        ("square-root", lambda t, total: total + 1e-3 * noise(t)),
        ("linear", lambda t, total: total + 1e-3),
        ("faster", lambda t, total: total * (1 + 1e-4 * t)),
    ],
)
def test_growth_is_named(kind, perturb):
    assert output(perturb)["growth"]["kind"] == kind


def test_restarting_tells_one_bad_step_from_error_that_builds_up():
    one = output(lambda t, total: total + 0.1 * (t == 37))
    assert (one["first_step"], one["growth"]["bad_steps"], one["growth"]["kind"]) == (37, [37], "flat")
    assert "only step 37 is wrong" in one["growth"]["summary"]
    creeping = output(lambda t, total: total + 1.5e-6)
    assert creeping["verdict"] == "fail" and creeping["first_step"] > 3 and creeping["growth"]["bad_steps"] == []
