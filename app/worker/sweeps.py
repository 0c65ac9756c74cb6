"""Runs the cases of a sweep on engines."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial

from kernelscope.model import targets
from kernelscope.model.case import Case
from kernelscope.model.faults import Fault, FaultError, refusal
from kernelscope.model.machine import Place
from kernelscope.model.ops import OpInfo
from kernelscope.model.report import Report
from kernelscope.model.rules import Choice
from kernelscope.model.sweep.cells import Cell, RunMany
from kernelscope.worker.client import Engines
from kernelscope.worker.spreading import spread


def first_cells(
    engines: Engines, case: Case, choice: Choice, timeout: float, stop: threading.Event | None = None
) -> tuple[OpInfo, list[Cell]]:
    """The op, and the case as it was given, for each candidate. A sweep starts from there."""
    if targets.is_tensors(case.target):
        raise refusal("Saved tensors cannot be swept: there is no kernel to run.")
    (op,) = engines.describe(case, case.place, timeout, stop).ops
    report, cells = engines.run(case, choice, timeout, stop=stop, light=True), []
    for name in report.run.candidates:
        own = report.run.case_of(name)
        cell = Cell(own, report if own == report.run.case else engines.run(own, choice, timeout, stop=stop, light=True))
        if cell.outcome == "skipped" and cell.judgement and cell.judgement.fault:
            raise FaultError(cell.judgement.fault)
        cells.append(cell)
    return op, cells


def case_runner(
    engines: Engines, choice: Choice, timeout: float, stop: threading.Event | None = None, places: Sequence[Place] = ()
) -> RunMany:
    left = list(places)

    def run_many(cases: Sequence[Case]) -> Iterator[tuple[Case, Report | Fault]]:
        run = partial(engines.run, choice=choice, timeout=timeout, stop=stop, light=True)
        for position, result in spread(engines, cases, left, run, stop):
            if isinstance(result, Fault) and result.kind == "connection":  # which says nothing of the case
                raise FaultError(result)
            yield cases[position], result

    return run_many
