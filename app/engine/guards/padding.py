"""Elements that the contract leaves open: padding, and integers that tie."""

import ast
from collections.abc import Mapping
from typing import Any

import torch

from kernelscope.engine.calling import Outputs
from kernelscope.engine.declaration import Op
from kernelscope.engine.inputs import Inputs, copy_inputs
from kernelscope.model.case import UNWRITTEN, Case
from kernelscope.model.faults import refusal


def declared(op: Op, case: Case, inputs: Inputs, reference: Outputs) -> Outputs:
    """A mask for each output that has padding."""
    masks = {
        name: torch.zeros_like(each, dtype=torch.bool) for name, each in reference.items() if op.padding or case.padding
    }
    for name, mask in op.padding.items():
        given = mask(*copy_inputs(inputs).values()) if callable(mask) else mask
        target = _named(masks, name)
        try:
            target |= torch.as_tensor(given, device=target.device).bool()
        except RuntimeError:
            raise refusal(f"The padding of {name} must broadcast to its shape, {list(target.shape)}.") from None
    for spec in case.padding:
        if spec != UNWRITTEN:
            name, index = _parse(spec, masks)
            try:
                _named(masks, name)[index] = True
            except (IndexError, ValueError, TypeError) as error:
                raise refusal(f"The padding {spec} does not fit {name}: {error}.") from None
    return {name: mask for name, mask in masks.items() if mask.any()}


def is_constant(reference: torch.Tensor, mask: torch.Tensor) -> bool:
    """Whether the reference holds one filler value there, and real results elsewhere."""
    held = reference.double()[mask].nan_to_num()
    return bool((held == held[0]).all()) and not mask.all()


def tied(op: Op, name: str, inputs: Inputs, expected: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    """Where two choices score the same, but for a few steps of the score's dtype."""
    # On the CPU, where a wild index raises and does not ruin the GPU's context.
    arguments = copy_inputs(inputs, torch.device("cpu")).values()
    wanted = op.ties[name](expected.cpu(), *arguments)
    try:
        got = op.ties[name](actual.cpu(), *arguments)
    except (RuntimeError, IndexError):
        return torch.zeros_like(expected, dtype=torch.bool)
    eps = torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
    close: torch.Tensor = (wanted == got) | ((wanted - got).abs() <= 2 * eps * wanted.abs())
    return close.reshape(expected.shape).to(expected.device)


def with_values(tensor: torch.Tensor, mask: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """The tensor, with these values under the mask. It works for every dtype."""
    new, old = (each.reshape(-1, 1).view(torch.uint8) for each in (values.to(tensor.dtype), tensor))
    return torch.where(mask.reshape(-1, 1), new, old).view(tensor.dtype).view(tensor.shape)


def _named(masks: Mapping[str, torch.Tensor], name: str) -> torch.Tensor:
    if name not in masks and not (name == "" and masks):
        raise refusal(f"Padding is declared for {name!r}, but the outputs are: {', '.join(masks)}.")
    return masks[name or next(iter(masks))]


def _parse(spec: str, masks: Mapping[str, torch.Tensor]) -> tuple[str, Any]:
    """As in `out[:, 100:]`. A bare name is the whole output."""
    if spec in masks or "[" not in spec:
        return spec, ...

    def value(node: ast.expr | None) -> Any:
        if isinstance(node, ast.Slice):
            return slice(value(node.lower), value(node.upper), value(node.step))
        return tuple(map(value, node.elts)) if isinstance(node, ast.Tuple) else node and ast.literal_eval(node)

    name, _, index = spec.rpartition("[")
    try:
        subscript = ast.parse(f"x[{index}", mode="eval").body
        assert isinstance(subscript, ast.Subscript)
        return name.strip(), value(subscript.slice)
    except (SyntaxError, ValueError, AssertionError):
        raise refusal(
            f"Padding is a slice of an output, such as out[:, 100:], or {UNWRITTEN!r}; not {spec!r}."
        ) from None
