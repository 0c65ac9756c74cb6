"""Arguments that hold the addresses of other tensors. Left as numbers, they would not follow a copy of those."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from kernelscope.engine.common.tensors import Inputs, is_plain
from kernelscope.engine.common.torch_internals import FunctionMode


class AddressTable(list[torch.Tensor]):
    """Stands for a tensor of addresses among the inputs. It holds those tensors, so they are copied too."""

    def __init__(self, tensors: Iterable[torch.Tensor], shape: Iterable[int], dtype: torch.dtype) -> None:
        super().__init__(tensors)
        self.shape, self.dtype = tuple(shape), dtype

    def addresses(self) -> torch.Tensor:
        found = torch.tensor([each.data_ptr() for each in self], dtype=self.dtype, device=self[0].device)
        return found.view(self.shape)


def tables_among(inputs: Inputs) -> dict[str, AddressTable]:
    return {name: each for name, each in inputs.items() if isinstance(each, AddressTable)}


def made_by(maker: Callable[[], Any]) -> Any:
    """Returns the arguments that a function makes, with a table for each tensor of addresses that it took."""
    with _Addressed() as addressed:
        made = maker()
    if addressed.tensors and isinstance(made, list | tuple):
        return [addressed.as_table(each) for each in made]
    if addressed.tensors and isinstance(made, dict):
        return {name: addressed.as_table(each) for name, each in made.items()}
    return made


class _Addressed(FunctionMode):
    """Keeps each tensor whose address is taken. One that the function does not return would otherwise be freed."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[int, torch.Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is torch.Tensor.data_ptr and result and not args[0].is_meta and is_plain(args[0]):
            self.tensors[result] = args[0]
        return result

    def as_table(self, value: Any) -> Any:
        if not (isinstance(value, torch.Tensor) and value.dtype in (torch.int64, torch.uint64) and value.numel()):
            return value
        if value.flatten()[0].item() not in self.tensors:  # Most are indices, and may be many.
            return value
        addresses = value.flatten().tolist()
        if not self.tensors.keys() >= set(addresses):
            return value
        return AddressTable((self.tensors[each] for each in addresses), value.shape, value.dtype)
