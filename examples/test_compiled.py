"""A module against its torch.compile version, gradients included. Run it with pytest."""

import torch

import kernelscope


def test_compiling_changes_nothing() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    block = torch.nn.Sequential(torch.nn.LayerNorm(64), torch.nn.GELU()).to(device)
    kernelscope.assert_matches(block, torch.compile(block), torch.randn(8, 64, device=device), backward=True)
