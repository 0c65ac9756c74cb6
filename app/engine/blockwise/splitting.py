"""Finds, by experiment, an axis along which the reference treats each row by itself."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.blockwise import thresholds
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import map_tensors, tensors_by_name
from kernelscope.engine.common.tensors import Inputs, is_plain, same_bits, working_dtype
from kernelscope.engine.compare import compare
from kernelscope.engine.compare.dtype_tolerance import by_dtype
from kernelscope.engine.execution.guards.indices import CheckedIndices
from kernelscope.engine.execution.guards.padding import with_values
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.truth import Truth
from kernelscope.engine.loading.call import Call
from kernelscope.schema.rules import Limit

_PROBED_ROWS = 2
_Axes = dict[str, int]  # by tensor


@dataclass(frozen=True)
class Split:
    length: int
    inputs: _Axes  # The others go whole into every block.
    outputs: _Axes

    def of_inputs(self, inputs: Inputs, *spans: range) -> Inputs:
        """Returns the inputs with these rows, which are copies."""
        axes = {id(each): self.inputs[name] for name, each in tensors_by_name(inputs).items() if name in self.inputs}

        def rows(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in axes:
                return tensor
            parts = [tensor.narrow(axes[id(tensor)], span.start, len(span)) for span in spans]
            return torch.cat(parts, axes[id(tensor)]) if len(parts) > 1 else parts[0].clone()

        return map_tensors(inputs, rows)

    def view(self, output: str, tensor: torch.Tensor, span: range) -> torch.Tensor:
        return tensor.narrow(self.outputs[output], span.start, len(span))

    def of_outputs(self, outputs: Tensors, span: range) -> Tensors:
        return {name: self.view(name, each, span).contiguous() for name, each in outputs.items()}

    def spans(self, most_rows: float) -> list[range]:
        """Returns blocks of one length, a power of two, which tiles divide. The last may overlap the one before."""
        rows = 1 << max(1, min(int(most_rows), self.length - 1)).bit_length() - 1
        starts = (min(start, self.length - rows) for start in range(0, self.length, rows))
        return [range(start, start + rows) for start in starts]

    def is_ambiguous(self, inputs: Inputs) -> bool:
        """Says whether an input that stays whole has an axis of this length, which a kernel may take for the same."""
        whole = (each for name, each in tensors_by_name(inputs).items() if name not in self.inputs)
        return any(self.length in each.shape for each in whole)

    def shared_elements(self, call: Call) -> int:
        whole = (each for name, each in tensors_by_name(call.inputs).items() if name not in self.inputs)
        return sum(each.numel() for each in (*whole, *call.weights().values()))

    def __str__(self) -> str:
        name, axis = next(iter(self.inputs.items()))
        return f"axis {axis} of {name}"


def find_split(harness: Harness, reference: Reference) -> Split | None:
    for length, axes in itertools.islice(_input_axes(reference), thresholds.MOST_SPLITS):
        try:
            if split := _tried(harness, reference, length, axes):
                return split
        except Exception as error:  # The reference does not take such shapes.
            exceptions.raise_if_fatal(error)
    return None


def results_on(harness: Harness, reference: Reference, inputs: Inputs) -> Tensors:
    """Runs the reference on inputs that were cut, for which its indices may be out of range."""
    found = harness.run(reference.call.with_inputs(inputs), CheckedIndices())
    return {name: comparable(each, harness.device) for name, each in found.items()}


def agrees(whole: Tensors, alone: Tensors, padding: Tensors, dtype: str | None, strictly: bool = False) -> bool:
    """Says whether a block's results alone are what they were within the whole. `dtype` was used on the way.

    A few elements may differ, as choices that were turned do, unless it is asked `strictly`.
    """
    for name, expected in whole.items():
        if name not in alone or alone[name].shape != expected.shape:
            return False
        actual = with_values(alone[name], padding[name], expected) if name in padding else alone[name]
        limit = Limit.of(by_dtype(expected, actual, dtype)) if expected.is_floating_point() else Limit()
        if strictly and limit.rtol:
            factor = max(1.0, min(thresholds.FAR_TOLERANCES, thresholds.FAR_SHARE / limit.rtol))
            limit = Limit(limit.atol * factor, limit.rtol * factor)
        if compare(expected, actual, limit).metrics.share > (0 if strictly else thresholds.TURNED_SHARE):
            return False
    return True


def makes_choices(truth: Truth) -> bool:
    """Says whether rounding can flip a choice of the reference's, and so move a few elements far."""
    return bool(truth.first.seen.work.choices - {"kink"})


def _input_axes(reference: Reference) -> Iterator[tuple[int, _Axes]]:
    """Yields ways to cut the inputs, each with the length that it cuts. The leading axes of large inputs come first."""
    tensors = {name: each for name, each in tensors_by_name(reference.call.inputs).items() if is_plain(each)}
    names = sorted(tensors, key=lambda name: -tensors[name].numel())
    seen = []
    for axis, name in itertools.product(range(max((each.dim() for each in tensors.values()), default=0)), names):
        length = tensors[name].shape[axis] if axis < tensors[name].dim() else 0
        if length <= _PROBED_ROWS or not all(length in each.shape for each in reference.outputs.values()):
            continue
        alike = {each: axis for each in names if tensors[each].shape[axis : axis + 1] == (length,)}
        for axes in (alike, {name: axis}):
            if axes not in seen:
                seen.append(axes)
                yield length, axes


def _tried(harness: Harness, reference: Reference, length: int, axes: _Axes) -> Split | None:
    first, middle, last = (range(at, at + 1) for at in (0, length // 2, length - 1))

    def results(*spans: range) -> Tensors:
        return results_on(harness, reference, Split(length, axes, {}).of_inputs(reference.call.inputs, *spans))

    found, outputs = results(last, first), {}
    for name, whole in reference.outputs.items():
        changed = [at for at, size in enumerate(found[name].shape) if size != whole.shape[at]]
        if [(whole.shape[at], found[name].shape[at]) for at in changed] != [(length, _PROBED_ROWS)]:
            return None
        outputs[name] = changed[0]
    split = Split(length, axes, outputs)
    own, padding = split.of_outputs(found, first), split.of_outputs(reference.padding, last)
    dtype = working_dtype(reference.call.inputs)
    if not agrees(split.of_outputs(reference.outputs, last), own, padding, dtype):
        return None
    # A row's result must not depend on its position, as it does where a diagonal is masked.
    if not agrees(own, split.of_outputs(results(first, last), range(1, 2)), padding, dtype, strictly=True):
        return None

    def is_unchanged(beside: range) -> bool:
        again = split.of_outputs(results(last, beside), first)
        return all(name in padding or same_bits(each, again[name]) for name, each in own.items())

    # In 16 bits, statistics over two rows pass for those over all. Only a reference with atomics is excused this test.
    return split if is_unchanged(middle) or not is_unchanged(first) else None
