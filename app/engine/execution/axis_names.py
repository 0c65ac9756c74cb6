"""Names the axes of a model file's outputs after the sizes that they follow, found by changing one size at a time."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from kernelscope.engine.execution.contract import changed_input, unnamed_axis
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.shape_probes import Probed, Probes, Shapes, probing
from kernelscope.schema.report import OutputInfo, RunInfo, shown_input


class _Axis(NamedTuple):
    length: int
    name: str | None


_Axes = dict[str, list[_Axis]]  # by tensor


def with_axis_names(run: RunInfo, harness: Harness) -> RunInfo:
    """Names a finished run's axes. The probes come after its calls, so they cannot change a verdict."""
    plan = harness.plan
    sizes = {name: size for name, size in plan.sizes.items() if type(size) is int and size > 0}
    if not (plan.loaded.resized and sizes) or plan.case.inputs or plan.arguments:
        return run
    with probing(plan) as state:
        found = _followed(Probes(plan, state, with_reference=True), sizes)
        operands, results = found or _followed(Probes(plan, state, with_reference=False), sizes) or ({}, {})
    like = harness.contract.operands_like() | {
        shown(name): name for name in operands for shown in (changed_input, shown_input)
    }
    lengths = {} if found else _unambiguous(operands, run.input_shapes, sizes)

    def named(output: OutputInfo) -> OutputInfo:
        axes = operands.get(like[output.name]) if output.name in like else results.get(output.name)
        shape = output.shape
        if axes is None:
            axes = [_Axis(length, lengths.get(length) if shape.count(length) == 1 else None) for length in shape]
        if tuple(each.length for each in axes) != shape[: len(axes)]:
            return output
        names = list(output.axes)
        for position, (_, name) in enumerate(axes):
            if name and names[position] == unnamed_axis(position):
                is_repeated = sum(each.name == name for each in axes) > 1
                names[position] = f"{name} ({names[position]})" if is_repeated else name
        return replace(output, axes=tuple(names))

    return replace(run, outputs=tuple(map(named, run.outputs)), inputs=tuple(map(named, run.inputs)))


def _followed(probes: Probes, sizes: Mapping[str, int]) -> tuple[_Axes, _Axes] | None:
    """Returns the axes of the operands and of the results, or None if they cannot be probed."""
    if (base := probes.at({})) is None:
        return None
    changed: dict[str, tuple[float, Probed]] = {}
    for name, size in sizes.items():
        # These keep it a multiple of most of what divided it.
        for other in (2 * size, size // 2) if size % 2 == 0 else (2 * size,):
            if probed := probes.at({name: other}):
                changed[name] = other / size, probed
                break
    if probes.exhausted:
        return None
    return (
        _axes(base.operands, {name: (factor, each.operands) for name, (factor, each) in changed.items()}, sizes),
        _axes(base.results, {name: (factor, each.results) for name, (factor, each) in changed.items()}, sizes),
    )


def _axes(base: Shapes, changed: Mapping[str, tuple[float, Shapes]], sizes: Mapping[str, int]) -> _Axes:
    """Names each axis that is the product of the sizes with which it grows in proportion."""

    def axis(tensor: str, position: int) -> _Axis:
        length = base[tensor][position]
        followed = [
            name
            for name, (factor, shapes) in changed.items()
            if len(shapes.get(tensor, ())) == len(base[tensor]) and shapes[tensor][position] == factor * length
        ]
        return _Axis(
            length, "*".join(followed) if followed and math.prod(map(sizes.__getitem__, followed)) == length else None
        )

    return {tensor: [axis(tensor, position) for position in range(len(shape))] for tensor, shape in base.items()}


def _unambiguous(inputs: _Axes, operands: Shapes, sizes: Mapping[str, int]) -> dict[int, str]:
    """Returns the name of each length that, among the inputs, the weights and the sizes, has only that one meaning."""
    axes = {axis for each in inputs.values() for axis in each}
    others = {_Axis(size, name) for name, size in sizes.items()}
    others |= {_Axis(length, None) for name, shape in operands.items() if name not in inputs for length in shape}
    lengths = [each.length for each in axes | others]
    return {length: name for length, name in axes if name and length > 1 and lengths.count(length) == 1}
