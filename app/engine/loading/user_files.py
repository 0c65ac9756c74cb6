"""Runs the user's Python files as `python FILE` would, but afresh each time, with the modules beside them."""

import ast
import hashlib
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib import invalidate_caches
from pathlib import Path
from types import CodeType, ModuleType

import torch

from kernelscope.engine.common.nested import leaves
from kernelscope.engine.isolation.cuda_emulation import emulating_cuda
from kernelscope.engine.isolation.sandbox import Sandbox
from kernelscope.engine.loading import constants
from kernelscope.schema import targets
from kernelscope.schema.errors import usage_error
from kernelscope.schema.sizes import Size, Value, parse
from kernelscope.tracebacks import is_users

_LARGEST_AXIS = 8  # a constant up to this may be an axis or a padding, and so may be negative
_folders: list[Path] = []  # those that we put on sys.path
_added: set[Path] = set()  # folders that the files put there
_ours: list[str] = []  # modules that we made
_callers: set[str] = set()  # those that were there before, as when a test beside the file checks it
_read: dict[str, None] = {}


class UserFiles:
    """The files of one case. With `sizes`, their integer constants are offered as sizes, and take these values."""

    def __init__(
        self, target: str | None, sizes: Mapping[str, Value | str] | None = None, case_files: Iterable[str] = ()
    ) -> None:
        self._target, self._given = target, sizes
        self._case_files = {Path(each).resolve() for each in case_files if targets.is_code(each)}
        self.sandboxes: dict[str | None, Sandbox] = {None: Sandbox()}  # as `Loaded.file_sandboxes`
        self._sandboxes: dict[Path, Sandbox] = {}
        self._modules: dict[Path, ModuleType] = {}
        self.sizes: dict[str, Size] = {}
        self.defaults: dict[str, int] = {}
        self.local_sizes: set[str] = set()  # those that are set inside the functions that make the inputs
        self._values: dict[str, int] = {}  # in which the files look their sizes up
        self._trees: dict[Path, ast.Module] = {}

    def module(self, file: str) -> ModuleType:
        path = Path(file).resolve()
        if path not in self._modules:
            if not path.is_file():
                raise usage_error(f"There is no file {file}.")
            _read[str(path)] = None
            try:
                tree = self._trees[path] = ast.parse(path.read_bytes(), str(path))
            except (OSError, ValueError) as error:
                raise usage_error(f"{file} cannot be read as Python: {error}.") from None
            if self._given is not None:
                self._offer_sizes(path, tree, self._given)
            # Other files start from what the target has changed, and not from what each other has.
            sandbox = self._sandboxes[path] = (
                self.sandboxes[None] if file == self._target else self.sandboxes[None].copy()
            )
            known = set(sys.path)
            with sandbox.entered(), emulating_cuda():
                try:
                    self._modules[path] = _run(path, tree, self._values)
                finally:
                    _added.update(Path(each).resolve() for each in set(sys.path) - known)
        self.sandboxes[file] = self._sandboxes[path]
        return self._modules[path]

    @contextmanager
    def resized(self, sizes: Mapping[str, int]) -> Iterator[None]:
        """Gives the loaded files other sizes for a while. Only the plain data that follows them is worked out again."""
        namespaces = [self._values, *map(vars, self._modules.values())]
        before = [dict(each) for each in namespaces]
        try:
            self._values.update(sizes)
            for path, module in self._modules.items():
                exec(self._derivations[path], vars(module))
            yield
        finally:
            for namespace, earlier in zip(namespaces, before, strict=True):
                namespace.update(earlier)
                for name in namespace.keys() - earlier.keys():
                    del namespace[name]

    @cached_property
    def _derivations(self) -> dict[Path, CodeType]:
        found = {}
        for path, module in self._modules.items():
            plain = {name for name, value in vars(module).items() if _is_plain_data(value)}
            found[path] = compile(constants.derivations(self._trees[path], plain), path, "exec", dont_inherit=True)
        return found

    def _offer_sizes(self, path: Path, tree: ast.Module, given: Mapping[str, Value | str]) -> None:
        """Substitutes the sizes. A constant that two files repeat is one size, unless they disagree about its value."""
        at_top, names = constants.at_top(tree), {}
        # A name at the top of any of the files keeps its meaning, whichever file is loaded first.
        others = (_top_constants(each) for each in self._case_files - {path})
        local = constants.in_makers(tree, {each.variable for found in (at_top, *others) for each in found})
        for constant in (*at_top, *local):
            name, value, node = constant
            name = names[node] = name if self.defaults.get(name, value) == value else f"{path.stem}.{name}"
            self.defaults[name] = value
            size = Size(
                f"Line {node.lineno}; in {path.name}", minimum=-(2**62) if value <= _LARGEST_AXIS else 0, maximum=2**63
            )
            self.sizes.setdefault(name, size)
            if constant in local:
                self.local_sizes.add(name)
            try:
                self._values[name] = int(parse(name, self.sizes[name], given[name])) if name in given else value
            except ValueError as error:
                raise usage_error(str(error)) from None
        constants.substitute(tree, names)


