"""Sweeps a tape backwards from some elements of an output, to find all that they depend on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from kernelscope.engine.backends.program_tape import Node, ProgramId, ProgramTape
from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.tracing.tape import Buffer, HostOp, LaunchStep, Tape, View

Adjoints = dict[Buffer, Array]
# Only dependence is wanted, so these pass an adjoint on though their derivative is zero.
_STEPWISE = frozenset(["round", "floor", "ceil", "trunc", "sign"])
_COPIES = frozenset(["_to_copy", "copy", "clone"])
_INDICES = frozenset(["index", "indices", "target", "mask", "condition", "repeats", "offsets"])


class Used(NamedTuple):
    """A value of a kernel on which the elements depend, in the lanes where its adjoint is not zero."""

    step: LaunchStep
    program: ProgramTape
    node: Node
    adjoint: Array


@dataclass
class Slice:
    """What some elements depend on, last first."""

    nodes: list[Used] = field(default_factory=list)
    ops: list[tuple[HostOp, Adjoints]] = field(default_factory=list)  # with the adjoints of what each wrote
    initial: Adjoints = field(default_factory=dict)  # of the buffers as they were given or allocated
    exact: bool = True  # No op was taken to depend on all of its operands for want of a derivative.

    def programs(self) -> dict[LaunchStep, set[ProgramId]]:
        found: dict[LaunchStep, set[ProgramId]] = {}
        for used in self.nodes:
            found.setdefault(used.step, set()).add(used.program.id)
        return found

    def sites(self) -> set[Any]:
        return {each.node.site for each in self.nodes} | {op.site for op, _ in self.ops}


def sweep(tape: Tape, view: View, elements: Iterable[tuple[int, ...]]) -> Slice:
    seed = np.zeros(len(view.buffer.values))
    for number, index in enumerate(elements):
        seed[view.position(index)] = 1 + number / np.pi  # Equal weights could cancel, as over a softmax's row.
    found, adjoints = Slice(), {view.buffer: seed}
    with np.errstate(all="ignore"):
        for step in reversed(tape.steps):
            if not any(each in adjoints for each in step.after):
                continue
            if isinstance(step, HostOp):
                _through_op(step, adjoints, found)
            else:
                for program in reversed(step.programs):
                    _through_program(step, program, adjoints, found)
    found.initial = {buffer: each for buffer, each in adjoints.items() if each.any()}
    return found


def _positions(step: LaunchStep, node: Node) -> tuple[Buffer, Array] | None:
    """Returns the elements that an access touches, unless it reads the buffer as integers of another width."""
    assert node.access
    buffer = step.buffers[node.access.slot]
    return (buffer, node.access.index[node.access.active]) if buffer.values.itemsize == node.value.itemsize else None


def _is_needed(step: LaunchStep, write: Node, adjoints: Adjoints) -> bool:
    touched = _positions(step, write)
    return bool(touched and touched[0] in adjoints and adjoints[touched[0]][touched[1]].any())


def _through_program(step: LaunchStep, program: ProgramTape, adjoints: Adjoints, found: Slice) -> None:
    if not any(_is_needed(step, each, adjoints) for each in program.writes):
        return
    waiting: dict[Node, Array] = {}
    for node in reversed(program.nodes):
        parts: Any = ()
        if node.access and node.kind != "load":
            if not (_is_needed(step, node, adjoints) and (touched := _positions(step, node))):
                continue
            adjoint = np.zeros(node.value.shape)
            adjoint[node.access.active] = adjoints[touched[0]][touched[1]]
            if node.combine is None:
                adjoints[touched[0]][touched[1]] = 0
            parts = [adjoint]
        elif node not in waiting or not (adjoint := waiting.pop(node)).any():
            continue
        elif node.access:
            if touched := _positions(step, node):
                buffer, at = touched
                total = adjoints.setdefault(buffer, np.zeros(len(buffer.values)))
                np.add.at(total, at, adjoint[node.access.active])
            parts = [adjoint * ~node.access.active]
        elif node.pullback:
            parts = node.pullback(adjoint)
        found.nodes.append(Used(step, program, node, adjoint))
        for operand, part in zip(node.operands, parts, strict=False):
            if operand and part is not None and part.size == operand.value.size:
                waiting[operand] = waiting.get(operand, 0) + part.reshape(operand.value.shape)


def _through_op(step: HostOp, adjoints: Adjoints, found: Slice) -> None:
    written = {each: adjoints[each] for each in step.after if each in adjoints}
    views = [each for each in (*step.changed, *step.results) if each and each.buffer in written]
    if not (views := [each for each in views if each.of(written[each.buffer]).any()]):
        return
    found.ops.append((step, {buffer: each.copy() for buffer, each in written.items()}))
    for buffer in written:
        del adjoints[buffer]
    if step.name.endswith("_like") or step.name.startswith("new_"):
        return
    is_exact = step.after[views[0].buffer].dtype.kind != "f"
    pointwise = torch.Tag.pointwise in step.op.tags or step.name in _COPIES
    parts = None
    if not (pointwise and (is_exact or step.name in _STEPWISE)):
        parts = _by_autograd(step, written, integers_too=is_exact or pointwise)
    if parts is None:
        parts = _by_shape(step, written, views[0], pointwise)
        found.exact &= pointwise
    for buffer, part in parts.items():
        adjoints[buffer] = adjoints.get(buffer, 0) + part


def _data(step: HostOp) -> list[View]:
    """Returns the operands that hold values, and not indices or masks."""
    given = [value for name, value in step.arguments.items() if name not in _INDICES]
    views = [each for value in given for each in (value if type(value) is list else [value]) if isinstance(each, View)]
    return [each for each in views if each.buffer.dtype != torch.bool]


def _by_autograd(step: HostOp, written: Adjoints, integers_too: bool) -> Adjoints | None:
    buffers = {each.buffer for each in _data(step) if integers_too or each.buffer.dtype.is_floating_point}
    if not buffers:
        return {}
    with torch.inference_mode(False), torch.enable_grad():
        leaves = {
            each: torch.from_numpy(np.nan_to_num(step.before[each].astype(np.float64), nan=1, neginf=-np.inf))
            for each in buffers
        }
        storages = {
            buffer: leaves[buffer].requires_grad_().clone() if buffer in leaves else torch.from_numpy(values.copy())
            for buffer, values in step.before.items()
        }
        try:
            results = zip(step.call(storages), step.results, strict=True)
            pairs = [(storages[each], written[each]) for each in written if each in storages]
            pairs += [
                (result, view.of(written[view.buffer]))
                for result, view in results
                if view and view.buffer in written and view.buffer not in storages
            ]
            if not (pairs := [each for each in pairs if each[0].requires_grad]):
                return {}
            seeds = [torch.from_numpy(adjoint.copy()) for _, adjoint in pairs]
            parts = torch.autograd.grad([each for each, _ in pairs], list(leaves.values()), seeds, allow_unused=True)
        except (RuntimeError, NoFloat64):  # It has no derivative, or takes only integers.
            return None
    return {
        buffer: part.nan_to_num(0, 1, -1).numpy()
        for buffer, part in zip(leaves, parts, strict=True)
        if part is not None
    }


def _by_shape(step: HostOp, written: Adjoints, result: View, pointwise: bool) -> Adjoints:
    """Passes an adjoint to the same lanes of each operand or, unless the op is pointwise, to all of them."""
    adjoint = result.of(written[result.buffer]).copy()
    parts = {buffer: each for buffer, each in written.items() if buffer in step.before}
    if result.buffer in parts:
        result.of(parts[result.buffer])[...] = 0
    for view in _data(step)[step.name == "copy" :]:
        positions = view.of(np.arange(len(view.buffer.values)))
        positions = np.broadcast_to(positions, adjoint.shape) if pointwise else positions
        total = parts.setdefault(view.buffer, np.zeros(len(view.buffer.values)))
        np.add.at(total, positions.ravel(), adjoint.ravel() if pointwise else np.abs(adjoint).max())
    return parts
