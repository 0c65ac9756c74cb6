"""Asks the front end of Triton's compiler whether it accepts a launch for an H100. That needs no GPU."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, create_function_from_signature

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton.interpreter import language
from kernelscope.engine.isolation.cuda_emulation import PROPERTIES

TARGET = GPUTarget("cuda", 10 * PROPERTIES.major, PROPERTIES.warp_size)


def accepts(kernel: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> bool:
    try:
        with language.in_use, _Twins() as twins, triton.knobs.runtime.scope(), warnings.catch_warnings(action="ignore"):
            triton.knobs.runtime.interpret = False
            for module in [each for name, each in list(sys.modules.items()) if name.startswith("triton.language")]:
                twins.put_in(vars(module), list(vars(module)))
            for name in list(vars(tl.tensor)):  # The interpreter's methods only forward to these functions.
                if isinstance(function := vars(tl).get(name), JITFunction):
                    twins.set(tl.tensor, name, function)
            named = {name: twins.of(each) for name, each in named.items()}
            return _generates_code(twins.of(kernel), tuple(map(twins.of, arguments)), named)
    except Exception:
        return False


class _Twins(Hooks):
    """Puts compilable functions in the place of interpreted ones, since Triton chose between the two on import."""

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[FunctionType, Any] = {}

    def of(self, value: Any) -> Any:
        if not isinstance(value, InterpretedFunction | JITFunction):
            return value
        if (function := value.fn) not in self._made:
            self._made[function] = JITFunction(function, **getattr(value, "kwargs", {}))
            self._put_in_modules(function.__globals__, function.__code__.co_names, [])
            for cell in function.__closure__ or ():
                self.callback(setattr, cell, "cell_contents", cell.cell_contents)
                cell.cell_contents = self.of(cell.cell_contents)
        return self._made[function]

    def put_in(self, namespace: dict[str, Any], names: Iterable[str]) -> None:
        for name in names:
            if isinstance(value := namespace.get(name), InterpretedFunction):
                self.callback(namespace.__setitem__, name, value)
                namespace[name] = self.of(value)
            elif isinstance(value, JITFunction) and not value.fn.__module__.startswith("triton."):
                self.of(value)  # It may call an interpreted one.

    def _put_in_modules(self, namespace: dict[str, Any], names: tuple[str, ...], seen: list[ModuleType]) -> None:
        """Also reaches a function that is named through its package."""
        self.put_in(namespace, names)
        for module in map(namespace.get, names):
            if isinstance(module, ModuleType) and module not in seen:
                self._put_in_modules(vars(module), names, [*seen, module])


def _generates_code(kernel: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> bool:
    backend = make_backend(TARGET)
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*arguments, **named)
    options, signature, constants, attributes = kernel._pack_args(backend, dict(named), *bound)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    source = ASTSource(kernel, signature, constants, attributes)
    return bool(source.make_ir(TARGET, options, functions, modules, context).verify())
