"""From the command line's options to the cases that are to run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelscope.cli.tolerance_options import parse_choice
from kernelscope.schema.case import DEFAULT_BUDGET, DEFAULT_TIMEOUT, OPTIONS, SEED, Case
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.machine import Place
from kernelscope.schema.ops import cached_catalog
from kernelscope.schema.options import Option
from kernelscope.schema.resolution import resolve_device
from kernelscope.schema.rules import Choice
from kernelscope.schema.sizes import parse
from kernelscope.schema.targets import as_pair
from kernelscope.search import suite
from kernelscope.worker.client import Engines


@dataclass(frozen=True)
class Options:
    """What a command was given besides its targets."""

    case: Mapping[str, Any]  # the options of the case, by the names of its fields
    rule: str | None = None
    atol: list[str] | None = None
    rtol: list[str] | None = None
    timeout: float = DEFAULT_TIMEOUT
    explain: float = DEFAULT_BUDGET
    notes: str = ""

    @property
    def workers(self) -> list[str]:
        return list(self.case.get("host", ()))

    def with_candidate(self, spec: str) -> "Options":
        return replace(self, case={**self.case, "candidates": [spec]})

    def pairing(self, targets: list[str]) -> tuple[list[str], "Options"]:
        """Makes one target of a reference's file and a candidate's that are named together."""
        pair = None if self.case.get("candidates") else as_pair(targets)
        return ([pair[0]], self.with_candidate(pair[1])) if pair else (targets, self)

    def request(self, target: str) -> tuple[Case, Choice]:
        if not self.timeout > 0:
            raise usage_error("--timeout must be above 0.")
        case = Case(target, **{name: _field(OPTIONS[name], each) for name, each in self.case.items() if name != "host"})
        try:
            parse("The seed", SEED, case.seed or 0)
            return case, parse_choice(self.rule, self.atol, self.rtol)
        except ValueError as error:
            raise usage_error(str(error)) from None


def _field(option: Option, given: Any) -> Any:
    if option.kind != "assignments":
        return tuple(given) if option.kind == "list" else given
    if wrong := [each for each in given if "=" not in each]:
        raise usage_error(f"{option.flag} takes {option.metavar}, not {wrong[0]!r}.")
    return {name.strip(): value for name, _, value in (each.partition("=") for each in given)}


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
    """Returns the cases to run. `place` is where to ask what an op has, and the cases do not name it."""
    template, _ = options.request("")
    cases = []
    for target in targets:
        for found in suite.in_folder(target) if Path(target).is_dir() and not _is_built_in(target) else [Case(target)]:
            cases.append(template.changed(target=found.target, candidates=template.candidates or found.candidates))
    if wanted.every or wanted.family:
        ops = suite.built_in(engines.describe(place=place).ops, wanted.family)
        # In a suite, a preset that only some have picks those out.
        ops = [op for op in ops if template.preset in (None, suite.EVERY, *op.presets)] or ops
        cases += [template.changed(target=op.target) for op in ops]
    cases = [each for case in cases for each in _expand(engines, case, place, options.timeout, wanted.seeds)]
    return suite.shard(cases, wanted.shard) if wanted.shard else cases


def _is_built_in(target: str) -> bool:
    return any(op.target == target for op in cached_catalog().ops)


def _expand(engines: Engines, case: Case, place: Place, timeout: float, seeds: int) -> list[Case]:
    """Expands a case over presets, dtypes and seeds. Seeds count on from the one given, or else from each preset's."""
    cases, own_seeds = [case], seeds > 1 and case.seed is None
    with suppress(RunError):  # Running it gives the same error, as its result.
        if own_seeds or suite.EVERY in (case.preset, case.dtype):
            (op,) = engines.describe(case, place, timeout).ops
            cases = suite.expand(case, op)
        if own_seeds:
            default = op.default_preset(resolve_device(place.device, engines.machine(place)))
            firsts = {name: preset.seed for name, preset in op.presets.items()}
            cases = [each.changed(seed=firsts.get(each.preset or default)) for each in cases]
    if seeds <= 1:
        return cases
    return [each.changed(seed=(each.seed or 0) + more) for each in cases for more in range(seeds)]
