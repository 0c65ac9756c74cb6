"""Compiles a kernel in float64 and launches it. These builds have caches of their own, in memory and on disk."""

import ast
import copy
import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import platformdirs
import torch
import triton
import triton.language as tl
from triton._C.libtriton import ir, passes
from triton.compiler import ASTSource
from triton.compiler.code_generator import CodeGenerator
from triton.language.semantic import TritonSemantic
from triton.runtime.errors import OutOfResources

from kernelscope.engine.backends.shadow_launch import (
    NO_LINE,
    Line,
    NoFloat64,
    Roundings,
    ShadowLauncher,
    TooLargeInFloat64,
    is_kernel_source,
    note_rounding,
)
from kernelscope.engine.backends.triton.float64.arguments import on_shadows
from kernelscope.engine.backends.triton.float64.staggering import INLINE_ASM, stagger
from kernelscope.engine.backends.triton.float64.widening import Widening, as_float64, is_narrow, labelled
from kernelscope.storage.cache_folders import writable

_NARROW_SCALARS = ("fp32", "fp16", "bf16")
_MOST_REGISTERS, _WARPS_WITH_ALL_REGISTERS = 255, 8


def launch(real: Any, launcher: ShadowLauncher, kernel: Any, /, *arguments: Any, **named: Any) -> Any:
    if kernel.is_gluon():
        raise NoFloat64("a kernel is written in Gluon, whose layouts are made for one dtype")
    twin = _twin(kernel, launcher.roundings)
    knobs = triton.knobs
    with on_shadows(launcher, arguments, named) as (arguments, named), knobs.cache.scope(), knobs.compilation.scope():
        knobs.cache.dir = _folder()
        if launcher.roundings.everything:  # A build from the disk would not say which of its lines round.
            knobs.compilation.always_compile = True
        if "num_stages" not in kernel.arg_names:  # One pipeline stage leaves room in shared memory for wider tiles.
            named["num_stages"] = 1
        # A parameter of that name may have come by position.
        warps = math.inf if "num_warps" in kernel.arg_names else named.get("num_warps") or 4
        if torch.version.cuda and warps <= _WARPS_WITH_ALL_REGISTERS:
            named["maxnreg"] = _MOST_REGISTERS  # Once a tile spills, ptxas would otherwise take a quarter of them.
        try:
            compiled = real(twin, *arguments, **named)
        except OutOfResources as error:
            raise TooLargeInFloat64(f"the tiles of {kernel.fn.__name__} need too much {error.name}") from None
    twin.multiplies = twin.multiplies or "tt.dot" in compiled.asm["ttir"]
    for line, name in twin.rounding_lines.items():
        note_rounding(launcher.lines, line, name)
    return compiled


def _twin(kernel: Any, roundings: Roundings) -> Any:
    """Returns a copy of the kernel that compiles in float64, so that no real launch can find its builds."""
    twins = vars(kernel).setdefault("_float64_twins", {})
    if roundings.lines and (every := twins.get(roundings._replace(everything=True, lines=frozenset()))):
        roundings = roundings._replace(lines=roundings.lines & frozenset(every.rounding_lines))
    if (exact := twins.get(Roundings(tf32=roundings.tf32))) and not exact.multiplies:
        roundings = roundings._replace(operands=False)
    if roundings not in twins:
        twin = twins[roundings] = copy.copy(kernel)
        twin.pre_run_hooks, twin.rounding_lines, twin.multiplies = [], {}, False

        def bind() -> Any:
            binder = twin.create_binder()
            twin.ASTSource = partial(_Source, roundings, twin.rounding_lines)
            return binder

        twin.device_caches = defaultdict(bind)
    return twins[roundings]


