"""Linear attention with a decaying state, decoded one step at a time."""

from typing import Any

import torch

from kernelscope import Draw, Op, Preset, RelativeMax, Size, Stepped, Steps
from kernelscope.references.gallery import FAULTY, candidates

Tensor = torch.Tensor


def start(q: Tensor, k: Tensor, v: Tensor, rate: Tensor) -> dict[str, Any]:
    _, heads, width = q.shape
    return {"state": q.new_zeros(heads, width, width, dtype=torch.promote_types(q.dtype, torch.float32))}


def step(t: int, held: dict[str, Any], q: Tensor, k: Tensor, v: Tensor, rate: Tensor) -> Tensor:
    query, key, value = (each[t].to(held["state"].dtype) for each in (q, k, v))
    state = held["state"] = torch.exp(-rate)[:, None, None] * held["state"] + key[:, :, None] * value[:, None, :]
    return torch.bmm(query[:, None, :], state).squeeze(1).to(q.dtype)


def inputs(draw: Draw, T: int, H: int, D: int) -> dict[str, Tensor]:
    q, k, v = (draw.normal(T, H, D) for _ in range(3))
    return {"q": q, "k": k, "v": v, "rate": draw.uniform(H, low=0.001, high=0.004, dtype=torch.float32)}


OP = Op(
    name="drifting_state",
    family=FAULTY,
    summary="Linear attention whose decay factor is rounded to bf16. No one step is far off, but the error builds up.",
    formula="state = exp(−rate)·state + kᵀv;  out = q·state",
    sizes={"T": Size("Steps"), "H": Size("Heads"), "D": Size("Width of a head", maximum=128)},
    presets={
        "default": Preset({"T": 128, "H": 8, "D": 64}, "Long enough to drift far"),
        "small": Preset({"T": 48, "H": 4, "D": 16}, "Quick in the interpreter"),
    },
    dtypes=("bf16", "fp16", "fp32"),
    inputs=inputs,
    reference=Stepped(start, step),
    candidates=candidates("drifting_state", "kernelscope.kernels.faulty.drifting_state:DECODE"),
    steps=Steps("step", "T"),
    outputs={
        "out": {"step": "T", "head": "H", "channel": "D"},
        "state": {"step": "T", "head": "H", "key": "D", "value": "D"},
    },
    published={"fp32": RelativeMax(2e-3), "fp16": RelativeMax(2e-3), "bf16": RelativeMax(2**-7)},
)
