"""Elements that the contract leaves open: padding, and integers that tie."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import copy_inputs, repeated
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.declaration import Op
from kernelscope.schema.case import UNWRITTEN, Case
from kernelscope.schema.errors import usage_error

_TIE_STEPS = 2  # each of two equal scores may have been rounded the other way


def declared(op: Op, case: Case, call: Call, reference: Tensors) -> Tensors:
    """Returns a mask for each output that has padding."""
    masks = {
        name: torch.zeros_like(each, dtype=torch.bool) for name, each in reference.items() if op.padding or case.padding
    }
    for name, mask in op.padding.items():
        given = _with_arguments(mask, call) if callable(mask) else mask
        target = _named(masks, name)
        try:
            target |= torch.as_tensor(given, device=target.device).bool()
        except RuntimeError:
            raise usage_error(f"The padding of {name} must broadcast to its shape, {list(target.shape)}.") from None
    for spec in case.padding:
        if spec != UNWRITTEN:
            name, index = _parse(spec, masks)
            try:
                _named(masks, name)[index] = True
            except (IndexError, ValueError, TypeError) as error:
                raise usage_error(f"The padding {spec} does not fit {name}: {error}.") from None
    return {name: mask for name, mask in masks.items() if mask.any()}


def is_constant(reference: torch.Tensor, mask: torch.Tensor) -> bool:
    """Says whether the reference holds one filler value there, and real results elsewhere."""
    held = reference.double()[mask].nan_to_num()
    return bool((held == held[0]).all()) and not mask.all()


def tied(score: Callable[..., Any], call: Call, expected: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    """Returns where two choices score the same, but for a few steps of the score's dtype."""
    # On the CPU, where a wild index raises and does not ruin the GPU's context.
    call = call.with_inputs(copy_inputs(call.inputs, torch.device("cpu")))
    wanted = _with_arguments(score, call, expected.cpu())
    try:
        got = _with_arguments(score, call, actual.cpu())
    except (RuntimeError, IndexError):
        return torch.zeros_like(expected, dtype=torch.bool)
    eps = torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
    close: torch.Tensor = (wanted == got) | ((wanted - got).abs() <= _TIE_STEPS * eps * wanted.abs())
    close = close.reshape(expected.shape).to(expected.device)
    # A vector holds one choice for each row, and a matrix several, which must then be distinct.
    return close & ~repeated(actual) if expected.dim() > 1 and not repeated(expected).any() else close


def with_values(tensor: torch.Tensor, mask: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Returns the tensor with these values under the mask. It works for every dtype."""
    new, old = (each.reshape(-1, 1).view(torch.uint8) for each in (values.to(tensor.dtype), tensor))
    return torch.where(mask.reshape(-1, 1), new, old).view(tensor.dtype).view(tensor.shape)


def _with_arguments(function: Callable[..., Any], call: Call, *first: torch.Tensor) -> Any:
    call = call.with_inputs(copy_inputs(call.inputs))
    with call.entered():
        return function(*first, *call.args.values(), **call.kwargs)


def _named(masks: Mapping[str, torch.Tensor], name: str) -> torch.Tensor:
    if name not in masks and not (name == "" and masks):
        raise usage_error(f"Padding is declared for {name!r}, but the outputs are: {', '.join(masks)}.")
    return masks[name or next(iter(masks))]


def _parse(spec: str, masks: Mapping[str, torch.Tensor]) -> tuple[str, Any]:
    """Reads a slice such as `out[:, 100:]`. A bare name is the whole output."""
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
        raise usage_error(
            f"Padding is a slice of an output, such as out[:, 100:], or {UNWRITTEN!r}; not {spec!r}."
        ) from None
