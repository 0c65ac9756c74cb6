"""The interpreter's builder, with its memory replaced by a virtual one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter

from kernelscope.engine.backends.program_tape import Node
from kernelscope.engine.backends.triton.interpreter.builder import Builder, quick_handle
from kernelscope.engine.backends.triton.tracing import pullbacks
from kernelscope.engine.backends.virtual_memory import Access, Array, VirtualMemory

_ATOMICS = {
    ir.ATOMIC_OP.ADD: np.add,
    ir.ATOMIC_OP.FADD: np.add,
    ir.ATOMIC_OP.MIN: np.minimum,
    ir.ATOMIC_OP.UMIN: np.minimum,
    ir.ATOMIC_OP.MAX: np.maximum,
    ir.ATOMIC_OP.UMAX: np.maximum,
    ir.ATOMIC_OP.AND: np.bitwise_and,
    ir.ATOMIC_OP.OR: np.bitwise_or,
    ir.ATOMIC_OP.XOR: np.bitwise_xor,
    ir.ATOMIC_OP.XCHG: None,
}


class VirtualBuilder(Builder):
    memory: VirtualMemory
    site: Callable[[], Any]

    def note(self, name: str, op: Callable[..., Any], arguments: Sequence[Any], result: Any) -> None:
        assert self.tape
        pullbacks.note(self.tape, self.site(), name, op, arguments, result)

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> Any:
        element, access = self._resolve(pointers, mask.data)
        data = self.memory.load(access, None if other is None else other.data, interpreter._get_np_dtype(element))
        loaded = quick_handle(data, element)
        if self.tape:
            loaded.node = Node("load", self.site(), data, [pullbacks.node_of(other)], access=access)
            self.tape.nodes.append(loaded.node)
        return loaded

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *_: Any) -> None:
        element, access = self._resolve(pointers, mask.data)
        array = self.memory.writable(access.slot, interpreter._get_np_dtype(element))
        data = np.broadcast_to(value.data, access.index.shape)
        array[access.index[access.active]] = data[access.active]
        self._note_write("store", data, value, access)

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, *_: Any) -> Any:
        element, access = self._resolve(pointers, mask.data)
        array = self.memory.writable(access.slot, interpreter._get_np_dtype(element))
        data, combine = np.broadcast_to(value.data, access.index.shape), _ATOMICS[op]
        at, given = access.index[access.active], data[access.active]
        before, found = np.zeros(data.shape, array.dtype), array[at]
        if combine and array.dtype.kind == "f":
            combine.at(array, at, given)
        else:  # Lanes that count on one integer must each get a number of their own.
            for lane, index in enumerate(at):
                found[lane] = array[index]
                array[index] = combine(array[index], given[lane]) if combine else given[lane]
        before[access.active] = found
        self._note_write("atomic", data, value, access, combine)
        return quick_handle(before, element)

    def create_atomic_cas(self, pointers: Any, expected: Any, value: Any, *_: Any) -> Any:
        before = self.create_masked_load(pointers, quick_handle(np.ones(1, np.bool_), tl.int1), None)
        self.create_atomic_rmw(ir.ATOMIC_OP.XCHG, pointers, value, quick_handle(before.data == expected.data, tl.int1))
        return before

    def create_print(self, *_: Any) -> None:
        """Prints nothing, since a program is run hundreds of times."""

    def _resolve(self, pointers: Any, mask: Array) -> tuple[Any, Access]:
        element = pointers.get_element_ty()
        return element, self.memory.resolve(pointers.data, mask, interpreter._get_np_dtype(element))

    def _note_write(self, kind: str, data: Array, value: Any, access: Access, combine: Any = None) -> None:
        if self.tape:
            node = Node(kind, self.site(), data, [pullbacks.node_of(value)], access=access, combine=combine)
            self.tape.nodes.append(node)
            self.tape.writes.append(node)
