"""Holds programs back by their ids, so that a race between neighbours is decided one way, and not by chance."""

from typing import Any

from triton._C.libtriton import ir

INLINE_ASM = ir.builder.create_inline_asm  # as it is before our hooks refuse it
_STEP = 10_000  # clock cycles, which are more than a small program takes
_PLACES = 3  # as a mask: along each axis, four programs in a row start one after another


def stagger(builder: Any, forwards: bool) -> None:
    """Emits a wait. Unless `forwards`, later programs start first, which they seldom do in a real launch."""
    place = "mov.u32 at, %ctaid.{0};" if forwards else "mov.u32 at, %nctaid.{0}; not.b32 id, id; add.u32 at, at, id;"
    steps = "".join(
        f"mov.u32 id, %ctaid.{axis}; {place.format(axis)} and.b32 at, at, {_PLACES}; add.u32 $0, $0, at;"
        for axis in "xyz"
    )
    code = (
        f"{{ .reg .b32 id, at; .reg .b64 now, until; .reg .pred early; mov.u32 $0, 0; {steps}"
        f" mov.u64 now, %clock64; mad.wide.u32 until, $0, {_STEP}, now;\n"
        "WAIT: mov.u64 now, %clock64; setp.lt.u64 early, now, until; @early bra WAIT; }"
    )
    INLINE_ASM(builder, code, "=r,~{memory}", [], [builder.get_int32_ty()], False, 1)
