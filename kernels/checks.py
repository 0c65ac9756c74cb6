"""The launchers' checks, since a kernel cannot raise for an index that is out of range."""

from collections.abc import Callable
from functools import cache

import torch

_FEW = 2**13


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def within(values: torch.Tensor, low: int | torch.Tensor, high: int | torch.Tensor) -> bool:
    """Says whether all values lie from `low` to `high`, both included."""
    if isinstance(low, int) and isinstance(high, int) and 0 < values.numel() <= _FEW:
        least, most = values.cpu().aminmax()  # One copy costs less than the launches below.
        return low <= int(least) and int(most) <= high
    return bool(((values >= low) & (values <= high)).all())


def fetch_later(values: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Returns a function that copies the values to the host, and does not wait for kernels launched in between.

    Waiting before a launch would leave the GPU idle for longer than a short kernel takes.
    """
    if values.device.type != "cuda":
        return values.cpu
    stream = _side_stream(values.device)
    ready = torch.accelerator.current_stream(values.device).record_event()

    def fetch() -> torch.Tensor:
        stream.wait_event(ready)
        with stream:
            return values.cpu()

    return fetch


@cache
def _side_stream(device: torch.device) -> torch.Stream:
    return torch.Stream(device)


def distinct(values: torch.Tensor) -> bool:
    return len(values.unique()) == values.numel()


def contiguous(**buffers: torch.Tensor) -> None:
    """Requires contiguous buffers, since a kernel that changes them in place cannot work on a copy."""
    for name, buffer in buffers.items():
        require(buffer.is_contiguous(), f"{name} must be contiguous")


def batch(idx_mapping: torch.Tensor, query_start_loc: torch.Tensor, slots: int, tokens: int | None = None) -> None:
    require(within(idx_mapping, 0, slots - 1) and distinct(idx_mapping), "idx_mapping must hold distinct slots")
    require(len(query_start_loc) == len(idx_mapping) + 1, "query_start_loc needs one more entry than idx_mapping")
    ordered = query_start_loc[0] == 0 and (query_start_loc.diff() >= 0).all()
    require(ordered, "query_start_loc must start at 0 and never decrease")
    require(tokens is None or query_start_loc[-1] <= tokens, "query_start_loc runs past the tokens")
