"""From the command line's options to the cases that are to run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from kernelscope.model import suite
from kernelscope.model.case import DEFAULT_BUDGET, DEFAULT_TIMEOUT, SEED, Case, resolve_device
from kernelscope.model.faults import FaultError, refusal
from kernelscope.model.machine import AUTO, Place
from kernelscope.model.ops import cached_catalog
from kernelscope.model.rules import Choice, given_choice
from kernelscope.model.sizes import Value, parse
from kernelscope.model.targets import as_pair
from kernelscope.model.variants import AS_GIVEN
from kernelscope.worker.client import Engines


@dataclass(frozen=True)
class Options:
    candidates: list[str] = field(default_factory=list)
    preset: str | None = None
    settings: list[str] = field(default_factory=list)
    dtype: str | None = None
    seed: int | None = None
    device: str = AUTO
    atol: float | None = None
    rtol: float | None = None
    timeout: float = DEFAULT_TIMEOUT
    reference: str | None = None
    backward: bool = False
    inputs: str | None = None
    values: str = AS_GIVEN
    layout: str = AS_GIVEN
    rule: str | None = None
    precision: str | None = None
    in_place: tuple[str, ...] = ()
    padding: tuple[str, ...] = ()
    config: int | None = None
    explain: float = DEFAULT_BUDGET
    on: list[str] = field(default_factory=list)
    notes: str = ""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """From a command's parameters, which have the same names."""
        known: dict[str, Any] = {
            each.name: given[each.name] for each in fields(cls) if given.get(each.name) is not None
        }
        known |= {name: tuple(known.get(name, ())) for name in ("in_place", "padding")}
        return cls(**known)

    def pairing(self, targets: list[str]) -> tuple[list[str], "Options"]:
        """A reference's file and a candidate's, named side by side, are one target."""
        pair = None if self.candidates else as_pair(targets)
        return ([pair[0]], replace(self, candidates=[pair[1]])) if pair else (targets, self)

    def request(self, target: str) -> tuple[Case, Choice]:
        sizes: dict[str, Value | str] = {}
        for setting in self.settings:
            name, equals, value = setting.partition("=")
            if not equals:
                raise refusal(f"--set takes NAME=VALUE, not {setting!r}.")
            sizes[name.strip()] = value
        if not self.timeout > 0:
            raise refusal("--timeout must be above 0.")
        try:
            parse("The seed", SEED, self.seed or 0)
            choice = given_choice(self.rule, self.atol, self.rtol)
        except ValueError as error:
            raise refusal(str(error)) from None
        case = Case(target, self.preset, sizes, self.dtype, self.seed, self.device, tuple(self.candidates))
        more = ("reference", "backward", "inputs", "values", "layout", "precision", "in_place", "padding", "config")
        return case.changed(**{name: getattr(self, name) for name in more}), choice


@dataclass(frozen=True)
class Suite:
    every: bool = False
    family: str | None = None
    seeds: int = 1
    shard: str | None = None
    resume: Path | None = None
    junit: Path | None = None
    save: Path | None = None


def plan(engines: Engines, targets: list[str], options: Options, wanted: Suite, place: Place) -> list[Case]:
    """`place` is where to ask what an op has. The cases do not name it."""
    template, _ = options.request("")
    cases = []
    for target in targets:
        for found in suite.in_folder(target) if Path(target).is_dir() and not _is_built_in(target) else [Case(target)]:
            cases.append(template.changed(target=found.target, candidates=template.candidates or found.candidates))
    if wanted.every or wanted.family:
        ops = suite.built_in(engines.describe(place=place).ops, wanted.family)
        # In a suite, a preset that only some have picks those out.
        ops = [op for op in ops if options.preset in (None, suite.EVERY, *op.presets)] or ops
        cases += [template.changed(target=op.target) for op in ops]
    cases = [each for case in cases for each in _spread(engines, case, place, options.timeout, wanted.seeds)]
    return suite.shard(cases, wanted.shard) if wanted.shard else cases


def _is_built_in(target: str) -> bool:
    return any(op.target == target for op in cached_catalog().ops)


def _spread(engines: Engines, case: Case, place: Place, timeout: float, seeds: int) -> list[Case]:
    """Over presets, dtypes and seeds. Seeds count on from the one given, or else from each preset's."""
    cases, own_seeds = [case], seeds > 1 and case.seed is None
    with suppress(FaultError):  # running it gives the same fault, as its result
        if own_seeds or suite.EVERY in (case.preset, case.dtype):
            (op,) = engines.describe(case, place, timeout).ops
            cases = suite.spread(case, op)
        if own_seeds:
            default = op.default_preset(resolve_device(place.device, engines.machine(place)))
            firsts = {name: preset.seed for name, preset in op.presets.items()}
            cases = [each.changed(seed=firsts.get(each.preset or default)) for each in cases]
    if seeds <= 1:
        return cases
    return [each.changed(seed=(each.seed or 0) + more) for each in cases for more in range(seeds)]