def _top_constants(path: Path) -> list[constants.Constant]:
    try:
        return constants.at_top(ast.parse(path.read_bytes()))
    except (OSError, ValueError, SyntaxError):  # It is reported when that file is loaded.
        return []


def _is_plain_data(value: object) -> bool:
    """Says whether it is a size, a shape or a table of such, which costs nothing to work out again."""
    if isinstance(value, tuple | list | dict):
        return all(isinstance(leaf, int | float | str | torch.dtype | None) for _, leaf in leaves(value))
    return isinstance(value, int)


def files_read() -> tuple[str, ...]:
    """Returns the files that were read since `forget`. An implementation may import more while it runs."""
    for folder in (*_folders, *_added):
        _read.update(dict.fromkeys(file for file in _beside(folder).values() if file.endswith(".py")))
    return tuple(_read)


def forget() -> None:
    """Drops every module that the last case's files brought, so that the next case imports its own."""
    if _folders and "torch._dynamo" in sys.modules:  # After a few reloads, torch.compile would quietly give up.
        torch.compiler.reset()
    _ours.extend(filter(_is_stub, sys.modules.keys() - _callers) if _folders else ())
    for folder in (*_folders, *_added):
        _drop_modules(folder)
    _folders.clear()
    _added.clear()
    while _ours:
        sys.modules.pop(_ours.pop(), None)
    _read.clear()
    _callers.clear()
    _callers.update(sys.modules)
    invalidate_caches()
    linecache.checkcache()


def _run(path: Path, tree: ast.Module, sizes: Mapping[str, int]) -> ModuleType:
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    package = ".".join(path.parent.relative_to(root).parts)
    for folder in dict.fromkeys((root, path.parent)):
        if folder not in _folders:
            files_read()
            for earlier in _folders:  # Two folders may each have a helper.py.
                _drop_modules(earlier, only_if_in=folder)
            _folders.append(folder)
        sys.path.insert(0, str(folder))
    # Under its own name where that is free, so that a file which imports this one sees the same sizes.
    free = path.stem.isidentifier() and path.stem not in {*sys.modules, *sys.stdlib_module_names}
    module = ModuleType(path.stem if free else f"kernelscope_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__, module.__package__ = str(path), package
    vars(module)[constants.SIZES] = sizes
    sys.modules[module.__name__] = module
    _ours.append(module.__name__)
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    return module


def _is_stub(name: str) -> bool:
    """Says whether a module was put into sys.modules by hand, as files do for a package that they lack."""
    top = name.partition(".")[0]
    made_by_hand = top in sys.modules and getattr(sys.modules[top], "__spec__", None) is None
    return made_by_hand and not top.startswith(("_", "cython"))  # Extensions register such modules for themselves.


def _beside(folder: Path) -> dict[str, str]:
    """Returns the modules that were imported from the folder, with their files. Installed packages do not count."""
    found = {}
    for name, module in list(sys.modules.items()):
        names, top = getattr(module, "__dict__", {}), name.partition(".")[0]
        # A package with no __init__.py has a path but no file.
        file = str(names.get("__file__") or next(iter(getattr(names.get("__path__"), "_path", ())), ""))
        if top == "kernelscope" or not file.startswith(str(folder)) or file.endswith((".so", ".pyd")):
            continue
        if folder in _added and folder not in _folders and os.path.isfile(file) and not is_users(file):
            continue
        if file == str(folder / f"{top}.py") or Path(file).is_relative_to(folder / top):
            found[name] = file
    return found


def _drop_modules(folder: Path, only_if_in: Path | None = None) -> None:
    for name in _beside(folder).keys() - _callers:
        top = name.partition(".")[0]
        if only_if_in is None or (only_if_in / top).is_dir() or (only_if_in / f"{top}.py").is_file():
            del sys.modules[name]
