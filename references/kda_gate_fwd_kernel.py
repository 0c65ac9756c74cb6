"""The forget gate of Kimi Delta Attention, as a logarithm."""

import torch
from torch.nn.functional import softplus

from kernelscope import Draw, Op, Size
from kernelscope.references.common import Inputs, in_triton, presets, upcast

Tensor = torch.Tensor


def kda_gate_fwd_kernel(
    g: Tensor, A: Tensor, g_bias: Tensor | None = None, beta: float = 1.0, threshold: float = 20.0
) -> Tensor:
    x = torch.unflatten(upcast(g) if g_bias is None else upcast(g) + g_bias, -1, (A.numel(), -1))
    y: Tensor = -A.reshape(-1, 1).exp() * softplus(x, beta, threshold)
    return y.to(g.dtype)


def inputs(draw: Draw, B: int, T: int, H: int, D: int, beta: float, scale: float) -> Inputs:
    g, A = draw.normal(B, T, H * D, std=scale), draw.normal(H, dtype=torch.float32)
    return {"g": g, "A": A, "g_bias": draw.normal(H * D, dtype=torch.float32), "beta": beta, "threshold": 20.0}


OP = Op(
    name="kda_gate_fwd_kernel",
    family="Linear-attention layers",
    summary="The logarithm of a forget gate, with a rate for each head.",
    formula="y = −exp(A[h]) · softplus(g + bias)",
    sizes={
        "B": Size("Batch"),
        "T": Size("Positions"),
        "H": Size("Heads"),
        "D": Size("Width of a head"),
        "beta": Size("Sharpness of the softplus", 0.01, 100, "float"),
        "scale": Size("Standard deviation of g", 0, 100, "float"),
    },
    presets=presets(
        inputs,
        default={"B": 7, "T": 63, "H": 4, "D": 48, "beta": 1.5, "scale": 8.0},
        published=("No value reaches the threshold", {"B": 8, "T": 64, "D": 64, "beta": 1.0, "scale": 1.0}),
        small={"B": 2, "T": 5},
        ragged={"B": 3, "T": 11, "H": 3, "D": 131},
        large={"B": 16, "T": 512, "H": 32, "D": 128},
        threshold=("Values on both sides of it", {"beta": 2.0, "scale": 0.5}, lambda given: given["g"].add_(10)),
        extremes=("Near 100, where exp overflows, and near -100", {}, lambda given: given["g"].sign_().mul_(100)),
        no_bias=(
            "Without a bias, and A as [1, 1, H, 1]",
            {},
            lambda given: {"g_bias": None, "A": given["A"].view(1, 1, -1, 1)},
        ),
    ),
    inputs=inputs,
    reference=kda_gate_fwd_kernel,
    candidates=in_triton("kda_gate_fwd_kernel"),
    outputs={"y": ("B", "T", "H", "D")},
)
