"""Holds programs back by their ids, so that a race between neighbours is decided one way, and not by chance."""

from typing import Any

from triton._C.libtriton import ir

INLINE_ASM = ir.builder.create_inline_asm  # as it is before our hooks refuse it
_STEP = 10_000  # clock cycles, which are more than a small program takes
_PLACES = 4  # Along each axis, so many programs in a row start one after another. It is a power of two.


def stagger(builder: Any, forwards: bool) -> None:
    """Emits a wait. Unless `forwards`, later programs start first, which they seldom do in a real launch.

    A real launch counts along x first and z last, so the last program of one row comes before the first of the next.
    """
    place = "mov.u32 at, %ctaid.{0};" if forwards else "mov.u32 at, %nctaid.{0}; not.b32 id, id; add.u32 at, at, id;"
    steps = "".join(
        f"mov.u32 id, %ctaid.{axis}; {place.format(axis)} and.b32 at, at, {_PLACES - 1};"
        f" mad.lo.u32 $0, $0, {_PLACES}, at;"
        for axis in "zyx"
    )
    code = (
        f"{{ .reg .b32 id, at; .reg .b64 now, until; .reg .pred early; mov.u32 $0, 0; {steps}"
        f" mov.u64 now, %clock64; mad.wide.u32 until, $0, {_STEP}, now;\n"
        "WAIT: mov.u64 now, %clock64; setp.lt.u64 early, now, until; @early bra WAIT; }"
    )
    INLINE_ASM(builder, code, "=r,~{memory}", [], [builder.get_int32_ty()], False, 1)
