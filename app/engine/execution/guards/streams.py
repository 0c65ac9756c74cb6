"""Finds a result that is still being computed on another stream when the call returns."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import is_plain, same_bits
from kernelscope.engine.common.torch_internals import private

_DELAY_CYCLES = 40_000_000  # about 20 ms, in which Python has long returned from the call
_MOST_DELAYS = 50  # in one call, which bounds their cost at about a second
_sleep = private("torch.cuda:_sleep", lambda cycles: None)


class StreamWatch:
    """Holds back work on other streams, since a short kernel would otherwise finish in time by luck."""

    def __init__(self, device: torch.device) -> None:
        self._callers = torch.cuda.current_stream(device)
        self._delays = 0
        self._copies: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

    def __call__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        stream = torch.cuda.current_stream()
        if stream == self._callers or stream.device != self._callers.device or self._delays >= _MOST_DELAYS:
            return
        if not torch.cuda.is_current_stream_capturing() and stream.query():
            self._delays += 1
            _sleep(_DELAY_CYCLES)

    def read(self, results: Tensors) -> None:
        """Copies the results as the caller's next op would see them."""
        with torch.cuda.stream(self._callers):
            on_gpu = {name: each.detach() for name, each in results.items() if is_plain(each) and each.is_cuda}
            self._copies = {name: (each, each.to(copy=True)) for name, each in on_gpu.items()}

    def late(self) -> list[str]:
        """Returns the results that changed after they were read. Every stream must have finished."""
        return [name for name, (final, early) in self._copies.items() if not same_bits(final, early)]
