"""The values that the reference computes on its way to one element."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.torch_internals import DispatchMode, private
from kernelscope.engine.localisation import weights
from kernelscope.engine.tracing.adjoints import Slice
from kernelscope.engine.tracing.source import Syntax
from kernelscope.engine.tracing.tape import HostOp

# Ops whose inner steps a kernel spells out.
COMPOSITE = ("softmax", "norm", "silu", "gelu", "logsumexp", "var", "std", "sigmoid", "softplus", "loss")
_MOST_DECOMPOSED = 8
_MOST_VALUES = 2**18


class ReferenceValues:
    """Magnitudes only, since a kernel may carry a sign elsewhere."""

    def __init__(self, behind: Slice, inner: dict[HostOp, list[Array]]) -> None:
        """`inner` keeps the values inside composite ops, which are the same for every element."""
        self.composite: set[Syntax] = set()  # the expressions whose inner values are among these
        parts: list[tuple[Array, Syntax | None]] = [(each.initial[a != 0], None) for each, a in behind.initial.items()]
        parts += [(each.node.value[each.adjoint != 0], each.node.site) for each in behind.nodes]
        for op, written in behind.ops:
            parts += [(op.after[buffer][adjoint != 0], op.site) for buffer, adjoint in written.items()]
            if any(each in op.name for each in COMPOSITE) and (op in inner or len(inner) < _MOST_DECOMPOSED):
                inner[op] = inner[op] if op in inner else _inside(op)
                parts += [(each, op.site) for each in _near(op, written, inner[op])]
                self.composite.add(op.site)
        parts = [(informative(values)[:_MOST_VALUES], site) for values, site in parts]
        values = np.concatenate([np.zeros(0), *(each for each, _ in parts)])
        owners = np.repeat(np.arange(len(parts)), [len(each) for each, _ in parts])
        self.sorted, first = np.unique(values[::-1], return_index=True)  # The slice is last first.
        self._owners, self._sites = owners[::-1][first], [site for _, site in parts]

    def contain(self, values: Array) -> Array:
        return (
            np.abs(self.sorted[self._nearest(values)] - values) <= weights.MATCH * values
            if len(self.sorted)
            else values < 0
        )

    def site_of(self, value: float) -> Syntax | None:
        return self._sites[self._owners[self._nearest(np.array([value]))[0]]]

    def _nearest(self, values: Array) -> Array:
        nearest: Array = np.searchsorted(self.sorted, values * (1 - weights.MATCH)).clip(max=len(self.sorted) - 1)
        return nearest


def informative(values: Array) -> Array:
    """Returns the distinct magnitudes, without those that would match by chance."""
    magnitudes = np.abs(values.astype(np.float64).ravel())
    return np.unique(magnitudes[np.isfinite(magnitudes) & ((magnitudes != magnitudes.round()) | (magnitudes > 256))])


class _Collecting(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Array] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        self.found += [each.numpy() for each in tensors_in(result) if each.dtype == torch.float64 and not op.is_view]
        return result


def _inside(step: HostOp) -> list[Array]:
    if not (decomposition := private("torch._decomp:decomposition_table", {}).get(step.op)):
        return []
    collecting = _Collecting()
    try:
        with torch.no_grad(), collecting:
            step.call({buffer: torch.from_numpy(each.copy()) for buffer, each in step.before.items()}, decomposition)
    except (Exception, NoFloat64):  # These values only sharpen the search.
        return []
    return collecting.found


def _near(step: HostOp, written: dict[Any, Array], inner: list[Array]) -> Iterator[Array]:
    """Yields of each inner value the rows in which the op's result is needed."""
    first = next((each for each in step.results if each and each.buffer in written), None)
    rows = (first.of(written[first.buffer]) != 0).any(-1) if first and len(first.shape) > 1 else None
    for each in inner:
        yield each[rows] if rows is not None and each.shape[: rows.ndim] == rows.shape else each
