"""y = x / √(Σx² + ε): the RMS norm's kernel, with no weight and no mean."""

import torch

from kernelscope.kernels.rms_norm_kernel import normalise


def l2norm_fwd(x: torch.Tensor, eps: float = 1e-6, dtype: torch.dtype | None = None) -> torch.Tensor:
    return normalise(x, None, x.new_empty(x.shape, dtype=dtype), 1, eps)
