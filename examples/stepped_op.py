"""A declared op with state: a running mean, which drifts when it is kept in fp16. Open it, and look at Drift."""

import torch

from kernelscope import Op, Preset, Size, Stepped, Steps


def running_mean(held_in: torch.dtype | None) -> Stepped:
    def start(x: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"total": torch.zeros_like(x[0])}

    def step(t: int, state: dict[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
        state["total"] = (state["total"] + x[t]).to(held_in or x.dtype).to(x.dtype)
        return state["total"] / (t + 1)

    return Stepped(start, step)


OP = Op(
    name="running_mean",
    sizes={"T": Size("Steps"), "D": Size("Channels")},
    presets={"default": Preset({"T": 200, "D": 32})},
    dtypes=("fp32",),
    inputs=lambda draw, T, D: {"x": draw.uniform(T, D)},
    reference=running_mean(None),
    candidates={"half": running_mean(torch.float16)},
    steps=Steps("step", "T"),
    outputs={"mean": {"step": "T", "channel": "D"}, "total": {"step": "T", "channel": "D"}},
)
