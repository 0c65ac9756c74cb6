"""The gated layer norm's kernel, without its pass for the mean."""

import torch

from kernelscope.kernels.layernorm_fn import layernorm_fn

Tensor = torch.Tensor


def rms_norm_gated_triton(
    x: Tensor,
    z: Tensor | None,
    weight: Tensor,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    return layernorm_fn(x, weight, None, z, eps, group_size, norm_before_gate, centre=False)
