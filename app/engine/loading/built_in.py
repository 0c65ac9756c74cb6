"""The ops that ship with the program: every module of `references` that defines OP, or several as OPS."""

import difflib
import pkgutil
from functools import cache
from importlib import import_module

from kernelscope.engine.loading.declaration import Op
from kernelscope.engine.loading.loaded import Loaded, describe
from kernelscope.schema.errors import usage_error
from kernelscope.schema.ops import Catalog
from kernelscope.schema.targets import TENSOR_SUFFIXES

_PACKAGE = "kernelscope.references"
_GALLERY = f"{_PACKAGE}.faulty.", f"{_PACKAGE}.awkward."


@cache
def built_in() -> dict[str, Loaded]:
    found = {}
    for module in pkgutil.walk_packages(import_module(_PACKAGE).__path__, f"{_PACKAGE}."):
        names = vars(import_module(module.name))
        for op in (each for each in (names.get("OP"), *names.get("OPS", ())) if isinstance(each, Op)):
            found[op.name] = Loaded(op, describe(op, op.name, gallery=module.name.startswith(_GALLERY)))
    return dict(sorted(found.items(), key=lambda item: (item[1].info.gallery, item[1].info.family, item[0])))


def catalog() -> Catalog:
    return Catalog(tuple(loaded.info for loaded in built_in().values()))


def named(name: str) -> Loaded:
    if name not in built_in():
        close = difflib.get_close_matches(name, built_in(), n=1)
        usual = f"`kernelscope list` shows them; a file must end in .py, {', '.join(TENSOR_SUFFIXES)}."
        raise usage_error(
            f"No built-in kernel is named {name!r}. " + (f"Did you mean {close[0]!r}?" if close else usual)
        )
    return built_in()[name]
