"""Runs the user's Python files as `python FILE` would, but afresh each time, with the modules beside them."""

import ast
import hashlib
import linecache
import sys
from collections.abc import Mapping
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType

from kernelscope.engine.sources import constants
from kernelscope.model.faults import refusal
from kernelscope.model.sizes import Size, Value, parse

_folders: list[Path] = []  # those that we put on sys.path
_ours: list[str] = []  # modules that we made
_callers: set[str] = set()  # those that were there before, as when a test beside the file checks it
_read: dict[str, None] = {}


class UserFiles:
    """The files of one case. With `sizes`, their integer constants are offered as sizes, and take these values."""

    def __init__(self, sizes: Mapping[str, Value | str] | None = None) -> None:
        self._given = sizes
        self._modules: dict[Path, ModuleType] = {}
        self.sizes: dict[str, Size] = {}
        self.defaults: dict[str, int] = {}

    def module(self, file: str) -> ModuleType:
        path = Path(file).resolve()
        if path not in self._modules:
            if not path.is_file():
                raise refusal(f"There is no file {file}.")
            _read[str(path)] = None
            try:
                tree = ast.parse(path.read_bytes(), str(path))
            except (OSError, ValueError) as error:
                raise refusal(f"{file} cannot be read as Python: {error}.") from None
            self._modules[path] = _run(path, tree if self._given is None else self._resized(path, tree, self._given))
        return self._modules[path]

    def _resized(self, path: Path, tree: ast.Module, given: Mapping[str, Value | str]) -> ast.Module:
        """A constant that two files repeat is one size. If they disagree, the later file's gets a name of its own."""
        values = {}
        for name, value, node in constants.find(tree):
            name = name if self.defaults.get(name, value) == value else f"{path.stem}.{name}"
            self.defaults[name] = value
            # Small ones may be an axis or a padding.
            size = Size(f"Line {node.lineno}; in {path.name}", minimum=-(2**62) if value <= 8 else 0, maximum=2**63)
            self.sizes.setdefault(name, size)
            if name in given:
                try:
                    values[node] = int(parse(name, self.sizes[name], given[name]))
                except ValueError as error:
                    raise refusal(str(error)) from None
        return constants.substitute(tree, values)


def files_read() -> tuple[str, ...]:
    """Since `forget`. A side may import more while it runs."""
    for folder in _folders:
        _read.update(dict.fromkeys(file for file in _beside(folder).values() if file.endswith(".py")))
    return tuple(_read)


def forget() -> None:
    if _folders and "torch._dynamo" in sys.modules:  # or, after a few reloads, torch.compile would quietly give up
        sys.modules["torch._dynamo"].reset()
    while _folders:
        _drop_modules(_folders[-1])
        if (folder := str(_folders.pop())) in sys.path:
            sys.path.remove(folder)
    while _ours:
        sys.modules.pop(_ours.pop(), None)
    _read.clear()
    _callers.clear()
    _callers.update(sys.modules)
    invalidate_caches()
    linecache.checkcache()


def _run(path: Path, tree: ast.Module) -> ModuleType:
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    package = ".".join(path.parent.relative_to(root).parts)
    for folder in dict.fromkeys((root, path.parent)):
        if folder not in _folders:
            files_read()
            for earlier in _folders:  # two folders may each have a helper.py
                _drop_modules(earlier, only_if_in=folder)
            _folders.append(folder)
            sys.path.insert(0, str(folder))
    # Under its own name where that is free, so that a file which imports this one sees the same sizes.
    free = path.stem.isidentifier() and path.stem not in {*sys.modules, *sys.stdlib_module_names}
    module = ModuleType(path.stem if free else f"kernelscope_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module
    _ours.append(module.__name__)
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    return module


def _beside(folder: Path) -> dict[str, str]:
    """The modules that were imported from the folder, with their files. A virtual environment in it does not count."""
    found = {}
    for name, module in list(sys.modules.items()):
        names, top = getattr(module, "__dict__", {}), name.partition(".")[0]
        # A package with no __init__.py has a path but no file.
        file = str(names.get("__file__") or next(iter(getattr(names.get("__path__"), "_path", ())), ""))
        if top == "kernelscope" or not file.startswith(str(folder)) or file.endswith((".so", ".pyd")):
            continue
        if file == str(folder / f"{top}.py") or Path(file).is_relative_to(folder / top):
            found[name] = file
    return found


def _drop_modules(folder: Path, only_if_in: Path | None = None) -> None:
    for name in _beside(folder).keys() - _callers:
        top = name.partition(".")[0]
        if only_if_in is None or (only_if_in / top).is_dir() or (only_if_in / f"{top}.py").is_file():
            del sys.modules[name]
