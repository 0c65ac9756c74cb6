"""Runs the cases of a sweep on engines."""

import threading
from collections.abc import Iterator, Sequence

from kernelscope.model import targets
from kernelscope.model.case import Case
from kernelscope.model.faults import STOPPED, Fault, FaultError, refusal
from kernelscope.model.ops import OpInfo
from kernelscope.model.report import Report
from kernelscope.model.rules import Choice
from kernelscope.model.sweep.cells import Cell, RunMany
from kernelscope.worker.client import Engines


def first_cells(
    engines: Engines, case: Case, choice: Choice, timeout: float, stop: threading.Event | None = None
) -> tuple[OpInfo, list[Cell]]:
    """The op, and the case as it was given, for each candidate. A sweep starts from there."""
    if targets.is_tensors(case.target):
        raise refusal("Saved tensors cannot be swept: there is no kernel to run.")
    (op,) = engines.describe(case, case.device, timeout, stop).ops
    report, cells = engines.run(case, choice, timeout, stop=stop, light=True), []
    for name in report.run.candidates:
        own = report.run.case_of(name)
        cell = Cell(own, report if own == report.run.case else engines.run(own, choice, timeout, stop=stop, light=True))
        if cell.outcome == "skipped" and cell.judgement and cell.judgement.fault:
            raise FaultError(cell.judgement.fault)
        cells.append(cell)
    return op, cells


def case_runner(engines: Engines, choice: Choice, timeout: float, stop: threading.Event | None = None) -> RunMany:
    def run_many(cases: Sequence[Case]) -> Iterator[tuple[Case, Report | Fault]]:
        for case in cases:
            try:
                if stop and stop.is_set():
                    return
                yield case, engines.run(case, choice, timeout, stop=stop, light=True)
            except FaultError as error:
                if error.fault == STOPPED:
                    return
                yield case, error.fault

    return run_many
