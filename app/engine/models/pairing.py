"""Pairs the reference's modules with the candidate's, by name and by what their own runs have shown."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from kernelscope.engine.common import weights
from kernelscope.engine.models.intercepting import modules_of
from kernelscope.engine.models.own_runs import OwnRun
from kernelscope.engine.models.state import Held, attributes_of, is_same, parameters_of

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclass(eq=False)
class Pair:
    name: str
    counterpart: str
    reference: nn.Module
    candidate: nn.Module
    dtypes: dict[torch.dtype, torch.dtype]  # the candidate's in place of the reference's, where they differ
    # These cover what is its own: itself, and all within it that is not paired.
    parts: dict[str, nn.Module] = field(default_factory=dict)  # the reference's, by their names within it
    own_parts: dict[str, nn.Module] = field(default_factory=dict)  # the candidate's
    other_weights: list[str] = field(default_factory=list)  # those that have the reference's names, but other values
    has_lone_weights: bool = False  # The candidate holds parameters that have no counterpart, as fused ones are.
    is_unchanged: bool = False


class Pairing:
    def __init__(self, reference: OwnRun, candidate: OwnRun, excluded: Collection[str]) -> None:
        theirs, own = modules_of(reference.model), modules_of(candidate.model)
        names = _paired_names(reference, candidate)
        self.pairs = {
            name: Pair(name, names[name], module, own[names[name]], _dtypes(reference, candidate, name, names[name]))
            for name, module in theirs.items()
            if name in names and name not in excluded
        }
        self.by_reference = {each.reference: each for each in self.pairs.values()}
        self.by_candidate = {each.candidate: each for each in self.pairs.values()}
        self.counterparts: dict[Held, Held] = {}  # of the reference's parameters, and of its state that changes
        self._changing = reference.side.state.changing, candidate.side.state.changing
        self._patches = any(each.overrides for each in candidate.side.process.sandbox.patches)
        # The model itself has parts that no other has, even if only its methods are called.
        root = self.pairs.get("") or Pair("", "", reference.model, candidate.model, {})
        for pair in {root, *self.pairs.values()}:
            self._describe(pair)
        self.unpaired = {name: self._judged_in(reference, name) for name in reference.forms if name not in self.pairs}

    def _judged_in(self, run: OwnRun, name: str | None) -> str:
        while name is not None and name not in self.pairs:
            name = run.callers[name]
        return name or ""

    def _describe(self, pair: Pair) -> None:
        pair.parts = dict(_own_parts(pair.reference, self.by_reference))
        pair.own_parts = dict(_own_parts(pair.candidate, self.by_candidate))
        theirs, own = map(_parameters_by_name, (pair.parts, pair.own_parts))
        values = [{name: each.value for name, each in held.items()} for held in (theirs, own)]
        for name, other in weights.certain_counterparts(*values).items():
            if weights.equal(values[0][name], values[1][other]):
                self.counterparts[theirs[name]] = own[other]
            else:
                pair.other_weights.append(name)
        pair.has_lone_weights = not set(own.values()) <= {self.counterparts.get(each) for each in theirs.values()}
        for name, part in pair.parts.items():
            for key in (each for each in self._changing[0] if each.module is part and name in pair.own_parts):
                if (other_key := Held(pair.own_parts[name], key.attribute)) in self._changing[1]:
                    self.counterparts[key] = other_key
        is_alike = pair.parts.keys() == pair.own_parts.keys() and not (pair.dtypes or self._patches)
        pair.is_unchanged = is_alike and all(
            _is_unchanged(each, pair.own_parts[name]) for name, each in pair.parts.items()
        )


def _paired_names(reference: OwnRun, candidate: OwnRun) -> dict[str, str]:
    """Two modules can stand for each other only if they take and give tensors of the same shapes."""
    names = {
        name: name
        for name, form in reference.forms.items()
        if name in candidate.forms and (not name or form.shapes == candidate.forms[name].shapes)
    }
    groups: dict[object, tuple[list[str], list[str]]] = {}
    for side, run in enumerate((reference, candidate)):
        modules = modules_of(run.model)
        for name in (each for each in run.callers if each in run.forms and each not in names):
            key = run.forms[name].shapes, len(run.ids[name]), _checksum(modules[name])
            groups.setdefault(key, ([], []))[side].append(name)
    for theirs, own in groups.values():  # What is left was renamed, and is paired in the order of its calls.
        names |= dict(zip(theirs, own, strict=True)) if len(theirs) == len(own) else {}
    return names


def _checksum(module: nn.Module) -> tuple[int, int]:
    """Is the same for weights that have been renamed, joined or cast to bf16."""
    held = [each.detach() for each in module.parameters()]
    sums = (int(each.to(torch.bfloat16).view(torch.int16).sum()) for each in held if each.is_floating_point())
    return sum(each.numel() for each in held), sum(sums)


def _dtypes(reference: OwnRun, candidate: OwnRun, name: str, other: str) -> dict[torch.dtype, torch.dtype]:
    pairs = list(zip(reference.forms[name].dtypes, candidate.forms[other].dtypes, strict=False))
    return {
        theirs: own
        for theirs, own in pairs[::-1]
        if theirs != own and theirs.is_floating_point and own.is_floating_point
    }


def _own_parts(module: nn.Module, paired: Collection[nn.Module], name: str = "") -> Iterator[tuple[str, nn.Module]]:
    yield name, module
    for key, child in module.named_children():
        if child not in paired:
            inner = name if key == "_orig_mod" else f"{name}.{key}" if name else key
            yield from _own_parts(child, paired, inner)


def _parameters_by_name(parts: dict[str, nn.Module]) -> dict[str, Held]:
    return {
        f"{name}.{each.attribute}".lstrip("."): each for name, part in parts.items() for each in parameters_of(part)
    }


def _is_unchanged(reference: nn.Module, candidate: nn.Module) -> bool:
    """Says whether the two have the same code and hold the same, so that they cannot differ."""
    if (
        type(reference) is not type(candidate)
        or hasattr(candidate, "_orig_mod")
        or _functions(reference) != _functions(candidate)
    ):
        return False
    held = [
        {each.attribute: each.value for each in (*parameters_of(part), *attributes_of(part))}
        for part in (reference, candidate)
    ]
    return held[0].keys() == held[1].keys() and all(is_same(each, held[1][name]) for name, each in held[0].items())


def _functions(module: nn.Module) -> Sequence[object]:
    hooks = [list(getattr(module, name).values()) for name in _HOOKS]
    return [*hooks, {name: each for name, each in vars(module).items() if callable(each)}]
