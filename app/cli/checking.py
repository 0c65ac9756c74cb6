"""`kernelscope check` and `diff`."""

import sys
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, field, replace

from rich.text import Text

from kernelscope.cli import records, render
from kernelscope.cli.output import err, out, print_json, progress_bar, usage_error
from kernelscope.model.case import DEFAULT_TIMEOUT, SEED, Case
from kernelscope.model.faults import Fault, FaultError, refusal
from kernelscope.model.machine import AUTO
from kernelscope.model.report import Report, Verdict, gravest
from kernelscope.model.rules import Choice, given_choice
from kernelscope.model.sizes import Value, parse
from kernelscope.model.targets import TENSOR_SUFFIXES, as_pair, is_tensors
from kernelscope.model.variants import AS_GIVEN
from kernelscope.worker.client import Engines
from kernelscope.worker.in_process import EngineThread
from kernelscope.worker.postmortem import is_stack_dump
from kernelscope.worker.process import EngineProcess

STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 2, "unsure": 3}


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
        more = ("reference", "backward", "inputs", "values", "layout", "precision", "in_place", "padding")
        return case.changed(**{name: getattr(self, name) for name in more}), choice


def diff(expected: str, actual: str, options: Options, as_json: bool) -> int:
    if others := [spec for spec in (expected, actual) if not is_tensors(spec)]:
        usage_error(f"{others[0]} is not a file of tensors. These are read: {', '.join(TENSOR_SUFFIXES)}.", as_json)
        return STATUS["error"]
    return check([expected], replace(options, candidates=[actual]), as_json=as_json)


def check(
    targets: list[str], options: Options, every: bool = False, in_process: bool = False, as_json: bool = False
) -> int:
    if not targets and not every:
        usage_error("Name a kernel to check, or give --all. `kernelscope list` shows the kernels.", as_json)
        return STATUS["error"]
    targets, options = options.pairing(targets)
    with closing(Engines(on_log=_echo, launch=EngineThread if in_process else EngineProcess)) as engines:
        try:
            if every:
                targets = [
                    *targets,
                    *(op.target for op in engines.describe(device=options.device).ops if not op.gallery),
                ]
        except FaultError as error:
            usage_error(str(error), as_json)
            return STATUS["error"]
        return STATUS[gravest([_check_one(engines, target, options, in_process, as_json) for target in targets])]


def _check_one(engines: Engines, target: str, options: Options, in_process: bool, as_json: bool) -> Verdict:
    try:
        case, choice = options.request(target)
        # A debugger needs the terminal to itself, and all the time it likes.
        with progress_bar(target, wanted=not in_process) as on_progress, redirect_stdout(sys.stderr):
            timeout = float("inf") if in_process else options.timeout
            results = engines.run_every_case(case, choice, timeout, on_progress)
    except FaultError as error:
        results = [error.fault]
    return gravest([_print(target, result, as_json) for result in results])


def _print(target: str, report: Report | Fault, as_json: bool) -> Verdict:
    if isinstance(report, Fault):
        if as_json:
            print_json(records.error_record(target, report))
        else:
            for item in render.render_fault(target, report):
                err.print(item, soft_wrap=True)
        return "error"
    if as_json:
        for judgement in report.judgements:
            print_json(records.record(target, report, judgement))
    else:
        for item in render.render(report):
            out.print(item, soft_wrap=isinstance(item, Text))
    return report.verdict


def _echo(line: str) -> None:
    if line and not is_stack_dump(line):
        err.print(line, style="dim", soft_wrap=True)
