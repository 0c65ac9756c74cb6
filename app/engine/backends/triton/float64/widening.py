"""Makes Triton's front end hold every float in float64, for the compiler and the interpreter alike.

A value keeps the dtype that the source gives it, and only its representation is wider. So branches on a dtype, static
assertions and type checks go as they do in a real launch, and each cast still knows what it would have rounded to.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import triton.language as tl
from triton.language.semantic import TritonSemantic

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.shadow_launch import Line, NoFloat64, Roundings, note_rounding

_ARITHMETIC = ("add", "sub", "mul", "truediv", "fdiv")
_EXPONENTIALS = ("create_exp", "create_exp2")  # Of the other functions, none overflows.
_UNIFORM = ("triton.language.random", "uint_to_uniform_float")
_TF32_MASK = -(2**13)  # clears the bits of an fp32 mantissa that TF32 lacks


def is_narrow(dtype: Any) -> bool:
    return isinstance(dtype, tl.dtype) and dtype.scalar.is_floating() and not dtype.scalar.is_fp64()


def labelled(value: Any, dtype: Any) -> Any:
    """Returns the same value under another dtype."""
    return tl.tensor(value.handle, value.type.with_element_ty(dtype) if value.type.is_block() else dtype)


def as_float64(value: Any) -> Any:
    """Returns a value under the dtype in which it is held."""
    if not isinstance(value, tl.tensor):
        return value
    if value.dtype.is_ptr() and is_narrow(value.dtype.element_ty):
        return labelled(value, tl.pointer_type(tl.float64))
    return labelled(value, tl.float64) if is_narrow(value.dtype) else value


class Widening(Hooks):
    """The hooks of one compilation, or of the interpreter. They act only on the thread that made or reset them."""

    def __init__(self, roundings: Roundings, lines: dict[Line, str], current_line: Callable[[], Line]) -> None:
        super().__init__()
        self._roundings, self._lines, self._current_line = roundings, lines, current_line
        self._thread: int | None = threading.get_ident()
        self._reads_bits = False
        self.semantic_of: Callable[[Any], Any] = TritonSemantic  # for a builder
        self._unrounded: tuple[Any, Any] | None = None  # an exponential that has no dtype yet, and its builder

    def reset(self, roundings: Roundings, lines: dict[Line, str], reads_bits: bool) -> None:
        """Readies the same hooks for another launch, on the calling thread."""
        self._roundings, self._lines, self._thread = roundings, lines, threading.get_ident()
        self._reads_bits = reads_bits

    def install(self, builder: type) -> None:
        self.hook(tl.dtype, "to_ir", lambda real, dtype, at: real(tl.float64 if is_narrow(dtype) else dtype, at))
        self.hook(TritonSemantic, "scalar_constant", self._constant)
        self.hook(TritonSemantic, "cast", self._cast)
        self.hook(TritonSemantic, "bitcast", self._bitcast)
        self.hook(TritonSemantic, "dot", self._dot)
        self.hook(TritonSemantic, "dot_scaled", partial(_refuse, "multiplies block-scaled matrices"))
        for name in ("atomic_max", "atomic_min"):  # These compare bits, by the width of the dtype.
            self.hook(TritonSemantic, name, self._atomic)
        if self._roundings.by_line:
            for name in _ARITHMETIC:
                self.hook(TritonSemantic, name, self._arithmetic)
            for name in _EXPONENTIALS:
                self.hook(builder, name, self._exponential)
            self.hook(TritonSemantic, "atomic_add", self._atomic_add)
            self.hook(tl.tensor, "__init__", self._new_value)
        self.hook(builder, "create_inline_asm", partial(_refuse, "has inline assembly"))
        self.hook(builder, "create_precise_sqrt", lambda _, builder, x: builder.create_sqrt(x))
        self.hook(builder, "create_precise_divf", lambda _, builder, x, y: builder.create_fdiv(x, y))

    def hook(self, owner: Any, name: str, widened: Callable[..., Any]) -> None:
        def choose(real: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
            ours = threading.get_ident() == self._thread
            return widened(real, *arguments, **named) if ours else real(*arguments, **named)

        self.wrap(owner, name, choose)

    def call(self, semantic: Any, function: Any, make: Callable[[], Any]) -> Any:
        """Calls a device function. Triton's random numbers are defined in fp32, and stay those of a real launch."""
        if (function.fn.__module__, function.fn.__name__) != _UNIFORM:
            return make()
        with self._suspended():
            return labelled(semantic.cast(make(), tl.float64), tl.float32)

    def rounded_if_chosen(self, semantic: Any, value: Any, mode: str | None = None, narrows: bool = False) -> Any:
        """Rounds a result to its dtype, if this run rounds what the current line computes."""
        if is_narrow(value.dtype) and not value.dtype.is_fp8() and self._is_chosen(value.dtype.name, narrows):
            return self._rounded(semantic, value, mode)
        return value

    def rounds(self, dtype: Any) -> bool:
        """Says whether this run rounds to a dtype what the current line computes."""
        return not dtype.is_fp8() and self._is_chosen(dtype.name)

    def _is_chosen(self, name: str, narrows: bool = False) -> bool:
        if not self._roundings.by_line or (self._roundings.casts_only and not narrows):
            return False
        note_rounding(self._lines, line := self._current_line(), name)
        return self._roundings.everything or line in self._roundings.lines

    @contextmanager
    def _suspended(self) -> Iterator[None]:
        thread, self._thread = self._thread, None
        try:
            yield
        finally:
            self._thread = thread

    def _rounded(self, semantic: Any, value: Any, mode: str | None = None, tf32: bool = False) -> Any:
        with self._suspended():  # Not every format converts straight from float64.
            narrow = semantic.cast(as_float64(value), tl.float32)
            if tf32:
                bits = semantic.and_(semantic.bitcast(narrow, tl.int32), semantic.to_tensor(_TF32_MASK))
                narrow = semantic.bitcast(bits, tl.float32)
            narrow = semantic.cast(semantic.cast(narrow, value.dtype, mode), tl.float32)
            return labelled(semantic.cast(narrow, tl.float64), value.dtype)

    def _constant(self, real: Any, semantic: Any, value: Any, dtype: Any) -> Any:
        if not is_narrow(dtype):
            return real(semantic, value, dtype)
        return labelled(real(semantic, value, tl.float64), dtype)

    def _cast(self, real: Any, semantic: Any, value: Any, dst_ty: Any, fp_downcast_rounding: Any = None) -> Any:
        source, target = value.type.scalar, dst_ty.scalar
        if source == target:
            return value
        if target.is_ptr():
            _refuse_pointer_cast(source, target)
        if not is_narrow(target):
            return real(semantic, as_float64(value), dst_ty)
        result = labelled(real(semantic, as_float64(value), tl.float64), target)
        if target.is_fp8():  # Quantising is part of the contract.
            return self._rounded(semantic, result, fp_downcast_rounding)
        widens = source.is_floating() and source.primitive_bitwidth < target.primitive_bitwidth
        return result if widens else self.rounded_if_chosen(semantic, result, fp_downcast_rounding, narrows=True)

    def _bitcast(self, real: Any, semantic: Any, value: Any, dst_ty: Any) -> Any:
        if value.type.scalar == dst_ty.scalar or not (is_narrow(value.type) or is_narrow(dst_ty)):
            return real(semantic, value, dst_ty)
        if not self._reads_bits:  # No verdict could rest on such a run, though a search for a line can.
            _refuse("reads floats as bits, or bits as floats")
        with self._suspended():
            if is_narrow(value.type):
                value = semantic.cast(semantic.cast(as_float64(value), tl.float32), value.dtype)
            if not is_narrow((value := real(semantic, value, dst_ty)).dtype):
                return value
            return labelled(semantic.cast(semantic.cast(value, tl.float32), tl.float64), value.dtype)

    def _dot(
        self, real: Any, semantic: Any, a: Any, b: Any, acc: Any, precision: Any, imprecise: Any, out_dtype: Any
    ) -> Any:
        if not is_narrow(a.dtype):
            return real(semantic, a, b, acc, precision, imprecise, out_dtype)
        dtype = acc.dtype if acc is not None else out_dtype if a.dtype.is_fp16() and out_dtype else tl.float32
        precision = str(precision or semantic.builder.options.default_dot_input_precision).lower()
        tf32 = a.dtype.is_fp32() and precision == "tf32" and self._roundings.tf32
        if (tf32 and self._is_chosen("TF32")) or self._roundings.operands:
            a, b = (self._rounded(semantic, each, tf32=tf32) for each in (a, b))
        product = real(semantic, *map(as_float64, (a, b, acc)), "ieee", None, tl.float64)
        return self.rounded_if_chosen(semantic, labelled(product, dtype))

    def _atomic(self, real: Any, semantic: Any, pointer: Any, value: Any, *rest: Any) -> Any:
        return labelled(real(semantic, as_float64(pointer), value, *rest), pointer.dtype.element_ty)

    def _atomic_add(self, real: Any, semantic: Any, pointer: Any, value: Any, *rest: Any) -> Any:
        """Adds the value, and then the error that rounding the sum in memory would make."""
        before = real(semantic, pointer, value, *rest)
        if is_narrow(before.dtype) and self._is_chosen(before.dtype.name):
            total = semantic.add(as_float64(before), semantic.cast(value, tl.float64), False)
            error = semantic.sub(as_float64(self._rounded(semantic, labelled(total, before.dtype))), total, False)
            real(semantic, as_float64(pointer), error, *rest)
        return before

    def _arithmetic(self, real: Any, semantic: Any, *operands: Any, **named: Any) -> Any:
        return self.rounded_if_chosen(semantic, real(semantic, *operands, **named))

    def _exponential(self, real: Any, builder: Any, handle: Any) -> Any:
        self._unrounded = real(builder, handle), builder
        return self._unrounded[0]

    def _new_value(self, real: Any, value: Any, handle: Any, type: Any) -> None:
        real(value, handle, type)
        if self._unrounded and self._unrounded[0] is handle:
            semantic, self._unrounded = self.semantic_of(self._unrounded[1]), None
            value.handle = self.rounded_if_chosen(semantic, value).handle


def _refuse(what: str, *_: Any, **__: Any) -> NoReturn:
    raise NoFloat64(f"a kernel {what}")


def _refuse_pointer_cast(source: Any, target: Any) -> None:
    """Refuses a pointer that may lead to real memory, or that would read a shadow as something else."""
    if not source.is_ptr():
        _refuse("makes pointers from integers")
    if source.element_ty != target.element_ty and (is_narrow(source.element_ty) or is_narrow(target.element_ty)):
        _refuse("reads memory as another dtype")
