"""What the catalog's contracts share."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from kernelscope import Candidate, Draw, Preset

Inputs = dict[str, Any]
Sizes = Mapping[str, bool | int | float]
# A change alters the drawn inputs in place, or returns those that it replaces.
Change = Callable[[Inputs], Any]
Entry = tuple[str, Sizes] | tuple[str, Sizes, Change]
HALF_FIRST, INTEGERS = ("fp16", "bf16", "fp32"), ("int32",)


def upcast(tensor: torch.Tensor) -> torch.Tensor:
    """Casts to at least fp32, in which the references do their arithmetic."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def require_distinct(name: str, slots: torch.Tensor) -> None:
    """Refuses two writes to one slot, for which no result is the right one."""
    values, counts = slots.unique(return_counts=True)
    if len(repeated := values[counts > 1]):
        raise ValueError(
            f"The inputs break the op's contract: {name} holds the slot {int(repeated[0])} more than once."
        )


def in_triton(name: str) -> dict[str, Candidate]:
    return {"triton": Candidate(f"kernelscope.kernels.{name}:{name}", needs=("triton",))}


def presets(
    inputs: Callable[..., Inputs],
    default: Sizes,
    published: Entry,
    small: Sizes,
    ragged: Sizes,
    large: Sizes | None = None,
    **edges: Entry,
) -> dict[str, Preset]:
    """Returns an op's presets.

    `published` and each edge are a description, sizes, and perhaps a change to the inputs. The ragged preset and the
    edges begin from the small sizes, and the others from the default ones.
    """

    def preset(about: str, sizes: Sizes, change: Change | None = None) -> Preset:
        def changed(draw: Draw, **given: Any) -> Inputs:
            drawn = inputs(draw, **given)
            replaced = change(drawn) if change else None
            return drawn | replaced if isinstance(replaced, dict) else drawn

        return Preset(sizes, about, inputs=changed if change else None)

    found = {
        "default": preset("About the published size, with inputs that hide nothing", default),
        "published": preset(*published),
        **({"large": preset("Enough to fill a GPU", large)} if large else {}),
        "ragged": preset("Sizes that are no multiple of a tile", {**small, **ragged}),
        "small": preset("Quick in the interpreter", small),
    }
    for name, (about, sizes, *change) in edges.items():
        found[f"edge-{name.replace('_', '-')}"] = preset(about, {**small, **sizes}, *change)
    return found


def fill(**values: Any) -> Change:
    """Sets whole inputs to a number, or to a list of as many as they hold."""

    def change(inputs: Inputs) -> None:
        for name, value in values.items():
            inputs[name].copy_(torch.tensor(value))

    return change


def split(draw: Draw, total: int, parts: int) -> torch.Tensor:
    """Returns where each of `parts` random ranges of 0 to `total` begins, and where the last ends."""
    cuts = draw.integers(max(0, parts - 1), high=total + 1).sort().values
    return torch.cat([torch.tensor([0]), cuts, torch.tensor([total])])[: parts + 1].int()