class _Source(ASTSource):
    def __init__(self, roundings: Roundings, lines: dict[Line, str], kernel: Any, signature: Any, *rest: Any) -> None:
        # The launcher must pass float arguments as float64, while the front end still sees their own dtypes.
        super().__init__(kernel, {name: _widened(each) for name, each in signature.items()}, *rest)
        self._as_written, self._roundings, self._lines = ASTSource(kernel, signature, *rest), roundings, lines

    def hash(self) -> str:
        key = self._as_written.hash(), self._roundings._replace(lines=frozenset()), sorted(self._roundings.lines)
        return hashlib.sha256(repr((key, _own_source())).encode()).hexdigest()

    def make_ir(self, *arguments: Any, **named: Any) -> Any:
        visiting = [NO_LINE]
        begun: list[bool] = []

        def visit(real: Any, generator: Any, node: Any) -> Any:
            if not (isinstance(node, ast.stmt) and hasattr(node, "lineno") and is_kernel_source(generator.file_name)):
                return real(generator, node)
            visiting.append((generator.file_name, generator.begin_line + node.lineno))
            try:
                return real(generator, node)
            finally:
                visiting.pop()

        def body(real: Any, generator: Any, statements: Any) -> Any:
            if generator.is_kernel and not begun and generator.builder.options.backend_name == "cuda":
                begun.append(True)
                stagger(generator.builder, self._roundings.forwards)
            return real(generator, statements)

        with Widening(self._roundings, self._lines, lambda: visiting[-1]) as hooks:
            hooks.hook(CodeGenerator, "visit_compound_statement", body)
            hooks.hook(TritonSemantic, "dot", _dot)
            hooks.hook(TritonSemantic, "clamp", _clamp)
            hooks.install(ir.builder)
            hooks.hook(CodeGenerator, "call_JitFunction", partial(_call, hooks))
            hooks.hook(CodeGenerator, "visit", visit)
            hooks.hook(tl.core, "extern_elementwise", _external)
            module = self._as_written.make_ir(*arguments, **named)
        _lower_descriptors(module)
        return module


def _lower_descriptors(module: Any) -> None:
    """Uses pointers, as Triton does for GPUs without TMA, which would need shared memory for each whole wide tile."""
    if "tensordesc" in str(module):
        manager = ir.pass_manager(module.context)
        passes.common.add_inliner(manager)
        passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
        manager.run(module, "lower_descriptors")


def _widened(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return tuple(map(_widened, kind))
    return "fp64" if kind in _NARROW_SCALARS else kind


def _call(hooks: Widening, real: Any, generator: Any, function: Any, *rest: Any, **named: Any) -> Any:
    return hooks.call(generator.semantic, function, partial(real, generator, function, *rest, **named))


def _dot(real: Any, semantic: Any, a: Any, b: Any, *rest: Any) -> Any:
    """Hides where float64 operands come from. Triton 3.6 fails to compile those that it traces to narrower loads."""
    if a.dtype.is_fp64() and semantic.builder.options.backend_name == "cuda":
        a, b = (_opaque(semantic, each) for each in (a, b))
    return real(semantic, a, b, *rest)


def _clamp(real: Any, semantic: Any, value: Any, least: Any, most: Any, propagate_nan: Any) -> Any:
    """Triton 3.6 turns a symmetric clamp into an instruction that has no float64 form."""
    return semantic.minimum(semantic.maximum(value, least, propagate_nan), most, propagate_nan)


def _opaque(semantic: Any, value: Any) -> Any:
    types = [value.type.to_ir(semantic.builder)]
    moved = INLINE_ASM(semantic.builder, "mov.b64 $0, $1;", "=d,d", [value.handle], types, False, 1)
    return tl.tensor(moved.get_result(0), value.type)


def _external(real: Any, library: str, path: str, arguments: Any, symbols: Mapping[Any, Any], **named: Any) -> Any:
    """Calls the float64 version of a libdevice function."""
    semantic = named["_semantic"]
    arguments = [semantic.to_tensor(each) for each in arguments]
    symbol, result = symbols.get(tuple(each.dtype for each in arguments), ("", None))
    if not (is_narrow(result) or any(is_narrow(each.dtype) for each in arguments)):
        return real(library, path, arguments, symbols, **named)
    wide = list(map(as_float64, arguments))
    dtypes = tuple(each.dtype for each in wide)
    if symbol == "__nv_fast_fdividef":
        return labelled(semantic.truediv(*wide), result)
    if exact := re.fullmatch(r"__nv_fast_(exp|exp10|log|log2|log10|pow|sin|cos|tan)f", symbol):
        symbols = {dtypes: (f"__nv_{exact[1]}", tl.float64)}
    elif conversion := re.fullmatch(r"__nv_float2(u?int|u?ll)_(r.)", symbol):
        symbols = {dtypes: (f"__nv_double2{conversion[1]}_{conversion[2]}", result)}
    if dtypes not in symbols or is_narrow(symbols[dtypes][1]):
        raise NoFloat64(f"a kernel calls {symbol or 'an external function'}, which has no float64 version")
    value = real(library, path, wide, symbols, **named)
    return labelled(value, result) if is_narrow(result) else value


@cache
def _own_source() -> str:
    """Returns a digest of the code that widens, on which a build depends as much as on the kernel's."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()


def _folder() -> str:
    return str(writable(platformdirs.user_cache_path("kernelscope") / "triton-float64", "triton-float64"))
