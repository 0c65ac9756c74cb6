"""An op that is ready to run, wherever it came from, and its description as plain data."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
import torch

from kernelscope.engine.isolation.sandbox import Sandbox
from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading.declaration import Built, Candidate, Code, Op, Rules
from kernelscope.schema import targets
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.errors import usage_error
from kernelscope.schema.ops import OpInfo, PresetInfo
from kernelscope.schema.rules import NOISE, REFERENCE, TRUTH, Rule, results_needed
from kernelscope.schema.sizes import Value

T = TypeVar("T")


@dataclass(frozen=True)
class Loaded:
    op: Op
    info: OpInfo
    flags: TorchFlags = field(default_factory=TorchFlags.neutral)  # as its files, or its caller, set them
    saved: bool = False  # the results come from files: nothing is timed, and the two may differ in dtype
    callers_own: bool = False  # the caller's own tensors and modules, which stay on their devices
    scripted: bool = False  # some of it was handed over as Python objects
    captured: bool = False  # its calls were taken from a running test or model
    takes_expected_values: bool = False  # a reference that computes nothing stands for one that has
    run: Callable[..., Any] | None = None  # what is done with a whole model, if not one call
    input_sizes: tuple[str, ...] = ()  # those of a model file's constants from which it makes its inputs
    resized: Callable[[Mapping[str, int]], AbstractContextManager[None]] | None = None  # changes them for a while
    # Outputs that a candidate need not return, each with the name that its op declares for it.
    optional_outputs: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # about how its files were read
    argument_names: tuple[str, ...] = ()  # for replayed inputs, where the op makes none
    keyword_only: tuple[str, ...] = ()  # arguments that the reference takes only by name
    # What each file changed in the process while it was loaded, as the case names it. None stands for the target.
    file_sandboxes: Mapping[str | None, Sandbox] = field(default_factory=dict)
    _sandboxes: dict[str | None, Sandbox] = field(default_factory=dict, init=False)

    def file_sandbox(self, name: str | None) -> Sandbox:
        """Returns what was changed by loading the file that holds an implementation."""
        file = targets.split((self.info.reference if name == REFERENCE else name) or "")[0]
        return self.file_sandboxes.get(file) or self.file_sandboxes.get(None) or Sandbox()

    def sandbox(self, name: str | None) -> Sandbox:
        """Returns the sandbox in which an implementation runs or, for None, in which the inputs are made."""
        if name not in self._sandboxes:
            loaded = self.file_sandbox(name or REFERENCE)
            self._sandboxes[name] = loaded.without_overrides() if name in (REFERENCE, None) else loaded.copy()
            built_in = not (self.scripted or self.info.files)
            # None of the user's code runs in it, or what runs is part of a larger call that has its own.
            if built_in or (self.callers_own and name is None) or self.captured:
                self._sandboxes[name].searches_left = 0
            elif name and self.is_callers_function(name):
                self._sandboxes[name].searches_left -= 1
        return self._sandboxes[name]

    def code(self, name: str) -> Code:
        if name == REFERENCE:
            return self.op.reference
        given = self.op.candidates[name]
        run = given.run if isinstance(given, Candidate) else given
        code: Code = pkgutil.resolve_name(run) if isinstance(run, str) else run
        return code

    def is_callers_function(self, name: str) -> bool:
        """Says whether an implementation is ready as it is, so that no code runs to construct it."""
        return self.callers_own and inspect.isroutine(self.code(name))

    def label(self, name: str) -> str:
        """Returns an implementation's name in a report: a file loses its folder, unless only that tells two apart."""
        alike = [each for each in self.op.candidates if targets.short(each) == targets.short(name)]
        return name if len(alike) > 1 else targets.short(name)

    def can_rebuild(self, name: str) -> bool:
        code = self.code(name)
        return isinstance(code, Built | type) or (isinstance(code, torch.nn.Module) and not self.callers_own)

    def rule(self, rules: Rules | None, dtype: str, sizes: Mapping[str, Value]) -> Rule | None:
        if rules is None:
            return None
        if isinstance(rules, Mapping):
            rules = {short_name(name): rule for name, rule in rules.items()}.get(dtype, rules)
        rule = rules(dtype, sizes) if callable(rules) else rules
        if not isinstance(rule, Rule):
            raise usage_error(f"{self.op.name} has no rule for {dtype}.")
        if unknown := results_needed(rule) - {REFERENCE, TRUTH, *self.op.candidates}:
            raise usage_error(f"The rule of {self.op.name} names {min(unknown)!r}, which is none of its candidates.")
        return _checked(self.op, rule)


def describe(op: Op, target: str, gallery: bool = False, **more: Any) -> OpInfo:
    for part in ("presets", "dtypes"):
        if not getattr(op, part):
            raise usage_error(f"{op.name} declares no {part}.")
    if op.steps and not op.outputs:
        raise usage_error(f"{op.name} is a stepped op, so it must declare its outputs.")
    if reserved := {REFERENCE, TRUTH, NOISE} & set(op.candidates):
        raise usage_error(f"A candidate cannot be named {min(reserved)!r}.")
    if op.baseline and op.baseline not in op.candidates:
        raise usage_error(f"The baseline {op.baseline!r} is none of the candidates of {op.name}.")
    first = next(iter(op.presets.values())).sizes
    presets = {}
    for name, preset in op.presets.items():
        sizes = {**first, **preset.sizes}
        if odd := set(sizes) ^ set(op.sizes):
            raise usage_error(f"Preset {name!r} and the sizes of {op.name} disagree about {', '.join(sorted(odd))}.")
        in_order = {size: sizes[size] for size in op.sizes}
        presets[name] = PresetInfo(preset.about, in_order, short_name(preset.dtype or op.dtypes[0]), preset.seed)
    more.setdefault("no_candidate", f"{op.name} declares no candidates.")
    more.setdefault(
        "spare", tuple(name for name, each in op.candidates.items() if getattr(each, "spare", None) is True)
    )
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
        precision=op.precision,
        **more,
    )
    return _checked(op, info)


def _checked(op: Op, declared: T) -> T:
    """Names a wrong type in a declaration, which in the pipe would only break the connection."""
    try:
        return msgspec.convert(msgspec.to_builtins(declared, enc_hook=lambda number: number.item()), type(declared))
    except (AttributeError, msgspec.ValidationError) as error:
        raise usage_error(f"The declaration of {op.name} holds a wrong type: {error}") from None
