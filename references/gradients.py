"""Makes an op's gradients its outputs, so that every run checks its backward pass."""

from collections.abc import Callable, Sequence

import torch
from torch.autograd.graph import get_gradient_edge

Tensor = torch.Tensor


def with_gradients(function: Callable[..., Tensor], inputs: Sequence[Tensor], d_out: Tensor) -> tuple[Tensor, ...]:
    """Returns the function's result and then each input's gradient, given the gradient of that result."""
    tracked = any(each.requires_grad for each in inputs)  # Under --backward, the caller differentiates the result too.
    with torch.enable_grad():
        leaves = [each if each.requires_grad else each.detach().requires_grad_() for each in inputs]
        out = function(*leaves)
        # Given edges and not tensors, PyTorch leaves the engine's guards on during the backward pass.
        root, *ends = map(get_gradient_edge, (out, *leaves))
        gradients = torch.autograd.grad([root], ends, [d_out.detach()], retain_graph=tracked)
    return out if tracked else out.detach(), *gradients
