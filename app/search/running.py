"""Runs the cases of a sweep on engines."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial

from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo, RunError, usage_error
from kernelscope.schema.machine import Place
from kernelscope.schema.ops import OpInfo
from kernelscope.schema.report import Report
from kernelscope.schema.rules import Choice
from kernelscope.search.cells import Cell, RunMany
from kernelscope.worker.client import Engines
from kernelscope.worker.scheduling import spread


def first_cells(
    engines: Engines, case: Case, choice: Choice, timeout: float, stop: threading.Event | None = None
) -> tuple[OpInfo, list[Cell]]:
    """Returns the op, and each candidate's result on the case as it was given, from which a sweep starts."""
    if targets.is_tensors(case.target):
        raise usage_error("Saved tensors cannot be swept: there is no kernel to run.")
    (op,) = engines.describe(case, case.place, timeout, stop).ops
    report, cells = engines.run(case, choice, timeout, stop=stop, light=True), []
    for name in report.run.candidates:
        own = report.run.case_of(name)
        cell = Cell(own, report if own == report.run.case else engines.run(own, choice, timeout, stop=stop, light=True))
        if cell.outcome == "skipped" and cell.judgement and cell.judgement.error:
            raise RunError(cell.judgement.error)
        cells.append(cell)
    return op, cells


def run_on_engines(
    engines: Engines, choice: Choice, timeout: float, stop: threading.Event | None = None, places: Sequence[Place] = ()
) -> RunMany:
    left = list(places)

    def run_many(cases: Sequence[Case]) -> Iterator[tuple[Case, Report | ErrorInfo]]:
        run = partial(engines.run, choice=choice, timeout=timeout, stop=stop, light=True)
        for position, result in spread(engines, cases, left, run, stop):
            if isinstance(result, ErrorInfo) and result.kind == "connection":  # That says nothing of the case.
                raise RunError(result)
            yield cases[position], result

    return run_many
