"""PyTorch's global switches. They are set anew before each side, so that nothing one leaves behind reaches the next."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

_MATMUL, _CUDNN = torch.backends.cuda.matmul, torch.backends.cudnn
_AUTOCAST_DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class Switches:
    default_dtype: torch.dtype = torch.float32
    default_device: torch.device | None = None
    autocast: tuple[bool, ...] = (False, False)
    grad: bool = False
    deterministic: bool = False
    matmul_tf32: bool = False
    cudnn_tf32: bool = False
    cudnn_benchmark: bool = False
    # In fp16 and bf16. If on, cuBLAS may add up a split sum in 16 bits, and the reference is the less exact side.
    narrow_sums: tuple[bool, bool] = (False, False)

    @classmethod
    def current(cls) -> Self:
        device = torch.get_default_device()
        return cls(
            torch.get_default_dtype(),
            None if device.type == "cpu" else device,
            tuple(map(torch.is_autocast_enabled, _AUTOCAST_DEVICES)),
            torch.is_grad_enabled(),
            torch.are_deterministic_algorithms_enabled(),
            _MATMUL.fp32_precision == "tf32",
            _CUDNN.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
            _CUDNN.benchmark,
            (_MATMUL.allow_fp16_reduced_precision_reduction, _MATMUL.allow_bf16_reduced_precision_reduction),
        )

    def exact(self) -> Self:
        return replace(self, matmul_tf32=False, cudnn_tf32=False, narrow_sums=(False, False))

    def apply(self, seed: int | None = None) -> None:
        torch.set_default_dtype(self.default_dtype)
        torch.set_default_device(self.default_device)
        torch.set_grad_enabled(self.grad)
        torch.set_flush_denormal(False)
        for device, enabled in zip(_AUTOCAST_DEVICES, self.autocast, strict=True):
            torch.set_autocast_enabled(device, enabled)
        if torch.are_deterministic_algorithms_enabled() != self.deterministic:  # setting it imports the whole compiler
            torch.use_deterministic_algorithms(self.deterministic)
        torch.set_float32_matmul_precision("high" if self.matmul_tf32 else "highest")
        _CUDNN.allow_tf32, _CUDNN.benchmark = self.cudnn_tf32, self.cudnn_benchmark
        fp16, bf16 = self.narrow_sums
        _MATMUL.allow_fp16_reduced_precision_reduction, _MATMUL.allow_bf16_reduced_precision_reduction = fp16, bf16
        if seed is not None:
            seed_all(seed)

    def record(self) -> dict[str, str]:
        return {
            "default_dtype": str(self.default_dtype),
            "grad": str(self.grad),
            "float32_matmul_precision": "high" if self.matmul_tf32 else "highest",
            "bf16_reduced_precision_reduction": str(self.narrow_sums[1]),
        }


def seed_all(seed: int) -> None:
    # Not torch.manual_seed, which would also queue the seed for a GPU that the caller only starts to use later.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def restored() -> Iterator[None]:
    """For a run in the caller's process, which must find its switches and random generators as it left them."""
    switches, python, numpy = Switches.current(), random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            yield
    finally:
        switches.apply()
        random.setstate(python)
        np.random.set_state(numpy)
