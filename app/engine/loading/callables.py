"""Finds the class or function that a case names: NAME in the target, FILE, or FILE:NAME."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch

from kernelscope.engine.common.tensors import Inputs
from kernelscope.engine.isolation.torch_flags import seed_all
from kernelscope.engine.loading.constants import INIT, MAKERS
from kernelscope.engine.loading.declaration import Built, Code, Stepped
from kernelscope.engine.loading.user_files import UserFiles
from kernelscope.schema import targets
from kernelscope.schema.errors import usage_error

_HELPERS = (*MAKERS, INIT, "main")


def classes_in(module: ModuleType) -> list[str]:
    """Returns the conventional class names first, and then the module's other torch modules."""
    names = vars(module)
    own = [name for name in _defined_in(module) if inspect.isclass(names[name]) and hasattr(names[name], "forward")]
    own = [name for name in own if not issubclass(names[name], torch.autograd.Function)]
    return list(dict.fromkeys([*(name for name in targets.MODEL_CLASSES if name in names), *own]))


def functions_in(module: ModuleType) -> list[str]:
    return [name for name in _defined_in(module) if inspect.isfunction(vars(module)[name]) and name not in _HELPERS]


def usual_reference(module: ModuleType) -> str | None:
    """Returns the name of the module's reference. Where there is a ModelTorch, Model is the kernel."""
    return next((name for name in ("ModelTorch", "Model") if name in vars(module)), None)


def find(spec: str, files: UserFiles, home: ModuleType | None, as_reference: bool = False) -> tuple[Any, ModuleType]:
    """Returns the object and its module. `home` is the target's module, if that is a file."""
    file, name = targets.split(spec)
    if file and not targets.is_code(file):
        raise usage_error(f"{file} holds tensors, not code. `kernelscope diff` compares two such files.")
    module = files.module(file) if file else home
    assert module is not None
    offered = classes_in(module) + functions_in(module)
    listing = f"It has: {', '.join(offered) or 'no class or function'}."
    if name is None:
        name = (as_reference and usual_reference(module)) or _only_one(module)
        if name is None:
            wanted = "Model" if as_reference else "ModelNew"
            raise usage_error(f"{file} has no class {wanted}. Name what to use, as {file}:NAME. {listing}")
    found = vars(module).get(name)
    if not (callable(found) or isinstance(found, Stepped)):
        raise usage_error(f"{file or module.__file__} has no class or function named {name!r}. {listing}")
    return found, module


def as_code(found: Any, *modules: ModuleType | None) -> Code:
    """Returns what can be run. A class takes the get_init_inputs of the first of these modules that has one."""
    if not inspect.isclass(found):
        code: Code = found
        return code
    if issubclass(found, torch.autograd.Function):
        return found.apply

    def build() -> Callable[..., Any]:
        arguments = _init_inputs(modules)
        made: Any = found(**arguments) if isinstance(arguments, dict) else found(*arguments)
        call: Callable[..., Any] = made if callable(made) else made.forward
        return call

    return Built(build)


def constructor_arguments(found: Any, *modules: ModuleType | None) -> dict[str, Any]:
    """Returns by name what `as_code` constructs a class with, its defaults included."""
    if not inspect.isclass(found) or issubclass(found, torch.autograd.Function):
        return {}
    arguments, constructor = _init_inputs(modules), inspect.signature(found.__init__)
    bound = constructor.bind(None, **arguments) if isinstance(arguments, dict) else constructor.bind(None, *arguments)
    bound.apply_defaults()
    return dict(bound.arguments)


def signature(found: Any) -> inspect.Signature:
    """Returns the signature of the call without `self`, or an empty one if there is no telling."""
    try:
        call = inspect.signature(getattr(found, "forward", found))
    except (TypeError, ValueError):
        return inspect.Signature()
    return call.replace(parameters=list(call.parameters.values())[inspect.isclass(found) :])


def argument_names(found: Any) -> list[str]:
    return [name for name, each in signature(found).parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]


def keyword_only_names(found: Any) -> list[str]:
    return [name for name, each in signature(found).parameters.items() if each.kind == each.KEYWORD_ONLY]


def by_name(arguments: Sequence[Any], found: Any) -> Inputs:
    return with_names(arguments, argument_names(found))


def with_names(arguments: Sequence[Any], names: Sequence[str]) -> Inputs:
    """Arguments beyond the last name are named by their positions."""
    return {names[at] if at < len(names) else f"input {at}": each for at, each in enumerate(arguments)}


def missing_package(found: Any) -> str | None:
    """Returns a package that is not installed, and that a class's `forward` imports whenever it runs."""
    try:
        (forward,) = ast.parse(textwrap.dedent(inspect.getsource(found.forward))).body
    except (AttributeError, OSError, TypeError, SyntaxError, ValueError):
        return None
    names = []
    for statement in forward.body if isinstance(forward, ast.FunctionDef) else ():
        match statement:
            case ast.Import(imported):
                names += [each.name for each in imported]
            case ast.ImportFrom(str(name), _, 0):
                names.append(name)
    packages = (name.partition(".")[0] for name in names)
    return next((each for each in packages if each not in sys.modules and not find_spec(each)), None)


def _init_inputs(modules: Sequence[ModuleType | None]) -> Any:
    """Calls get_init_inputs, and seeds again, so that what it draws changes no weight."""
    get_arguments = next((each.get_init_inputs for each in modules if hasattr(each, "get_init_inputs") and each), list)
    seed = torch.initial_seed()
    arguments: Any = get_arguments() or []
    seed_all(seed)
    return arguments


def _defined_in(module: ModuleType) -> list[str]:
    return [
        name
        for name, value in vars(module).items()
        if (inspect.isclass(value) or inspect.isfunction(value))
        and value.__module__ == module.__name__
        and not name.startswith("_")
    ]


def _only_one(module: ModuleType) -> str | None:
    choices = classes_in(module) or functions_in(module)
    return choices[0] if len(choices) == 1 or (choices and choices[0] in targets.MODEL_CLASSES) else None
