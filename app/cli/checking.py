"""`kernelscope check` and `diff`."""

import itertools
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from kernelscope.cli.output import echo, err, out, print_json, print_usage_error, progress_bar, show
from kernelscope.cli.planning import Options, Suite, plan
from kernelscope.cli.saving import WorstRunSaver
from kernelscope.reporting import junit, qualifiers, records, terminal
from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo, RunError, usage_error
from kernelscope.schema.machine import Place
from kernelscope.schema.records import CheckRecord
from kernelscope.schema.report import Report, Verdict, worst_verdict
from kernelscope.schema.rules import Choice
from kernelscope.schema.targets import TENSOR_SUFFIXES, is_tensors
from kernelscope.storage.files import check_writable
from kernelscope.storage.journal import Journal
from kernelscope.storage.run_file import is_saved_run
from kernelscope.worker.client import Engines, started
from kernelscope.worker.in_process import EngineThread
from kernelscope.worker.process import EngineProcess
from kernelscope.worker.scheduling import places_of, spread

STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 2, "unsure": 3}


def diff(expected: str, actual: str, options: Options, save: Path | None, as_json: bool) -> int:
    if others := [spec for spec in (expected, actual) if not is_tensors(spec)]:
        print_usage_error(
            f"{others[0]} is not a file of tensors. These are read: {', '.join(TENSOR_SUFFIXES)}.", as_json
        )
        return STATUS["error"]
    return check([expected], options.with_candidate(actual), Suite(save=save), as_json=as_json)


def check(
    targets: list[str], options: Options, suite: Suite | None = None, in_process: bool = False, as_json: bool = False
) -> int:
    suite = suite or Suite()
    targets, options = options.pairing(targets)
    with started(bool(suite.save), echo, EngineThread if in_process else EngineProcess) as engines:
        try:
            if not (targets or suite.every or suite.family):
                raise usage_error("Name a kernel to check, or give --all. `kernelscope list` shows the kernels.")
            if runs := [each for each in targets if is_saved_run(each)]:
                raise usage_error(
                    f"{runs[0]} is a saved run. `kernelscope report` shows it, with the command that runs it again."
                )
            (template, choice), saver = options.request(""), WorstRunSaver(engines, suite.save, options.notes)
            places = places_of(engines, options.workers, template.device)
            cases = plan(engines, targets, options, suite, next(iter(places), Place(template.device)))
            journal = Journal(suite.resume) if suite.resume else None
            if suite.junit:
                check_writable(suite.junit)
            options = replace(options, timeout=float("inf")) if in_process else options  # A debugger takes its time.
            done = _Checker(engines, choice, options, journal, saver, in_process, as_json).check(cases, places)
            if suite.junit:
                junit.write(suite.junit, done, choice)
            saver.finish()
        except RunError as error:
            print_usage_error(str(error), as_json, targets[0] if len(targets) == 1 else None)
            return STATUS["error"]
    if len(cases) != 1 and not as_json:
        tally = Counter(f"{each.verdict} {qualifiers.of_record(each, choice).text}".strip() for each in done)
        out.print(", ".join(f"{count} {verdict}" for verdict, count in tally.items()) or "This shard holds no case.")
    return STATUS[worst_verdict(["pass", *(each.verdict for each in done)])]


@dataclass
class _Checker:
    engines: Engines
    choice: Choice
    options: Options
    journal: Journal | None
    saver: WorstRunSaver
    in_process: bool
    as_json: bool
    brief: bool = False  # A pass gets one line, and no report.

    def check(self, cases: list[Case], places: list[Place]) -> list[CheckRecord]:
        self.brief, done, numbers = len(cases) > 1, list[CheckRecord](), itertools.count(1)
        alone = len(places) <= 1

        def run(case: Case) -> list[Report | ErrorInfo]:
            title = f"{next(numbers)}/{len(cases)} {case.target}" if self.brief else case.target
            quiet = redirect_stdout(sys.stderr) if self.in_process else nullcontext()
            with progress_bar(title, wanted=alone and not self.in_process) as on_progress, quiet:
                options = self.options
                return self.engines.run_every_case(
                    case, self.choice, options.timeout, on_progress, explain=options.explain
                )

        due = []
        for case in cases:
            if self.journal and (found := self.journal.find(case, self.choice)):
                self._print(found, None, note="earlier")
                done += found
                next(numbers)
            else:
                due.append(case)
        for position, results in spread(self.engines, due, places, run):
            done += self._take(due[position], [results] if isinstance(results, ErrorInfo) else results)
        return done

    def _take(self, case: Case, results: list[Report | ErrorInfo]) -> list[CheckRecord]:
        done = []
        for result in results:
            found = records.records_of(case.target, result, case)
            self.saver.offer(result)
            self._print(found, result)
            done += found
        if self.journal:
            files = [file for each in results if isinstance(each, Report) for file in each.run.files]
            self.journal.add(case, self.choice, done, files)
        return done

    def _print(self, found: list[CheckRecord], result: Report | ErrorInfo | None, note: str = "") -> None:
        if self.as_json:
            for record in found:
                print_json(record)
        elif isinstance(result, ErrorInfo):
            show(err, terminal.render_error(str(found[0].target), result))
        elif result and not (self.brief and all(each.verdict == "pass" and not each.warnings for each in found)):
            show(out, terminal.render(result))
        else:
            show(out, (terminal.line(record, self.choice, note) for record in found))
