"""`kernelscope check` and `diff`."""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, replace

from rich.console import Console, RenderableType
from rich.text import Text

from kernelscope.cli import junit, records, render
from kernelscope.cli.journal import Journal
from kernelscope.cli.output import err, out, print_json, progress_bar, usage_error
from kernelscope.cli.planning import Options, Suite, plan
from kernelscope.cli.records import Record
from kernelscope.model.case import Case
from kernelscope.model.faults import Fault, FaultError, refusal
from kernelscope.model.report import Report, Verdict, gravest
from kernelscope.model.rules import Choice
from kernelscope.model.targets import TENSOR_SUFFIXES, is_tensors
from kernelscope.worker.client import Engines
from kernelscope.worker.in_process import EngineThread
from kernelscope.worker.postmortem import is_stack_dump
from kernelscope.worker.process import EngineProcess

STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 2, "unsure": 3}


def diff(expected: str, actual: str, options: Options, as_json: bool) -> int:
    if others := [spec for spec in (expected, actual) if not is_tensors(spec)]:
        usage_error(f"{others[0]} is not a file of tensors. These are read: {', '.join(TENSOR_SUFFIXES)}.", as_json)
        return STATUS["error"]
    return check([expected], replace(options, candidates=[actual]), as_json=as_json)


def check(
    targets: list[str], options: Options, suite: Suite | None = None, in_process: bool = False, as_json: bool = False
) -> int:
    suite = suite or Suite()
    targets, options = options.pairing(targets)
    with closing(Engines(on_log=echo, launch=EngineThread if in_process else EngineProcess)) as engines:
        try:
            if not (targets or suite.every or suite.family):
                raise refusal("Name a kernel to check, or give --all. `kernelscope list` shows the kernels.")
            choice, cases = options.request("")[1], plan(engines, targets, options, suite)
            journal = Journal(suite.resume) if suite.resume else None
            _write_junit(suite, [])  # so that a bad path shows now, and not after an hour
            timeout = float("inf") if in_process else options.timeout  # a debugger needs all the time it likes
            checker = _Checker(
                engines, choice, timeout, options.explain, journal, in_process, as_json, brief=len(cases) > 1
            )
            done = [
                each for number, case in enumerate(cases, 1) for each in checker.check(case, f"{number}/{len(cases)}")
            ]
            _write_junit(suite, done)
        except FaultError as error:
            usage_error(str(error), as_json, targets[0] if len(targets) == 1 else None)
            return STATUS["error"]
    if len(cases) != 1 and not as_json:
        tally = Counter(each["verdict"] for each in done)
        out.print(", ".join(f"{count} {verdict}" for verdict, count in tally.items()) or "This shard holds no case.")
    return STATUS[gravest(["pass", *(each["verdict"] for each in done)])]


@dataclass
class _Checker:
    engines: Engines
    choice: Choice
    timeout: float
    explain: float
    journal: Journal | None
    in_process: bool
    as_json: bool
    brief: bool  # a line for each pass

    def check(self, case: Case, place: str) -> list[Record]:
        if self.journal and (found := self.journal.find(case, self.choice)):
            self._print(found, None, note="earlier")
            return found
        title = f"{place} {case.target}" if self.brief else case.target
        with progress_bar(title, wanted=not self.in_process) as on_progress, redirect_stdout(sys.stderr):
            try:
                results = self.engines.run_every_case(
                    case, self.choice, self.timeout, on_progress, explain=self.explain
                )
            except FaultError as error:
                results = [error.fault]
        done = []
        for result in results:
            if isinstance(result, Fault):
                found = [records.plain(records.error_record(case.target, result, case))]
            else:
                found = [records.plain(records.record(case.target, result, each)) for each in result.judgements]
            self._print(found, result)
            done += found
        if self.journal:
            files = [file for each in results if isinstance(each, Report) for file in each.run.files]
            self.journal.add(case, self.choice, done, files)
        return done

    def _print(self, found: list[Record], result: Report | Fault | None, note: str = "") -> None:
        if self.as_json:
            for record in found:
                print_json(record)
        elif isinstance(result, Fault):
            _show(err, render.render_fault(found[0]["target"], result))
        elif result and not (self.brief and all(each["verdict"] == "pass" and not each["warnings"] for each in found)):
            _show(out, render.render(result))
        else:
            _show(out, (render.line(record, note) for record in found))


def _write_junit(suite: Suite, done: list[Record]) -> None:
    try:
        if suite.junit:
            junit.write(suite.junit, done)
    except OSError as error:
        raise refusal(f"{suite.junit} cannot be written: {error.strerror}.") from None


def _show(console: Console, items: Iterable[RenderableType]) -> None:
    for item in items:
        console.print(item, soft_wrap=isinstance(item, Text))


def echo(line: str) -> None:
    if line and not is_stack_dump(line):
        err.print(line, style="dim", soft_wrap=True)
