"""Finds ops, built in or in a user's file, and describes them as plain data."""

import difflib
import hashlib
import linecache
import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import msgspec

from kernelscope.engine.declaration import Candidate, Op, Stepped
from kernelscope.model.dtypes import short_name
from kernelscope.model.faults import refusal
from kernelscope.model.ops import Catalog, OpInfo, PresetInfo
from kernelscope.model.rules import REFERENCE, TRUTH, Rule, results_needed
from kernelscope.model.sizes import Value

T = TypeVar("T")
_BUILT_IN = "kernelscope.references"
_GALLERY = f"{_BUILT_IN}.faulty."
_user_folders: list[str] = []


class Loaded(NamedTuple):
    op: Op
    info: OpInfo

    def side(self, name: str) -> Callable[..., Any] | Stepped:
        if name in (REFERENCE, TRUTH):
            return self.op.reference
        given = self.op.candidates[name]
        run = given.run if isinstance(given, Candidate) else given
        return pkgutil.resolve_name(run) if isinstance(run, str) else run

    def rule(self, preset: str, dtype: str, sizes: Mapping[str, Value]) -> Rule:
        rules = self.op.presets[preset].rule or self.op.rule
        if isinstance(rules, Mapping):
            rules = {short_name(name): rule for name, rule in rules.items()}.get(dtype, rules)
        rule = rules(dtype, sizes) if callable(rules) else rules
        if not isinstance(rule, Rule):
            raise refusal(f"{self.op.name} has no rule for {dtype}.")
        if unknown := results_needed(rule) - {REFERENCE, TRUTH, *self.op.candidates}:
            raise refusal(f"The rule of {self.op.name} names {min(unknown)!r}, which is none of its candidates.")
        return _checked(self.op, rule)


@cache
def built_in() -> dict[str, Loaded]:
    found = {}
    for module in pkgutil.walk_packages(import_module(_BUILT_IN).__path__, f"{_BUILT_IN}."):
        if isinstance(op := getattr(import_module(module.name), "OP", None), Op):
            found[op.name] = Loaded(op, describe(op, op.name, gallery=module.name.startswith(_GALLERY)))
    return dict(sorted(found.items(), key=lambda item: (item[1].info.gallery, item[1].info.family, item[0])))


def catalog() -> Catalog:
    return Catalog(tuple(loaded.info for loaded in built_in().values()))


def load(target: str) -> Loaded:
    _forget_user_modules()
    if target in built_in():
        return built_in()[target]
    if not target.endswith(".py"):
        close = difflib.get_close_matches(target, built_in(), n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "`kernelscope list` shows them; a file must end in .py."
        raise refusal(f"No built-in kernel is named {target!r}. {hint}")
    if not Path(target).is_file():
        raise refusal(f"There is no file {target}.")
    names = vars(_run_file(Path(target).resolve()))
    ops = [names["OP"]] if isinstance(names.get("OP"), Op) else [op for op in names.values() if isinstance(op, Op)]
    if len(ops) != 1:
        raise refusal(f"{target} declares {len(ops)} ops. It needs one kernelscope.Op, named OP if there are several.")
    return Loaded(ops[0], describe(ops[0], target))


def describe(op: Op, target: str, gallery: bool = False) -> OpInfo:
    for part in ("candidates", "outputs", "presets", "dtypes"):
        if not getattr(op, part):
            raise refusal(f"{op.name} declares no {part}.")
    if reserved := {REFERENCE, TRUTH} & set(op.candidates):
        raise refusal(f"A candidate cannot be named {min(reserved)!r}.")
    if op.baseline and op.baseline not in op.candidates:
        raise refusal(f"The baseline {op.baseline!r} is none of the candidates of {op.name}.")
    first = next(iter(op.presets.values())).sizes
    presets = {}
    for name, preset in op.presets.items():
        sizes = {**first, **preset.sizes}
        if odd := set(sizes) ^ set(op.sizes):
            raise refusal(f"Preset {name!r} and the sizes of {op.name} disagree about {', '.join(sorted(odd))}.")
        in_order = {size: sizes[size] for size in op.sizes}
        presets[name] = PresetInfo(preset.about, in_order, short_name(preset.dtype or op.dtypes[0]), preset.seed)
    info = OpInfo(
        target=target,
        name=op.name,
        family=op.family,
        summary=op.summary,
        formula=op.formula,
        dtypes=tuple(map(short_name, op.dtypes)),
        sizes=dict(op.sizes),
        requires=tuple(op.requires),
        presets=presets,
        candidates={name: each.needs if isinstance(each, Candidate) else () for name, each in op.candidates.items()},
        gallery=gallery,
    )
    return _checked(op, info)


def _checked(op: Op, declared: T) -> T:
    """Here a wrong type gets a name; in the pipe it would only break the connection. NumPy's numbers are fine."""
    try:
        return msgspec.convert(msgspec.to_builtins(declared, enc_hook=lambda number: number.item()), type(declared))
    except (AttributeError, msgspec.ValidationError) as error:
        raise refusal(f"The declaration of {op.name} holds a wrong type: {error}") from None


def _run_file(path: Path) -> ModuleType:
    module = ModuleType(f"kernelscope_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))
    _user_folders.append(str(path.parent))
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _forget_user_modules() -> None:
    """Each run reads the user's file, and the modules beside it, afresh."""
    while _user_folders:
        folder = _user_folders.pop()
        if folder in sys.path:
            sys.path.remove(folder)
        for name, module in list(sys.modules.items()):
            top = name.partition(".")[0]
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            beside = file.startswith(folder) and (
                file == str(Path(folder, f"{top}.py")) or Path(file).is_relative_to(Path(folder, top))
            )
            if beside and top != "kernelscope":
                del sys.modules[name]
        invalidate_caches()
        linecache.checkcache()
