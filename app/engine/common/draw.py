"""The source of an op's random inputs."""

from collections.abc import Callable

import torch


class Draw:
    """Seeded random tensors. They are drawn on the CPU and in fp32, so that a seed gives the same values on every
    device, and in every dtype but for rounding. The engine moves them to `device`, strides kept.
    """

    def __init__(self, seed: int, dtype: torch.dtype, device: torch.device) -> None:
        self.seed = seed
        self.dtype = dtype
        self.device = device  # It is "meta" while the engine only measures how large the inputs would be.
        self._generator = torch.Generator().manual_seed(seed)

    def normal(self, *shape: int, std: float = 1.0, dtype: torch.dtype | None = None) -> torch.Tensor:
        return self._fill(shape, dtype, lambda values: values.normal_(0.0, std, generator=self._generator))

    def uniform(
        self, *shape: int, low: float = 0.0, high: float = 1.0, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        return self._fill(shape, dtype, lambda values: values.uniform_(low, high, generator=self._generator))

    def integers(self, *shape: int, low: int = 0, high: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        if self.device.type == "meta":
            return torch.empty(shape, dtype=dtype, device="meta")
        return torch.randint(low, high, shape, dtype=dtype, generator=self._generator, device="cpu")

    def permutation(self, count: int) -> torch.Tensor:
        if self.device.type == "meta":
            return torch.empty(count, dtype=torch.int64, device="meta")
        return torch.randperm(count, generator=self._generator, device="cpu")

    def _fill(
        self, shape: tuple[int, ...], dtype: torch.dtype | None, fill: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        dtype = dtype or self.dtype
        if self.device.type == "meta":
            return torch.empty(shape, dtype=dtype, device="meta")
        drawn_in = torch.float64 if dtype == torch.float64 else torch.float32
        return fill(torch.empty(shape, dtype=drawn_in, device="cpu")).to(dtype)
