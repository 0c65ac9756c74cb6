"""--save: of the runs of one command, the first that fared worst goes into the file."""

import shlex
from pathlib import Path

from kernelscope.cli.output import err
from kernelscope.model.faults import Fault, FaultError
from kernelscope.model.report import Report
from kernelscope.model.saved import check_name
from kernelscope.worker.client import Engines

_WORTH = ("error", "pass", "unsure", "fail")  # a run whose candidate crashed has the least to show


class Keeper:
    def __init__(self, engines: Engines, path: Path | None, notes: str) -> None:
        self._engines, self._path, self._notes = engines, path, notes
        self._worth, self._fault = (
            -1,
            None if path is None else Fault("usage", f"Nothing ran, so {path} was not written."),
        )
        if path:
            check_name(path)

    def offer(self, result: Report | Fault) -> None:
        """At once, while the engine still has it."""
        if self._path and isinstance(result, Report):
            worth = max(_WORTH.index(each.verdict) for each in result.judgements)
            try:
                if worth > self._worth:
                    self._worth, self._fault = worth, None
                    self._engines.save(result, self._path, self._notes)
            except FaultError as error:
                self._fault = error.fault

    def finish(self) -> None:
        if self._fault and self._worth >= 0:
            raise FaultError(self._fault)
        if self._path:
            opening = f"Saved. To open it: kernelscope {shlex.quote(str(self._path))}"
            err.print(self._fault.message if self._fault else opening, soft_wrap=True)
